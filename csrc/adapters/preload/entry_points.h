// The driver's entry points that we stand in for.
#pragma once

#include <cuda.h>

// X(exported name, base name, a version that gives this signature, form, async, per thread)
#define PK_COPY(X, name, suffix, version, Form)      \
  X(name##suffix, name, version, Form, false, false) \
  X(name##suffix##_ptds, name, 7000, Form, false, true)
#define PK_COPY_AND_ASYNC(X, name, suffix, version, Form)         \
  PK_COPY(X, name, suffix, version, Form)                         \
  X(name##Async##suffix, name##Async, version, Form, true, false) \
  X(name##Async##suffix##_ptsz, name##Async, 7000, Form, true, true)
#define PK_ENTRY_POINTS(X)                                           \
  PK_COPY_AND_ASYNC(X, cuMemcpy, , 4000, Unified)                    \
  PK_COPY_AND_ASYNC(X, cuMemcpyHtoD, _v2, 3020, Upload)              \
  PK_COPY_AND_ASYNC(X, cuMemcpyDtoH, _v2, 3020, Download)            \
  PK_COPY_AND_ASYNC(X, cuMemcpy2D, _v2, 3020, Rows)                  \
  PK_COPY_AND_ASYNC(X, cuMemcpy3D, _v2, 3020, Planes)                \
  PK_COPY(X, cuMemcpy2DUnaligned, _v2, 3020, Rows)                   \
  X(cuGetProcAddress, cuGetProcAddress, 11030, Lookup, false, false) \
  X(cuGetProcAddress_v2, cuGetProcAddress, 12000, Lookup2, false, false)

// For each form: (the parameters), (the same as arguments).
#define PK_FORM_Unified (CUdeviceptr dst, CUdeviceptr src, size_t bytes), (dst, src, bytes)
#define PK_FORM_Upload (CUdeviceptr dst, const void* src, size_t bytes), (dst, src, bytes)
#define PK_FORM_Download (void* dst, CUdeviceptr src, size_t bytes), (dst, src, bytes)
#define PK_FORM_Rows (const CUDA_MEMCPY2D* call), (call)
#define PK_FORM_Planes (const CUDA_MEMCPY3D* call), (call)
#define PK_FORM_Lookup \
  (const char* name, void** found, int version, cuuint64_t flags), (name, found, version, flags)
#define PK_FORM_Lookup2                                           \
  (const char* name, void** found, int version, cuuint64_t flags, \
   CUdriverProcAddressQueryResult* status),                       \
      (name, found, version, flags, status)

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
#undef cuGetProcAddress
