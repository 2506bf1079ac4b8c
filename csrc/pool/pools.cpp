#include "pool/pools.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "stream/streams.h"

namespace pk {
namespace {

struct Pools {
  Lock lock;
  std::deque<pk_pool> handles;
  std::vector<std::unique_ptr<Pool>> owned;
  std::vector<Pool*> present;  // not yet gone
};

constinit std::atomic<size_t> to_sweep{0};

void require_size(uint64_t value, const char* name) {
  if (value > kMaxBytes) {
    fail(PK_ERROR_INVALID_VALUE,
         "The pool's %s, %s, is more than any machine has: the most is 64 PiB.", name,
         describe_bytes(value).c_str());
  }
}

PoolTuning checked_tuning(const pk_pool_options& options) {
  require_size(options.limit, "limit");
  require_size(options.step, "step");
  return {options.limit, options.step, options.collect_bytes, options.collect_blocks};
}

PoolSetup checked_setup(const pk_pool_options& options) {
  require_space(options.space);
  require_size(options.initial, "initial size");
  const auto refuse = [](const char* why) { fail(PK_ERROR_INVALID_VALUE, "%s", why); };
  if (options.kind < PK_POOL_CACHING || options.kind > PK_POOL_DRY) {
    refuse("The pool's kind is not a pk_pool_kind.");
  }
  if (options.kind == PK_POOL_DRY && options.space != PK_PAGEABLE) {
    refuse("A dry pool's space must be PK_PAGEABLE.");
  }
  if (options.kind == PK_POOL_DIRECT && options.initial != 0) {
    refuse("A direct pool keeps no idle memory, so it cannot have an initial size.");
  }
  if (options.no_growth != 0 && options.initial == 0) {
    refuse("A pool that may not grow needs an initial size.");
  }
  if (options.limit != 0 && options.initial > options.limit) {
    fail(PK_ERROR_INVALID_VALUE, "The pool's initial size, %s, is above its limit, %s.",
         describe_bytes(options.initial).c_str(), describe_bytes(options.limit).c_str());
  }
  return {static_cast<pk_space>(options.space), static_cast<pk_pool_kind>(options.kind), -1,
          options.initial, options.no_growth != 0};
}

std::vector<int32_t> checked_devices(const pk_pool_options& options) {
  if (options.space != PK_DEVICE) return {};
  if (options.device_count == 0) return {find_context(-1).device()};
  if (options.device_count < 0 || options.device_count > kMaxDevices || !options.devices) {
    fail(PK_ERROR_INVALID_VALUE,
         "The pool's device list must not be null, and may have up to %d entries.", kMaxDevices);
  }
  std::vector<int32_t> devices;
  for (int i = 0; i < options.device_count; ++i) {
    const int device = find_context(options.devices[i]).device();
    if (std::ranges::count(devices, device) != 0) {
      fail(PK_ERROR_INVALID_VALUE, "Device %d is in the pool's list twice.", device);
    }
    devices.push_back(device);
  }
  return devices;
}

Pool& add_pool(const PoolSetup& setup, const PoolTuning& tuning) {
  auto pool = std::make_unique<Pool>(setup, tuning);
  auto& pools = immortal<Pools>();
  const Guard guard(pools.lock);
  pools.present.reserve(pools.present.size() + 1);
  Pool& added = *pools.owned.emplace_back(std::move(pool));
  pools.present.push_back(&added);
  return added;
}

void open_to_each_other(const pk_pool& handle) {
  for (Pool* pool : handle.members) {
    for (const int peer : handle.devices) {
      if (peer != pool->device() && pool->backing().admits_peers() &&
          find_context(peer).can_reach(pool->device())) {
        pool->allow_peer(peer);
      }
    }
  }
}

}  // namespace

void require_space(int space) {
  if (space != PK_DEVICE && space != PK_PINNED && space != PK_PAGEABLE) {
    fail(PK_ERROR_INVALID_VALUE, "%d is not PK_DEVICE, PK_PINNED or PK_PAGEABLE.", space);
  }
}

pk_pool& new_handle() {
  auto& pools = immortal<Pools>();
  const Guard guard(pools.lock);
  return pools.handles.emplace_back();
}

pk_pool& create_pool(const pk_pool_options& options) {
  PoolSetup setup = checked_setup(options);
  const PoolTuning tuning = checked_tuning(options);
  std::vector<int32_t> devices = checked_devices(options);
  pk_pool& handle = new_handle();
  handle.devices = std::move(devices);
  handle.members.reserve(std::max<size_t>(1, handle.devices.size()));
  try {
    if (handle.devices.empty()) handle.members.push_back(&add_pool(setup, tuning));
    for (const int device : handle.devices) {
      setup.device = device;
      handle.members.push_back(&add_pool(setup, tuning));
    }
    open_to_each_other(handle);
    for (Pool* pool : handle.members) pool->take_initial();
  } catch (...) {
    destroy_pool(handle);
    throw;
  }
  return handle;
}

Pool& add_shared_pool(pk_space space, int device, SegmentSource& source) {
  Pool& pool =
      add_pool({.space = space, .kind = PK_POOL_DIRECT, .device = device, .shared = &source}, {});
  ++to_sweep;
  return pool;
}

void tune_pool(pk_pool& handle, const pk_pool_options& options) {
  const PoolTuning tuning = checked_tuning(options);
  for (Pool* pool : handle.members) pool->tune(tuning);
}

void destroy_pool(pk_pool& handle) {
  for (Pool* pool : handle.members) {
    if (!handle.permanent && pool->close()) ++to_sweep;
  }
  for (Pool* pool : handle.members) pool->tidy(handle.permanent);
}

std::vector<Pool*> all_pools() {
  auto& pools = immortal<Pools>();
  const Guard guard(pools.lock);
  to_sweep -=
      std::erase_if(pools.present, [](Pool* pool) { return pool->closed() && pool->gone(); });
  return pools.present;
}

void sweep_pools(const Pool* growing) {
  if (to_sweep == 0) return;
  for (Pool* pool : all_pools()) {
    const bool may_block = growing == nullptr || (growing->ordered() && pool->closed());
    if (pool->books().keeps_nothing()) pool->tidy(may_block);
  }
}

void trim_rivals(const Pool& pool) {
  if (pool.setup().dry()) return;
  for (Pool* rival : all_pools()) {
    if (rival == &pool || rival->device() != pool.device()) continue;
    // A pool with an initial size was given that memory to keep.
    if (rival->setup().initial == 0 || rival->closed()) rival->trim();
  }
}

}  // namespace pk
