// The functions that torch's CUDAPluggableAllocator calls. pykernels.integrations connects them.
#include <new>
#include <utility>

#include "blas_workspaces.h"
#include "c10.h"
#include "graph_pools.h"
#include "source.h"

using namespace pk::torch;

namespace {

// Never destroyed, since torch frees during exit.
GraphPools& graphs() {
  static GraphPools& instance = *new GraphPools;
  return instance;
}

}  // namespace

extern "C" {

void pk_torch_bind(void* library) { bind(library); }

// torch does not check the result, so a failure is an exception.
void* pk_torch_alloc(size_t bytes, int device, pk_stream stream) {
  if (bytes == 0) return nullptr;
  return graphs().allocate(bytes, device, stream);
}

// `stream` is that of the allocation, and may be gone. A destructor has nobody to tell of a
// failure.
void pk_torch_free(void* pointer, size_t /*bytes*/, int /*device*/, pk_stream stream) try {
  if (stream == nullptr || !graphs().free(pointer)) give_back(pointer);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
}

// torch also passes foreign memory, which is not ours to delay.
void pk_torch_record_stream(void* pointer, pk_stream stream) {
  if (graphs().record_stream(pointer, stream)) return;
  if (pk_record_stream(pointer, stream) != PK_SUCCESS) pk_record_stream(pointer, PK_STREAM_UNKNOWN);
}

void pk_torch_empty_cache() { graphs().trim_unless_capturing(); }

void pk_torch_begin_pool(int device, PoolId id, StreamFilter filter) {
  graphs().begin(device, id, std::move(filter));
}

void pk_torch_end_pool(int device, PoolId id) { graphs().end(device, id); }

void pk_torch_release_pool(int device, PoolId id) { graphs().release(device, id); }

pk_pool* pk_torch_choose_pool(int device, pk_pool* pool) { return choose_pool(device, pool); }

// Returns whether it succeeded.
bool pk_torch_park_blas_workspaces(pk_pool* pool, bool parked, bool maps_have_locks) try {
  set_blas_workspaces_parked(pool, parked, maps_have_locks);
  return true;
} catch (const std::exception&) {
  return false;
}

// Behind a MemPool, torch keeps its own allocator and asks only for segments. It checks the result,
// and has more to try before it raises.
void* pk_torch_alloc_segment(size_t bytes, int device, pk_stream stream) try {
  return take_segment(bytes, device, stream);
} catch (...) {
  return nullptr;
}

void pk_torch_free_segment(void* pointer, size_t /*bytes*/, int /*device*/, pk_stream /*stream*/) {
  give_back(pointer);
}

}  // extern "C"
