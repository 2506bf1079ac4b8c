// The driver's functions that tell what a copy is.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstdint>

namespace pk::preload {

// Our name, the exported one, and the type.
#define PK_PRELOAD_QUERIES(X)                                                                    \
  X(pointer_attributes, "cuPointerGetAttributes", cuPointerGetAttributes_v7000)                  \
  X(address_range, "cuMemGetAddressRange_v2", cuMemGetAddressRange_v3020)                        \
  X(context_current, "cuCtxGetCurrent", cuCtxGetCurrent_v4000)                                   \
  X(context_device, "cuCtxGetDevice", cuCtxGetDevice_v2000)                                      \
  X(primary_state, "cuDevicePrimaryCtxGetState", cuDevicePrimaryCtxGetState_v7000)               \
  X(primary_retain, "cuDevicePrimaryCtxRetain", cuDevicePrimaryCtxRetain_v7000)                  \
  X(primary_release, "cuDevicePrimaryCtxRelease_v2", cuDevicePrimaryCtxRelease_v11000)           \
  X(device_attribute, "cuDeviceGetAttribute", cuDeviceGetAttribute_v2000)                        \
  X(stream_context, "cuStreamGetCtx", cuStreamGetCtx_v9020)                                      \
  X(stream_capturing, "cuStreamIsCapturing", cuStreamIsCapturing_v10000)                         \
  X(capture_mode, "cuThreadExchangeStreamCaptureMode", cuThreadExchangeStreamCaptureMode_v10010) \
  X(event_create, "cuEventCreate", cuEventCreate_v2000)                                          \
  X(event_record, "cuEventRecord", cuEventRecord_v2000)                                          \
  X(event_query, "cuEventQuery", cuEventQuery_v2000)                                             \
  X(event_synchronize, "cuEventSynchronize", cuEventSynchronize_v2000)                           \
  X(event_destroy, "cuEventDestroy_v2", cuEventDestroy_v4000)

struct Driver {
#define PK_DECLARE(member, name, type) PFN_##type member;
  PK_PRELOAD_QUERIES(PK_DECLARE)
#undef PK_DECLARE
  PFN_cuEventElapsedTime_v2000 event_interval;  // only for the report, and may be missing
};

// nullptr if the program has loaded no driver that has them all.
const Driver* driver();

// Asks until the event has been passed, but for no longer than this. It never blocks.
CUresult poll_event(const Driver& cu, CUevent event, uint64_t nanoseconds);

// While it lives, this thread's calls spoil no graph capture on an unrelated stream.
class Relaxed {
 public:
  explicit Relaxed(const Driver& cu) : cu_(cu), swapped_(cu.capture_mode(&mode_) == CUDA_SUCCESS) {}
  ~Relaxed() {
    if (swapped_) cu_.capture_mode(&mode_);
  }
  Relaxed(const Relaxed&) = delete;
  Relaxed& operator=(const Relaxed&) = delete;

 private:
  const Driver& cu_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool swapped_;
};

}  // namespace pk::preload
