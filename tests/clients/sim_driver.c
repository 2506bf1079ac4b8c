/* A libcuda.so.1 over the sim backend, with just the calls that cuda.core makes in our tests. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pykernels.h>

#include "sim.h"

enum { kVersion = 13000, kNotSupported = 801 };
enum { kMemoryType = 2, kDeviceOrdinal = 9 };

static char primary_context;
static _Thread_local void* current_context;

#define SUCCEED(name) \
  int name(void) { return 0; }
#define ANSWER(name, type, value, ...) \
  int name(__VA_ARGS__) {              \
    *(type*)out = (value);             \
    return 0;                          \
  }

SUCCEED(cuInit)
SUCCEED(cuDevicePrimaryCtxRelease)
ANSWER(cuDriverGetVersion, int, kVersion, void* out)
ANSWER(cuDeviceGetCount, int, 1, void* out)
ANSWER(cuDeviceGet, int, 0, void* out)
ANSWER(cuDeviceGetAttribute, int, 0, void* out)
ANSWER(cuDevicePrimaryCtxRetain, void*, &primary_context, void* out)
ANSWER(cuCtxGetCurrent, void*, current_context, void* out)
ANSWER(cuCtxGetDevice, int, 0, void* out)
ANSWER(cuStreamGetCtx, void*, &primary_context, void* stream, void* out)
ANSWER(cuStreamCreateWithPriority, void*, pk_sim_stream_create(0, !flags), void* out, int flags)

int cuCtxSetCurrent(void* context) {
  current_context = context;
  return 0;
}

int cuCtxGetStreamPriorityRange(int* least, int* greatest) { return *least = *greatest = 0; }
int cuStreamDestroy(void* stream) { return pk_sim_stream_destroy(stream); }

int cuMemcpyAsync(void* dst, const void* src, size_t bytes, void* stream) {
  return pk_sim_copy(dst, src, bytes, stream);
}

int cuPointerGetAttributes(unsigned count, const int* attributes, int** out, const void* pointer) {
  pk_pointer_info info = {.struct_size = sizeof info};
  const pk_status status = pk_get_pointer_info(pointer, &info);
  for (unsigned i = 0; i < count; ++i) {
    /* The driver numbers pinned and device memory as we do. */
    const int type = info.space == PK_PAGEABLE ? 0 : info.space;
    *out[i] = attributes[i] == kMemoryType      ? type
              : attributes[i] == kDeviceOrdinal ? info.device
                                                : 0;
  }
  return status;
}

static int refuse(void) { return kNotSupported; }

/* cuda.core will not start unless it finds all the functions of the version, used or not. */
int cuGetProcAddress_v2(const char* name, void** out, int version, uint64_t flags, int* found) {
  *out = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  if (!*out) *out = (void*)refuse;
  if (found) *found = 0;
  return 0;
}
