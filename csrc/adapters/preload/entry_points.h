// The driver's entry points that we stand in for.
#pragma once

#include <cuda.h>

// PK_ENTRY_POINTS calls X for each, with: the name that the driver exports, the name for
// cuGetProcAddress, a CUDA version that gives this signature, the form (see hooks.cpp), whether it
// takes a stream, and whether its null stream is the per-thread one.
#define PK_COPY(X, name, suffix, version, Form)      \
  X(name##suffix, name, version, Form, false, false) \
  X(name##suffix##_ptds, name, 7000, Form, false, true)
#define PK_COPY_AND_ASYNC(X, name, suffix, version, Form)         \
  PK_COPY(X, name, suffix, version, Form)                         \
  X(name##Async##suffix, name##Async, version, Form, true, false) \
  X(name##Async##suffix##_ptsz, name##Async, 7000, Form, true, true)
#define PK_CALL(X, name, suffix, version, Form) X(name##suffix, name, version, Form, false, false)
#define PK_IN_STREAM(X, name, suffix, version, Form) \
  X(name##suffix, name, version, Form, true, false)  \
  X(name##suffix##_ptsz, name, ((version) < 7000 ? 7000 : (version)), Form, true, true)
// The variants of one name are in the order of their versions.
#define PK_ENTRY_POINTS(X)                                                   \
  PK_COPY_AND_ASYNC(X, cuMemcpy, , 4000, Unified)                            \
  PK_COPY_AND_ASYNC(X, cuMemcpyHtoD, _v2, 3020, Upload)                      \
  PK_COPY_AND_ASYNC(X, cuMemcpyDtoH, _v2, 3020, Download)                    \
  PK_COPY_AND_ASYNC(X, cuMemcpy2D, _v2, 3020, Rows)                          \
  PK_COPY_AND_ASYNC(X, cuMemcpy3D, _v2, 3020, Planes)                        \
  PK_COPY(X, cuMemcpy2DUnaligned, _v2, 3020, Rows)                           \
  PK_CALL(X, cuMemHostAlloc, , 2020, HostAlloc)                              \
  PK_CALL(X, cuMemAllocHost, _v2, 3020, AllocHost)                           \
  PK_CALL(X, cuMemHostRegister, _v2, 6050, Register)                         \
  PK_CALL(X, cuMemFreeHost, , 2000, Unpin)                                   \
  PK_CALL(X, cuMemHostUnregister, , 4000, Unpin)                             \
  PK_IN_STREAM(X, cuMemcpyBatchAsync, , 12080, OldList)                      \
  PK_IN_STREAM(X, cuMemcpyBatchAsync, _v2, 13000, List)                      \
  PK_IN_STREAM(X, cuMemcpy3DBatchAsync, , 12080, OldBoxes)                   \
  PK_IN_STREAM(X, cuMemcpy3DBatchAsync, _v2, 13000, Boxes)                   \
  PK_IN_STREAM(X, cuMemcpyWithAttributesAsync, , 13020, WithAttributes)      \
  PK_IN_STREAM(X, cuMemcpy3DWithAttributesAsync, , 13020, BoxWithAttributes) \
  PK_CALL(X, cuMemAlloc, _v2, 3020, Allocate)                                \
  PK_CALL(X, cuMemAllocPitch, _v2, 3020, AllocateRows)                       \
  PK_CALL(X, cuMemAllocManaged, , 6000, AllocateManaged)                     \
  PK_IN_STREAM(X, cuMemAllocAsync, , 11020, Allocate)                        \
  PK_IN_STREAM(X, cuMemAllocFromPoolAsync, , 11020, AllocateInPool)          \
  PK_CALL(X, cuMemCreate, , 10020, CreatePage)                               \
  PK_CALL(X, cuMemMap, , 10020, MapPage)                                     \
  PK_CALL(X, cuMemSetAccess, , 10020, OpenPage)                              \
  PK_CALL(X, cuMemUnmap, , 10020, UnmapPage)                                 \
  PK_CALL(X, cuMemRelease, , 10020, ReleasePage)                             \
  PK_CALL(X, cuMemFree, _v2, 3020, Free)                                     \
  PK_IN_STREAM(X, cuMemFreeAsync, , 11020, Free)                             \
  PK_CALL(X, cuCtxSynchronize, , 2000, Wait)                                 \
  PK_CALL(X, cuCtxSynchronize, _v2, 13000, WaitForContext)                   \
  PK_IN_STREAM(X, cuStreamSynchronize, , 2000, Wait)                         \
  PK_CALL(X, cuEventSynchronize, , 2000, WaitForEvent)                       \
  X(cuGetProcAddress, cuGetProcAddress, 11030, Lookup, false, false)         \
  X(cuGetProcAddress_v2, cuGetProcAddress, 12000, Lookup2, false, false)

// cuda.h renames these to their newest variants.
#undef cuMemcpy
#undef cuMemcpyAsync
#undef cuMemcpyHtoD
#undef cuMemcpyHtoDAsync
#undef cuMemcpyDtoH
#undef cuMemcpyDtoHAsync
#undef cuMemcpy2D
#undef cuMemcpy2DAsync
#undef cuMemcpy2DUnaligned
#undef cuMemcpy3D
#undef cuMemcpy3DAsync
#undef cuMemAllocHost
#undef cuMemHostRegister
#undef cuMemcpyBatchAsync
#undef cuMemcpy3DBatchAsync
#undef cuMemcpyWithAttributesAsync
#undef cuMemcpy3DWithAttributesAsync
#undef cuMemAlloc
#undef cuMemAllocPitch
#undef cuMemFree
#undef cuGetProcAddress
