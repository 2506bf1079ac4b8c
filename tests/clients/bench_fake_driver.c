/* Just enough of libcuda and NVML to run the benchmark's GPU paths over the cpu backend. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { RELEASE_THRESHOLD = 4, RESERVED_MEM_HIGH = 6 };

static int primary_context;
static _Thread_local void* current_context;

int cuInit(unsigned flags) { return flags != 0; }

int cuDeviceGet(int* device, int ordinal) {
  *device = 40 + ordinal;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = &primary_context;
  return device != 40;
}

int cuCtxSetCurrent(void* context) {
  current_context = context;
  return 0;
}

int cuCtxSynchronize(void) { return current_context == &primary_context ? 0 : INVALID_CONTEXT; }

int cuMemcpy(uintptr_t dst, uintptr_t src, size_t bytes) {
  memcpy((void*)dst, (const void*)src, bytes);
  return cuCtxSynchronize();
}

/* The tests read the first: blocks, streams and pools not yet given back. They set the others. */
atomic_long fake_outstanding;
size_t fake_largest_block = SIZE_MAX;
void* fake_only_block;

typedef struct {
  uint64_t threshold;
  _Atomic uint64_t used;
  _Atomic uint64_t peak; /* exact only for one thread */
} Pool;

typedef struct {
  Pool* pool;
  size_t bytes;
} Header;

static Pool default_pool;

static int create(void** out, size_t bytes) {
  if (cuCtxSynchronize()) return INVALID_CONTEXT;
  *out = malloc(bytes);
  ++fake_outstanding;
  return 0;
}

static int destroy(void* object) {
  if (cuCtxSynchronize()) return INVALID_CONTEXT;
  free(object);
  --fake_outstanding;
  return 0;
}

static int allocate(void** out, size_t bytes, Pool* pool) {
  /* Timing a pool that gives its memory back would be unfair. */
  if (bytes == 0 || (pool && pool->threshold != UINT64_MAX)) return INVALID_VALUE;
  if (bytes > fake_largest_block) return OUT_OF_MEMORY;
  if ((*out = fake_only_block)) return 0;
  if (create(out, sizeof(Header) + bytes)) return INVALID_CONTEXT;
  Header* header = *out;
  *header = (Header){pool, bytes};
  *out = header + 1;
  if (pool && (pool->used += bytes) > pool->peak) pool->peak = pool->used;
  return 0;
}

static int release(void* pointer) {
  if (pointer == fake_only_block) return 0;
  Header* header = (Header*)pointer - 1;
  if (header->pool) header->pool->used -= header->bytes;
  return destroy(header);
}

int cuMemAlloc_v2(void** out, size_t bytes) { return allocate(out, bytes, NULL); }
int cuMemFree_v2(void* pointer) { return release(pointer); }

int cuMemHostAlloc(void** out, size_t bytes, unsigned flags) {
  return flags ? INVALID_VALUE : allocate(out, bytes, NULL);
}

int cuMemFreeHost(void* pointer) { return release(pointer); }

int cuMemAllocFromPoolAsync(void** out, size_t bytes, Pool* pool, void* stream) {
  return pool && stream ? allocate(out, bytes, pool) : INVALID_HANDLE;
}

int cuMemAllocAsync(void** out, size_t bytes, void* stream) {
  return allocate(out, bytes, &default_pool);
}

int cuMemFreeAsync(void* pointer, void* stream) { return release(pointer); }

int cuStreamCreate(void** out, unsigned flags) { return flags ? create(out, 1) : INVALID_VALUE; }
int cuStreamDestroy_v2(void* stream) { return destroy(stream); }

/* A thread's last asynchronous copy runs only when it must, so a source reused too soon shows. */
static _Thread_local struct {
  uintptr_t dst, src;
  size_t bytes;
} pending;

int cuStreamSynchronize(void* stream) {
  if (pending.bytes) cuMemcpy(pending.dst, pending.src, pending.bytes);
  pending.bytes = 0;
  return cuCtxSynchronize();
}

int cuMemcpyHtoDAsync_v2(uintptr_t dst, const void* src, size_t bytes, void* stream) {
  const int status = cuStreamSynchronize(stream);
  pending.dst = dst;
  pending.src = (uintptr_t)src;
  pending.bytes = bytes;
  return status;
}

int cuDeviceGetMemPool(Pool** out, int device) {
  *out = &default_pool;
  return device != 40;
}

int cuMemPoolCreate(void** out, const int* props) {
  static const int pinned_on_device_0[22] = {1, 0, 1, 0};
  if (memcmp(props, pinned_on_device_0, sizeof pinned_on_device_0)) return INVALID_VALUE;
  if (create(out, sizeof(Pool))) return INVALID_CONTEXT;
  memset(*out, 0, sizeof(Pool));
  return 0;
}

int cuMemPoolDestroy(Pool* pool) { return pool->used ? INVALID_VALUE : destroy(pool); }
int cuMemPoolTrimTo(Pool* pool, size_t keep) { return pool->used != keep; }

int cuMemPoolSetAttribute(Pool* pool, int attribute, const uint64_t* value) {
  pool->threshold = *value;
  return attribute != RELEASE_THRESHOLD;
}

/* It claims to reserve twice what is in use. */
int cuMemPoolGetAttribute(Pool* pool, int attribute, uint64_t* value) {
  *value = attribute == RELEASE_THRESHOLD ? pool->threshold : 2 * pool->peak;
  return attribute != RELEASE_THRESHOLD && attribute != RESERVED_MEM_HIGH;
}

static int card;

static int answer(const void* handle, unsigned* out, unsigned value) {
  *out = value;
  return handle != &card;
}

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** handle) {
  *handle = &card;
  return id == NULL;
}

int nvmlDeviceGetCurrPcieLinkGeneration(void* h, unsigned* out) { return answer(h, out, 4); }
int nvmlDeviceGetMaxPcieLinkGeneration(void* h, unsigned* out) { return answer(h, out, 5); }
int nvmlDeviceGetCurrPcieLinkWidth(void* h, unsigned* out) { return answer(h, out, 8); }
int nvmlDeviceGetMaxPcieLinkWidth(void* h, unsigned* out) { return answer(h, out, 16); }
