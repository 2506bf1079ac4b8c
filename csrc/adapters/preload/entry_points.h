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
#define PK_ENTRY_POINTS(X)                                           \
  PK_COPY_AND_ASYNC(X, cuMemcpy, , 4000, Unified)                    \
  PK_COPY_AND_ASYNC(X, cuMemcpyHtoD, _v2, 3020, Upload)              \
  PK_COPY_AND_ASYNC(X, cuMemcpyDtoH, _v2, 3020, Download)            \
  PK_COPY_AND_ASYNC(X, cuMemcpy2D, _v2, 3020, Rows)                  \
  PK_COPY_AND_ASYNC(X, cuMemcpy3D, _v2, 3020, Planes)                \
  PK_COPY(X, cuMemcpy2DUnaligned, _v2, 3020, Rows)                   \
  X(cuGetProcAddress, cuGetProcAddress, 11030, Lookup, false, false) \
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
#undef cuGetProcAddress
