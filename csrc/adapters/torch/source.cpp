#include "source.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <unordered_set>
#include <utility>
#include <vector>

#include "c10.h"

namespace pk::torch {
namespace {

struct DevicePool {
  int device;
  pk_pool* pool;
  bool operator==(const DevicePool&) const = default;
};

struct Seen {
  std::mutex lock;
  std::vector<DevicePool> pools;
  std::unordered_set<pk_stream> streams;
};

// Never destroyed, since torch frees and allocates during exit.
Seen& seen() {
  static Seen& instance = *new Seen;
  return instance;
}

// torch numbers its devices with an int8_t.
constinit std::array<std::atomic<pk_pool*>, 128> latest_pools{};
constinit thread_local std::array<pk_pool*, 128> chosen_pools{};

bool has_ended(const DevicePool& used) {
  pk_pool_options options{};
  options.struct_size = sizeof options;
  return pk_pool_get_options(used.pool, &options) != PK_SUCCESS;
}

// torch's kernels read other devices after cudaDeviceEnablePeerAccess, which opens no pool. Where
// the hardware refuses, each device is still of use on its own.
void meet(const DevicePool& fresh) {
  const std::lock_guard guard(seen().lock);
  std::vector<DevicePool>& pools = seen().pools;
  if (std::ranges::find(pools, fresh) == pools.end()) {
    std::erase_if(pools, has_ended);
    for (const DevicePool& other : pools) {
      if (other.device == fresh.device) continue;
      pk_pool_allow_peer(other.pool, fresh.device);
      pk_pool_allow_peer(fresh.pool, other.device);
    }
    pools.push_back(fresh);
  }
  latest_pools.at(fresh.device) = fresh.pool;
}

// The pool asks a registered stream at any later time, so only torch's own are registered.
void register_if_lasting(pk_stream stream, int device) {
  static constinit thread_local pk_stream latest = nullptr;
  if (stream == latest || stream != current_lasting_stream(device)) return;
  const std::lock_guard guard(seen().lock);
  if (!seen().streams.contains(stream)) {
    require(pk_stream_register(stream));
    seen().streams.insert(stream);
  }
  latest = stream;
}

}  // namespace

void require(pk_status status) {
  if (status == PK_SUCCESS) [[likely]] {
    return;
  }
  const std::string reason = std::string("pykernels: ") + pk_last_error();
  // Programs that retry with a smaller batch look for these words.
  if (status == PK_ERROR_OUT_OF_MEMORY) throw_out_of_memory("CUDA out of memory. " + reason);
  throw std::runtime_error(reason);
}

pk_pool* choose_pool(int device, pk_pool* pool) {
  return std::exchange(chosen_pools.at(device), pool);
}

void* take(size_t bytes, int device, pk_stream stream) {
  pk_pool* pool = chosen_pools.at(device);
  if (pool == nullptr) require(pk_default_pool(PK_DEVICE, device, &pool));
  if (pool != latest_pools.at(device)) [[unlikely]] {
    meet({device, pool});
  }
  if (stream != nullptr) register_if_lasting(stream, device);
  void* block = nullptr;
  require(pk_alloc(pool, bytes, stream, &block));
  if (const pk_status status = pk_fence_reuse(block); status != PK_SUCCESS) [[unlikely]] {
    give_back(block);
    require(status);
  }
  return block;
}

// torch's tensors on other devices do not come from us, so we never learn which of those devices
// will run a kernel on this segment, as a strided copy does. Each that can is let in. That comes
// after the allocation, so that a device which the driver refuses is found out now, and stays out.
void* take_segment(size_t bytes, int device, pk_stream stream) {
  void* segment = take(bytes, device, stream);
  pk_pool* pool = chosen_pools.at(device);
  int devices = 0;
  if (pool == nullptr) pk_default_pool(PK_DEVICE, device, &pool);
  pk_device_count(&devices);
  for (int peer = 0; peer < devices; ++peer) pk_pool_allow_peer(pool, peer);
  return segment;
}

void trim() {
  std::unique_lock guard(seen().lock);
  const std::vector<DevicePool> pools = seen().pools;
  guard.unlock();
  for (const DevicePool& used : pools) {
    if (!has_ended(used)) require(pk_pool_trim(used.pool));
  }
}

}  // namespace pk::torch
