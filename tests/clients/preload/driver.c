// A stand-in for libcuda.so.1. Its device memory is host memory, and its copies are made at once.
// It prints a line of JSON for each copy, and for each wait that unfinished work would block.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "stand_in.h"

typedef struct {
  CUdeviceptr start;
  size_t bytes;
  Kind kind;
} Range;

struct CUevent_st {
  CUstream stream;
};

enum { RANGES = 1024 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Range ranges[RANGES];
static Conditions now;
static bool started, forked;
static char contexts[2];
#define PRIMARY ((CUcontext)contexts)
#define OTHER ((CUcontext)(contexts + 1))

static void after_fork(void) { forked = started; }
__attribute__((constructor)) static void begin(void) { pthread_atfork(NULL, NULL, after_fork); }

static void unlock(int* unused) { pthread_mutex_unlock(&lock); }
#define LOCK __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)
#define ENTER                                    \
  if (forked) return CUDA_ERROR_NOT_INITIALIZED; \
  LOCK
// A call that always succeeds.
#define CALL(name, parameters, ...) \
  CUresult name parameters {        \
    ENTER;                          \
    __VA_ARGS__;                    \
    return CUDA_SUCCESS;            \
  }

static Range locate(CUdeviceptr address) {
  for (Range* range = ranges; range < ranges + RANGES; ++range) {
    if (address - range->start < range->bytes) return *range;
  }
  return (Range){0};
}

static void add(void* memory, size_t bytes, Kind kind) {
  Range* range = ranges;
  while (range->bytes != 0) {
    if (++range == ranges + RANGES) abort();
  }
  *range = (Range){(CUdeviceptr)memory, bytes, kind};
  started = true;
}

static void drop(void* memory) {
  for (Range* range = ranges; range < ranges + RANGES; ++range) {
    if (range->start == (CUdeviceptr)memory) range->bytes = 0;
  }
}

static void* allocate(size_t bytes, Kind kind) {
  void* memory = aligned_alloc(4096, (bytes + 4095) / 4096 * 4096);
  add(memory, bytes, kind);
  return memory;
}

static void mark(void* memory, size_t bytes, Kind kind) {
  if (forked) return;
  LOCK;
  add(memory, bytes, kind);
}

static void forget(void* memory) {
  if (forked) return;
  LOCK;
  drop(memory);
}

static void impose(Conditions conditions) {
  if (forked) return;
  LOCK;
  now = conditions;
}

const Controls stand_in = {mark, forget, impose};

// For scripts, which cannot easily pass the conditions.
void stand_in_integrate(void) { impose((Conditions){.integrated = true}); }

static CUstream resolve(CUstream stream) { return stream != NULL ? stream : CU_STREAM_LEGACY; }
static CUcontext current(void) { return now.other_context ? OTHER : PRIMARY; }
static bool is_held(CUstream stream) { return now.held != NULL && now.held == stream; }

static void wait_for(CUstream stream) {
  if (!is_held(stream)) return;
  dprintf(1, "{\"event\": \"blocked\"}\n");
  now.held = NULL;
}

// Copies

typedef struct {
  CUdeviceptr address;
  CUmemorytype type;
  size_t pitch, plane;
} End;

typedef struct {
  End dst, src;
  size_t width, height, depth;
  const void* arguments;  // of a pitched call
  bool invalid;
} Copy;

static bool is_valid(const Copy* copy, End end) {
  const Range range = locate(end.address);
  const size_t span = (copy->depth - 1) * end.plane + (copy->height - 1) * end.pitch + copy->width;
  if (end.address == 0 || end.type == CU_MEMORYTYPE_ARRAY) return false;
  if (range.kind == PAGEABLE) return end.type != CU_MEMORYTYPE_DEVICE && end.address >= 1 << 16;
  if (range.kind == DEVICE && end.type == CU_MEMORYTYPE_HOST) return false;
  return end.address + span <= range.start + range.bytes;
}

static CUresult perform(const Copy* copy, CUstream stream, bool staged) {
  int* failure = staged ? &now.staged_failure : &now.direct_failure;
  if (*failure != 0 && --*failure == 0) return CUDA_ERROR_ECC_UNCORRECTABLE;
  if (copy->invalid || !is_valid(copy, copy->dst) || !is_valid(copy, copy->src)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (is_held(stream) && now.held_for != 0 && --now.held_for == 0) now.held = NULL;
  for (size_t z = 0; z < copy->depth; ++z) {
    for (size_t y = 0; y < copy->height; ++y) {
      memmove((char*)copy->dst.address + z * copy->dst.plane + y * copy->dst.pitch,
              (char*)copy->src.address + z * copy->src.plane + y * copy->src.pitch, copy->width);
    }
  }
  return CUDA_SUCCESS;
}

static CUresult make(const char* symbol, Copy copy, CUstream given, bool async, bool per_thread) {
  ENTER;
  const CUstream stream = given == NULL && per_thread ? CU_STREAM_PER_THREAD : resolve(given);
  const bool staged =
      locate(copy.dst.address).kind == STAGING || locate(copy.src.address).kind == STAGING;
  if (!async && is_held(stream)) now.held = NULL;
  const bool early = now.held != NULL;
  const CUresult code = perform(&copy, stream, staged);
  dprintf(1,
          "{\"event\": \"%s\", \"symbol\": \"%s\", \"dst\": %llu, \"src\": %llu, \"bytes\": %zu, "
          "\"stream\": %zu, \"code\": %d, \"early\": %d}\n",
          staged ? "staged" : "direct", symbol,
          copy.arguments != NULL ? (CUdeviceptr)copy.arguments : copy.dst.address,
          copy.arguments != NULL ? 0 : copy.src.address, copy.width * copy.height * copy.depth,
          (size_t)given, code, early);
  return code;
}

static Copy linear(CUdeviceptr dst, CUmemorytype to, CUdeviceptr src, CUmemorytype from,
                   size_t bytes) {
  return (Copy){{dst, to}, {src, from}, bytes, 1, 1};
}

#define BASE(call, end) \
  (call->end##MemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)call->end##Host : call->end##Device)
#define END(call, end, z, rows)                                                               \
  (End) {                                                                                     \
    BASE(call, end) + ((z) * (rows) + call->end##Y) * call->end##Pitch + call->end##XInBytes, \
        call->end##MemoryType, call->end##Pitch, (rows) * call->end##Pitch                    \
  }
#define TOO_WIDE(call)                                        \
  (call->dstXInBytes + call->WidthInBytes > call->dstPitch || \
   call->srcXInBytes + call->WidthInBytes > call->srcPitch)

static Copy rows(const CUDA_MEMCPY2D* call) {
  if (call == NULL) return (Copy){.invalid = true};
  return (Copy){
      END(call, dst, 0, 0), END(call, src, 0, 0), call->WidthInBytes, call->Height, 1, call,
      TOO_WIDE(call)};
}

static Copy planes(const CUDA_MEMCPY3D* call) {
  if (call == NULL) return (Copy){.invalid = true};
  return (Copy){END(call, dst, call->dstZ, call->dstHeight),
                END(call, src, call->srcZ, call->srcHeight),
                call->WidthInBytes,
                call->Height,
                call->Depth,
                call,
                TOO_WIDE(call)};
}

#define TAKES_PLAIN CUdeviceptr dst, CUdeviceptr src, size_t bytes
#define TAKES_UP CUdeviceptr dst, const void *src, size_t bytes
#define TAKES_DOWN void *dst, CUdeviceptr src, size_t bytes
#define TAKES_ROWS const CUDA_MEMCPY2D* call
#define TAKES_PLANES const CUDA_MEMCPY3D* call
#define COPY_PLAIN linear(dst, CU_MEMORYTYPE_UNIFIED, src, CU_MEMORYTYPE_UNIFIED, bytes)
#define COPY_UP linear(dst, CU_MEMORYTYPE_DEVICE, (CUdeviceptr)src, CU_MEMORYTYPE_HOST, bytes)
#define COPY_DOWN linear((CUdeviceptr)dst, CU_MEMORYTYPE_HOST, src, CU_MEMORYTYPE_DEVICE, bytes)
#define COPY_ROWS rows(call)
#define COPY_PLANES planes(call)
#define TAKES_STREAM_0
#define TAKES_STREAM_1 , CUstream stream
#define STREAM_0 NULL
#define STREAM_1 stream

// A lookup need not give the export, so each has a twin.
#define DEFINE(symbol, name, version, form, async, per_thread)            \
  CUresult symbol(TAKES_##form TAKES_STREAM_##async) {                    \
    return make(#symbol, COPY_##form, STREAM_##async, async, per_thread); \
  }                                                                       \
  static CUresult twin_##symbol(TAKES_##form TAKES_STREAM_##async) {      \
    return make(#symbol, COPY_##form, STREAM_##async, async, per_thread); \
  }
COPIES(DEFINE)

static CUresult unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }
static CUresult future(void) { return CUDA_ERROR_UNKNOWN; }
CUresult cuMemcpyHtoD(CUdeviceptr_v1 dst, const void* src, unsigned bytes) { return unsupported(); }
CUresult cuMemcpyDtoD_v2(CUdeviceptr dst, CUdeviceptr src, size_t bytes) { return unsupported(); }

// Memory

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* names, void** values,
                                CUdeviceptr address) {
  ENTER;
  const Range range = locate(address);
  const bool on_host = range.kind == PINNED || range.kind == STAGING;
  for (unsigned i = 0; i < count; ++i) {
    switch (names[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned*)values[i] = range.kind == PAGEABLE ? 0
                                : on_host              ? CU_MEMORYTYPE_HOST
                                                       : CU_MEMORYTYPE_DEVICE;
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned*)values[i] = range.kind == MANAGED;
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int*)values[i] = range.kind == PAGEABLE ? -2 : 0;
        break;
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext*)values[i] = range.kind == PAGEABLE  ? NULL
                                 : range.kind == FOREIGN ? OTHER
                                                         : PRIMARY;
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr*)values[i] = range.start;
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t*)values[i] = range.bytes;
        break;
      default:
        return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  ENTER;
  const Range range = locate(address);
  *start = range.start;
  *bytes = range.bytes;
  return range.kind == PAGEABLE ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

#define PIN \
  if (now.cannot_pin) return CUDA_ERROR_OUT_OF_MEMORY

// As the real driver does, it maps shared memory, with its lock held. But it touches none of it.
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  ENTER;
  PIN;
  if (memory == NULL) return CUDA_ERROR_INVALID_VALUE;
  void* mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  add(*memory = mapped, bytes, STAGING);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void** memory, size_t bytes) { return cuMemHostAlloc(memory, bytes, 0); }

// clang-format off
CALL(cuMemHostRegister_v2, (void* memory, size_t bytes, unsigned flags), PIN;
     if (memory == NULL) return CUDA_ERROR_INVALID_VALUE; add(memory, bytes, STAGING))
CALL(cuMemHostUnregister, (void* memory), drop(memory))
CALL(cuMemFreeHost, (void* memory), munmap(memory, locate((CUdeviceptr)memory).bytes); drop(memory))
CALL(cuMemAlloc_v2, (CUdeviceptr* memory, size_t bytes), *memory = (CUdeviceptr)allocate(bytes, DEVICE))
CALL(cuMemFree_v2, (CUdeviceptr memory), drop((void*)memory); free((void*)memory))
CALL(cuMemGetInfo_v2, (size_t* free, size_t* total), *free = *total = (size_t)1 << 30)

// The device and its contexts

CALL(cuInit, (unsigned flags), started = true)
CALL(cuDriverGetVersion, (int* version), *version = CUDA_VERSION)
CALL(cuGetErrorString, (CUresult code, const char** text), *text = "the stand-in failed")
CALL(cuDeviceGet, (CUdevice* device, int index), *device = index)
CALL(cuDeviceGetCount, (int* count), *count = 1)
CALL(cuDeviceGetName, (char* name, int size, CUdevice device), snprintf(name, size, "Stand-in"))
CALL(cuDeviceGetAttribute, (int* value, CUdevice_attribute name, CUdevice device),
     *value = name == CU_DEVICE_ATTRIBUTE_INTEGRATED && now.integrated)
CALL(cuDevicePrimaryCtxRetain, (CUcontext* context, CUdevice device), *context = PRIMARY)
CALL(cuDevicePrimaryCtxRelease_v2, (CUdevice device))
CALL(cuDevicePrimaryCtxGetState, (CUdevice device, unsigned* flags, int* active), *flags = 0; *active = 1)
CALL(cuCtxGetCurrent, (CUcontext* context), *context = current())
CALL(cuCtxSetCurrent, (CUcontext context))
CALL(cuCtxPushCurrent_v2, (CUcontext context))
CALL(cuCtxPopCurrent_v2, (CUcontext* context), *context = PRIMARY)
CALL(cuCtxGetDevice, (CUdevice* device), *device = 0)
CALL(cuCtxGetId, (CUcontext context, unsigned long long* id), *id = (uintptr_t)context)
CALL(cuCtxSynchronize, (void), wait_for(now.held))

// Streams and events

static _Thread_local CUstreamCaptureMode capture_mode;
static uintptr_t last_stream = 1 << 20;

static void announce(CUstream stream) {
  dprintf(1, "{\"event\": \"follows\", \"stream\": %zu}\n", (size_t)resolve(stream));
}

CALL(cuStreamCreate, (CUstream* stream, unsigned flags), *stream = (CUstream)(last_stream += 64))
CALL(cuStreamDestroy_v2, (CUstream stream))
CALL(cuStreamGetId, (CUstream stream, unsigned long long* id), *id = (uintptr_t)resolve(stream))
CALL(cuStreamGetFlags, (CUstream stream, unsigned* flags), *flags = CU_STREAM_DEFAULT)
CALL(cuStreamGetCtx, (CUstream stream, CUcontext* context), *context = current())
CALL(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* status),
     *status = resolve(stream) == now.capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE)
CALL(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode* mode),
     const CUstreamCaptureMode old = capture_mode; capture_mode = *mode; *mode = old)
CALL(cuStreamQuery, (CUstream stream), if (is_held(resolve(stream))) return CUDA_ERROR_NOT_READY)
CALL(cuStreamSynchronize, (CUstream stream), announce(stream); wait_for(resolve(stream)))
CALL(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), wait_for(event->stream))
CALL(cuEventCreate, (CUevent* event, unsigned flags), *event = calloc(1, sizeof **event))
CALL(cuEventDestroy_v2, (CUevent event), free(event))
CALL(cuEventRecord, (CUevent event, CUstream stream), announce(stream); event->stream = resolve(stream))
CALL(cuEventQuery, (CUevent event), if (is_held(event->stream)) return CUDA_ERROR_NOT_READY)
CALL(cuEventSynchronize, (CUevent event), wait_for(event->stream))
CALL(cuEventElapsedTime, (float* milliseconds, CUevent start, CUevent end), *milliseconds = 0)

// Calls that copy nothing here. Each succeeds only if its last argument arrives as the legacy stream.

#define QUEUED(name, ...) \
  CUresult name(__VA_ARGS__, CUstream stream) { return stream == CU_STREAM_LEGACY ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
#define LIST CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes, size_t count, CUmemcpyAttributes* attributes, size_t* firsts, size_t kinds
QUEUED(cuMemcpyBatchAsync, LIST, size_t* failed)
QUEUED(cuMemcpyBatchAsync_v2, LIST)
QUEUED(cuMemcpyBatchAsync_v2_ptsz, LIST)
QUEUED(cuMemcpy3DBatchAsync, size_t count, CUDA_MEMCPY3D_BATCH_OP* list, size_t* failed, unsigned long long flags)
QUEUED(cuMemcpy3DBatchAsync_v2, size_t count, CUDA_MEMCPY3D_BATCH_OP* list, unsigned long long flags)
QUEUED(cuMemcpyWithAttributesAsync, TAKES_PLAIN, CUmemcpyAttributes* attributes)
QUEUED(cuMemcpy3DWithAttributesAsync, CUDA_MEMCPY3D_BATCH_OP* one, unsigned long long flags)

// Lookups

#define SAME(name) {#name, name}
#define V2(name) {#name, name##_v2}
#define TWIN(symbol, name, version, form, async, per_thread) {#name, twin_##symbol, version, per_thread},
static const struct {
  const char* name;
  void* function;
  int version;
  bool per_thread;
} entries[] = {
    SAME(cuMemcpyHtoD), COPIES(TWIN)
    {"cuGetProcAddress", cuGetProcAddress, 11030}, {"cuGetProcAddress", cuGetProcAddress_v2, 12000},
    {"cuMemcpyBatchAsync", cuMemcpyBatchAsync, 12080}, {"cuMemcpyBatchAsync", cuMemcpyBatchAsync_v2, 13000},
    {"cuMemcpyBatchAsync", cuMemcpyBatchAsync_v2_ptsz, 13000, true}, V2(cuMemAllocHost),
    SAME(cuPointerGetAttributes), V2(cuMemGetAddressRange), V2(cuMemHostRegister),
    SAME(cuMemHostUnregister), SAME(cuMemHostAlloc), SAME(cuMemFreeHost), V2(cuMemAlloc),
    V2(cuMemFree), V2(cuMemGetInfo), SAME(cuInit), SAME(cuDriverGetVersion), SAME(cuGetErrorString),
    SAME(cuDeviceGetCount), SAME(cuDeviceGetName), SAME(cuDeviceGetAttribute),
    SAME(cuDevicePrimaryCtxRetain), V2(cuDevicePrimaryCtxRelease), SAME(cuDevicePrimaryCtxGetState),
    SAME(cuCtxGetCurrent), SAME(cuCtxSetCurrent), V2(cuCtxPushCurrent), V2(cuCtxPopCurrent),
    SAME(cuCtxGetDevice), SAME(cuCtxGetId), SAME(cuCtxSynchronize), SAME(cuStreamCreate),
    V2(cuStreamDestroy), SAME(cuStreamGetId), SAME(cuStreamGetCtx), SAME(cuStreamIsCapturing),
    SAME(cuStreamGetFlags),
    SAME(cuThreadExchangeStreamCaptureMode), SAME(cuStreamQuery), SAME(cuStreamSynchronize),
    SAME(cuStreamWaitEvent), SAME(cuEventCreate), V2(cuEventDestroy), SAME(cuEventRecord),
    SAME(cuEventQuery), SAME(cuEventSynchronize), {"cuCtxRecordEvent", NULL}, {"", NULL},
};
// clang-format on

CUresult cuGetProcAddress_v2(const char* name, void** found, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  if (name == NULL || found == NULL) return CUDA_ERROR_INVALID_VALUE;
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  *found = unsupported;
  for (size_t i = 0; i < sizeof entries / sizeof *entries; ++i) {
    if (strcmp(entries[i].name, name) == 0 && entries[i].version <= version &&
        entries[i].per_thread <= per_thread) {
      *found = version >= FUTURE ? future : entries[i].function;
    }
  }
  if (status != NULL) {
    *status = *found != NULL ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** found, int version, cuuint64_t flags) {
  return cuGetProcAddress_v2(name, found, version, flags, NULL);
}
