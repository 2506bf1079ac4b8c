/* pykernels: the flat ABI, compatible with the memory manager of CudaLightKernels.
 *
 * Every function returns a cudaError_t number: 0, 1 (invalid value), 2 (out of memory), 3 (in a
 * forked child), 709 (context lost) or the driver's own. A failure changes nothing and sets
 * pk_last_error. Size 0 succeeds before any other check.
 *
 * A MemoryBuffer counts up to 2^32 - 1 elements. For more, use pk_alloc and pk_memcpy from
 * pykernels.h: a pointer from either API works in the other.
 *
 * Memory comes from the default pools, and so differs from cudaMalloc's: it must not be given to
 * cudaFree, has no legacy IPC handle, and is not opened by cudaDeviceEnablePeerAccess (see
 * pk_pool_allow_peer). PYKERNELS_POOL=direct restores those three. Our errors never show in
 * cudaGetLastError.
 */
#ifndef PYKERNELS_FLAT_H
#define PYKERNELS_FLAT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Values 3 to 6 are CudaLight's plain host spaces. */
enum MemorySpace {
  MemorySpace_Null = 0,
  MemorySpace_Host = 1, /* pinned, when we allocate it */
  MemorySpace_Device = 2,
  MemorySpace_Pageable = 16
};

enum MathDomain {
  MathDomain_Null = 0,
  MathDomain_Int = 1, /* 32 bits */
  MathDomain_Float = 2,
  MathDomain_Double = 3,
  MathDomain_UnsignedChar = 4,
  MathDomain_Bool = 16,
  MathDomain_Int8 = 17,
  MathDomain_Int16 = 18,
  MathDomain_Int64 = 19,
  MathDomain_UInt16 = 20,
  MathDomain_UInt32 = 21,
  MathDomain_UInt64 = 22,
  MathDomain_Half = 23,
  MathDomain_BFloat16 = 24,
  MathDomain_Complex64 = 25,
  MathDomain_Complex128 = 26
};

/* 24 bytes, with fields at 0, 8, 12 and 16. */
typedef struct MemoryBuffer {
  uintptr_t pointer;
  int32_t memorySpace;
  int32_t mathDomain;
  uint32_t size; /* in elements */
} MemoryBuffer;

/* Copies. All five do the same, since the pointers decide the direction: the function's name and
 * `memorySpace` play no part, and pointers may be interior or foreign.
 *
 * A copy moves dest's bytes and never converts. It is ordered as cudaMemcpy is on the legacy
 * default stream, between host buffers too. Overlapping ends give memmove's result.
 *
 * It gives 1 if dest's domain is Null or unknown, or if it would run past the end of one of our
 * blocks. A source outside our blocks gives 1 if it states fewer bytes than dest, unless its
 * domain is Null. */
int _HostToHostCopy(MemoryBuffer* dest, const MemoryBuffer* source);
int _HostToDeviceCopy(MemoryBuffer* dest, const MemoryBuffer* source);
int _DeviceToHostCopy(MemoryBuffer* dest, const MemoryBuffer* source);
int _DeviceToDeviceCopy(MemoryBuffer* dest, const MemoryBuffer* source);
int _AutoCopy(MemoryBuffer* dest, const MemoryBuffer* source);

/* Sets `pointer` to memory for `size` elements of `mathDomain`, usable at once on any stream: on
 * the current device, or pinned. `memorySpace` is neither read nor written. Size 0 gives pointer
 * 0, as does a failure. */
int _Alloc(MemoryBuffer* buffer);
int _AllocHost(MemoryBuffer* buffer);

/* Both free a block of any kind, and read only `pointer`; 0 is fine. They first wait for the
 * block's device, or for every device in use if it is pinned, so like cudaFree they are not for
 * use during a graph capture. A pointer that is not ours goes to the driver, which frees memory
 * from cudaMalloc and cudaMallocHost; on the cpu backend it gives 1. */
int _Free(const MemoryBuffer* buffer);
int _FreeHost(const MemoryBuffer* buffer);

/* The same functions, for callers that cannot pass a struct. */
int _HostToHostCopyRaw(uintptr_t dest, uintptr_t source, uint32_t size, int32_t space,
                       int32_t domain);
int _HostToDeviceCopyRaw(uintptr_t dest, uintptr_t source, uint32_t size, int32_t space,
                         int32_t domain);
int _DeviceToHostCopyRaw(uintptr_t dest, uintptr_t source, uint32_t size, int32_t space,
                         int32_t domain);
int _DeviceToDeviceCopyRaw(uintptr_t dest, uintptr_t source, uint32_t size, int32_t space,
                           int32_t domain);
int _AutoCopyRaw(uintptr_t dest, uintptr_t source, uint32_t size, int32_t space, int32_t domain);
int _AllocRaw(uintptr_t* out, uint32_t size, int32_t space, int32_t domain);
int _AllocHostRaw(uintptr_t* out, uint32_t size, int32_t space, int32_t domain);
int _FreeRaw(uintptr_t pointer, uint32_t size, int32_t space, int32_t domain);
int _FreeHostRaw(uintptr_t pointer, uint32_t size, int32_t space, int32_t domain);

/* The current device is the calling thread's CUDA device, so cudaSetDevice and _SetDevice agree. */
int _GetDevice(int* device);
int _SetDevice(int device);
int _GetDeviceCount(int* count);

/* Waits for all work on the current device. */
int _ThreadSynchronize(void);

#ifdef __cplusplus
}
#endif

#endif /* PYKERNELS_FLAT_H */
