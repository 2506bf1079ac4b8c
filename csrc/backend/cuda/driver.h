// The CUDA driver's entry points, found at run time.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>

namespace pk {

// Our name, the driver's, and the version whose signature we call it with.
#define PK_DRIVER_FUNCTIONS(X)                              \
  X(init, cuInit, 2000)                                     \
  X(version, cuDriverGetVersion, 2020)                      \
  X(error_string, cuGetErrorString, 6000)                   \
  X(device_count, cuDeviceGetCount, 2000)                   \
  X(device_name, cuDeviceGetName, 2000)                     \
  X(device_bus_id, cuDeviceGetPCIBusId, 4010)               \
  X(device_identity, cuDeviceGetUuid, 11040)                \
  X(primary_retain, cuDevicePrimaryCtxRetain, 7000)         \
  X(primary_state, cuDevicePrimaryCtxGetState, 7000)        \
  X(context_current, cuCtxGetCurrent, 4000)                 \
  X(context_set, cuCtxSetCurrent, 4000)                     \
  X(context_push, cuCtxPushCurrent, 4000)                   \
  X(context_pop, cuCtxPopCurrent, 4000)                     \
  X(context_device, cuCtxGetDevice, 2000)                   \
  X(context_id, cuCtxGetId, 12000)                          \
  X(context_synchronize, cuCtxSynchronize, 2000)            \
  X(capture_mode, cuThreadExchangeStreamCaptureMode, 10010) \
  X(memory_info, cuMemGetInfo, 3020)                        \
  X(allocate, cuMemAlloc, 3020)                             \
  X(free, cuMemFree, 3020)                                  \
  X(device_attribute, cuDeviceGetAttribute, 2000)           \
  X(device_can_reach, cuDeviceCanAccessPeer, 4000)          \
  X(address_reserve, cuMemAddressReserve, 10020)            \
  X(address_free, cuMemAddressFree, 10020)                  \
  X(page_granularity, cuMemGetAllocationGranularity, 10020) \
  X(page_create, cuMemCreate, 10020)                        \
  X(page_release, cuMemRelease, 10020)                      \
  X(page_map, cuMemMap, 10020)                              \
  X(page_unmap, cuMemUnmap, 10020)                          \
  X(page_access, cuMemSetAccess, 10020)                     \
  X(page_export, cuMemExportToShareableHandle, 10020)       \
  X(page_import, cuMemImportFromShareableHandle, 10020)     \
  X(capture_info, cuStreamGetCaptureInfo, 11030)            \
  X(object_create, cuUserObjectCreate, 11030)               \
  X(graph_retain, cuGraphRetainUserObject, 11030)           \
  X(copy_peer_async, cuMemcpyPeerAsync, 4000)               \
  X(allocate_host, cuMemHostAlloc, 2020)                    \
  X(free_host, cuMemFreeHost, 2000)                         \
  X(host_register, cuMemHostRegister, 6050)                 \
  X(host_unregister, cuMemHostUnregister, 4000)             \
  X(pointer_attributes, cuPointerGetAttributes, 7000)       \
  X(stream_create, cuStreamCreate, 2000)                    \
  X(stream_destroy, cuStreamDestroy, 4000)                  \
  X(stream_id, cuStreamGetId, 12000)                        \
  X(stream_flags, cuStreamGetFlags, 5050)                   \
  X(stream_context, cuStreamGetCtx, 9020)                   \
  X(stream_capturing, cuStreamIsCapturing, 10000)           \
  X(stream_query, cuStreamQuery, 2000)                      \
  X(stream_synchronize, cuStreamSynchronize, 2000)          \
  X(stream_wait, cuStreamWaitEvent, 3020)                   \
  X(event_create, cuEventCreate, 2000)                      \
  X(event_destroy, cuEventDestroy, 4000)                    \
  X(event_record, cuEventRecord, 2000)                      \
  X(event_query, cuEventQuery, 2000)                        \
  X(event_synchronize, cuEventSynchronize, 2000)            \
  X(copy, cuMemcpy, 4000)                                   \
  X(copy_async, cuMemcpyAsync, 4000)                        \
  X(copy_2d_async, cuMemcpy2DAsync, 3020)                   \
  X(module_load, cuModuleLoadData, 2000)                    \
  X(module_function, cuModuleGetFunction, 2000)             \
  X(launch, cuLaunchKernel, 4000)                           \
  X(fill_8, cuMemsetD8Async, 3020)                          \
  X(fill_16, cuMemsetD16Async, 3020)                        \
  X(fill_32, cuMemsetD32Async, 3020)

struct Driver {
  Driver();

#define PK_DECLARE(member, name, version) PFN_##name##_v##version member = nullptr;
  PK_DRIVER_FUNCTIONS(PK_DECLARE)
#undef PK_DECLARE
  PFN_cuCtxRecordEvent_v12050 context_record = nullptr;  // missing before CUDA 12.5

  bool absent = false;  // the machine has no driver
  std::string problem;  // why the entry points cannot be used, if they cannot
};

const Driver& driver();

// Throws the driver's error. `action` completes "Cannot ...".
[[noreturn]] void fail_cuda(CUresult result, const char* action);

inline void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) [[unlikely]] {
    fail_cuda(result, action);
  }
}

}  // namespace pk
