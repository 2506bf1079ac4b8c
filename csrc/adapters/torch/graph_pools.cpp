#include "graph_pools.h"

#include <algorithm>

#include "c10.h"
#include "source.h"

namespace pk::torch {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kChunkStep = size_t{2} << 20U;

// A size that would overflow stays as it is, for the pool to refuse.
size_t round_up(size_t bytes, size_t step) {
  return std::max(bytes, (bytes + step - 1) / step * step);
}

std::shared_ptr<void> pause_fences() {
  require(pk_pause_fences());
  return {nullptr, [](void*) { pk_resume_fences(); }};
}

// A graph pool outlasts a capture, and the pool that its chunks came from may be suspended since.
pk_status status_of(const void* piece) {
  pk_block* hold = nullptr;
  const pk_status status = pk_hold(piece, &hold);
  pk_release(hold);
  return status;
}

}  // namespace

void GraphPools::Pool::unpark() {
  for (const auto& [stream, piece] : parked) by_stream.at(stream).put_back(piece);
  parked.clear();
}

// A graph is replayed, and its results are read, on any stream.
void GraphPools::give_back_idle(Pool& pool) {
  unfenced_ = true;
  for (auto& [stream, chunks] : pool.by_stream) {
    for (std::byte* chunk : chunks.remove_idle()) pk_free(chunk, PK_STREAM_UNKNOWN);
  }
}

// torch reports neither the end nor the release of a capture that failed. Another thread's may
// just be about to start.
bool GraphPools::Capture::abandoned() const {
  return thread == std::this_thread::get_id() && origin != nullptr &&
         pk_stream_synchronize(origin) == PK_SUCCESS;
}

// torch makes a stream's cuBLAS workspace at its first need, in a warm-up or a capture, and uses it
// in later captures. Some versions free it with the first of those graphs to go.
void GraphPools::hold_live_tensors(Pool& pool, pk_stream origin) {
  const auto keep = [&](void* pointer) {
    pk_block*& hold = pool.held[pointer];
    if (hold == nullptr) pk_hold(pointer, &hold);
  };
  for (const auto& [pointer, tensor] : tensors_) {
    if (tensor.pool.get() != &pool) keep(pointer);
  }
  for (const auto& [pointer, stream] : ordinary_) {
    if (stream == origin) keep(pointer);
  }
}

void GraphPools::begin(int device, PoolId id, StreamFilter filter) {
  pk_stream origin = current_lasting_stream(device);
  const std::lock_guard not_trimming(beginning_);
  // The fence that an earlier graph's memory waits for cannot be taken once the capture has begun.
  if (std::unique_lock guard(lock_); captures_.empty() && std::exchange(unfenced_, false)) {
    guard.unlock();
    trim();
  }
  std::shared_ptr<void> pause = pause_fences();
  const std::lock_guard guard(lock_);
  const Key key{device, id};
  std::shared_ptr<Pool>& pool = pools_[key];
  if (!pool) pool = std::make_shared<Pool>();
  hold_live_tensors(*pool, origin);
  // The latest comes first, since an abandoned capture's filter may answer for a later graph.
  captures_.insert(captures_.begin(),
                   {key, std::move(filter), std::this_thread::get_id(), origin, std::move(pause)});
  ++pool->references;
  any_capture_ = true;
}

void GraphPools::end_locked(const Key& key) {
  const auto capture = std::ranges::find(captures_, key, &Capture::key);
  if (capture == captures_.end()) return;
  captures_.erase(capture);
  any_capture_ = !captures_.empty();
  if (std::ranges::count(captures_, key, &Capture::key) == 0) pools_.at(key)->unpark();
}

void GraphPools::release_locked(const Key& key) {
  const auto found = pools_.find(key);
  if (found == pools_.end() || --found->second->references != 0) return;
  std::erase_if(captures_, [&](const Capture& capture) { return capture.key == key; });
  any_capture_ = !captures_.empty();
  found->second->unpark();
  give_back_idle(*found->second);
  for (const auto& [pointer, hold] : std::exchange(found->second->held, {})) {
    if (hold != nullptr) pk_record_stream(pointer, PK_STREAM_UNKNOWN);
    pk_release(hold);
  }
  pools_.erase(found);
}

void GraphPools::end(int device, PoolId id) {
  const std::lock_guard guard(lock_);
  end_locked({device, id});
}

void GraphPools::release(int device, PoolId id) {
  const std::lock_guard guard(lock_);
  release_locked({device, id});
}

// The question may wait for a stream, so it is asked without the lock.
void GraphPools::unpause_for_abandoned_captures() {
  std::unique_lock guard(lock_);
  const std::vector<Capture> captures = captures_;
  guard.unlock();
  for (const Capture& asked : captures) {
    if (asked.pause.use_count() == 0 || !asked.abandoned()) continue;
    const std::lock_guard again(lock_);
    for (Capture& capture : captures_) {
      if (capture.thread == asked.thread && capture.origin == asked.origin) capture.pause.reset();
    }
  }
}

void* GraphPools::allocate(size_t bytes, int device, pk_stream stream) {
  // The default stream, which is the common one, cannot capture.
  if (any_capture_) [[unlikely]] {
    void* piece = stream != nullptr ? allocate_in_capture(bytes, device, stream) : nullptr;
    if (piece != nullptr) return piece;
    unpause_for_abandoned_captures();
  }
  void* block = take(bytes, device, stream);
  if (stream == nullptr) return block;
  try {
    const std::lock_guard guard(lock_);
    ordinary_.emplace(block, stream);
  } catch (...) {
    give_back(block);
    throw;
  }
  return block;
}

// NULL if the stream is in no capture.
void* GraphPools::allocate_in_capture(size_t bytes, int device, pk_stream stream) {
  std::unique_lock guard(lock_);
  const auto capture = std::ranges::find_if(captures_, [&](const Capture& candidate) {
    return candidate.key.first == device && candidate.filter(stream);
  });
  if (capture == captures_.end()) return nullptr;
  const std::shared_ptr<Pool> pool = pools_.at(capture->key);
  Chunks& chunks = pool->by_stream[stream];
  bytes = round_up(bytes, kAlignment);
  std::byte* piece = chunks.cut(bytes);
  if (piece == nullptr) {
    const size_t chunk_bytes = round_up(bytes, kChunkStep);
    guard.unlock();  // the pool may have to wait for the GPU
    void* chunk = take(chunk_bytes, device, stream);
    guard.lock();
    chunks.add(static_cast<std::byte*>(chunk), chunk_bytes);
    piece = chunks.cut(bytes);
  } else if (const pk_status status = status_of(piece); status != PK_SUCCESS) {
    chunks.put_back(piece);
    require(status);
  }
  tensors_.emplace(piece, Tensor{pool, stream});
  any_tensor_ = true;
  return piece;
}

bool GraphPools::free(void* pointer) {
  const std::lock_guard guard(lock_);
  if (ordinary_.erase(pointer) != 0) return false;
  const auto entry = tensors_.extract(pointer);
  if (!entry) return false;
  any_tensor_ = !tensors_.empty();
  const auto& [pool, stream, on_other_streams] = entry.mapped();
  auto* piece = static_cast<std::byte*>(pointer);
  if (on_other_streams && pool->references != 0) {
    pool->parked.emplace_back(stream, piece);
    return true;
  }
  pool->by_stream.at(stream).put_back(piece);
  if (pool->references == 0) give_back_idle(*pool);
  return true;
}

bool GraphPools::record_stream(void* pointer, pk_stream stream) {
  if (!any_tensor_) return false;
  const std::lock_guard guard(lock_);
  const auto found = tensors_.find(pointer);
  if (found == tensors_.end()) return false;
  if (stream != found->second.stream) found->second.on_other_streams = true;
  return true;
}

void GraphPools::trim_unless_capturing() {
  const std::lock_guard no_beginning(beginning_);
  std::unique_lock guard(lock_);
  while (!captures_.empty()) {
    const Capture capture = captures_.front();
    guard.unlock();
    if (!capture.abandoned()) return;
    guard.lock();
    end_locked(capture.key);
    release_locked(capture.key);
  }
  guard.unlock();
  trim();
}

}  // namespace pk::torch
