#include "pool/pools/all_pools.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "stream/rounds.h"
#include "stream/streams.h"

namespace pk {
namespace {

struct Pools {
  using Set = std::map<const Pool*, PoolRef>;

  Lock lock;
  Set open;
  Set draining;  // destroyed pools that still have memory, and shared ones; see sweep_pools
  const Pool* swept = nullptr;  // where the last sweep stopped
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

PoolRef add_pool(const PoolSetup& setup, const PoolTuning& tuning) {
  auto pool = std::make_shared<Pool>(setup, tuning);
  auto& pools = immortal<Pools>();
  const Guard guard(pools.lock);
  pools.open.emplace(pool.get(), pool);
  return pool;
}

void start_draining(const Pool& pool) {
  auto& pools = immortal<Pools>();
  const Guard guard(pools.lock);
  pools.draining.insert(pools.open.extract(&pool));
  to_sweep = pools.draining.size();
}

// Up to `most` of them, going on from where the last call stopped.
std::vector<PoolRef> draining_pools(size_t most) {
  auto& pools = immortal<Pools>();
  const Guard guard(pools.lock);
  std::vector<PoolRef> chosen;
  chosen.reserve(std::min(most, pools.draining.size()));
  for (auto next = pools.draining.upper_bound(pools.swept);
       chosen.size() < std::min(most, pools.draining.size()); ++next) {
    if (next == pools.draining.end()) next = pools.draining.begin();
    pools.swept = chosen.emplace_back(next->second).get();
  }
  return chosen;
}

void close_members(const PoolGroup& group) {
  for (const PoolRef& pool : group.members) {
    if (pool->close()) start_draining(*pool);
  }
  for (const PoolRef& pool : group.members) tidy_pool(pool, false);
}

void open_to_each_other(const PoolGroup& group) {
  for (const PoolRef& pool : group.members) {
    for (const int peer : group.devices) {
      if (peer != pool->device() && pool->backing().admits_peers() &&
          find_context(peer).can_reach(pool->device())) {
        pool->allow_peer(peer);
      }
    }
  }
}

// A pool with an initial size was given that memory to keep.
bool yields_memory(const Pool& pool) {
  return !pool.setup().dry() && (pool.setup().initial == 0 || pool.closed());
}

size_t reserved_by(Pool& pool) { return pool.books().lock()->counters.reserved(); }

// Freed blocks that still wait for their streams count as idle here.
bool has_idle_memory(Pool& pool) {
  const auto ledger = pool.books().lock();
  return ledger->counters.reserved() > ledger->counters.used();
}

}  // namespace

void require_space(int space) {
  if (space != PK_DEVICE && space != PK_PINNED && space != PK_PAGEABLE) {
    fail(PK_ERROR_INVALID_VALUE, "%d is not PK_DEVICE, PK_PINNED or PK_PAGEABLE.", space);
  }
}

PoolGroupRef create_pool(const pk_pool_options& options) {
  PoolSetup setup = checked_setup(options);
  const PoolTuning tuning = checked_tuning(options);
  auto group = std::make_shared<PoolGroup>();
  group->devices = checked_devices(options);
  group->members.reserve(std::max<size_t>(1, group->devices.size()));
  try {
    if (group->devices.empty()) group->members.push_back(add_pool(setup, tuning));
    for (const int device : group->devices) {
      setup.device = device;
      group->members.push_back(add_pool(setup, tuning));
    }
    open_to_each_other(*group);
    for (const PoolRef& pool : group->members) pool->take_initial();
    open_handle(group);
  } catch (...) {
    close_members(*group);
    throw;
  }
  return group;
}

Pool& add_shared_pool(pk_space space, int device, SegmentSource& source) {
  const PoolRef pool =
      add_pool({.space = space, .kind = PK_POOL_DIRECT, .device = device, .shared = &source}, {});
  start_draining(*pool);
  return *pool;
}

void tune_pool(PoolGroup& group, const pk_pool_options& options) {
  const PoolTuning tuning = checked_tuning(options);
  for (const PoolRef& pool : group.members) pool->tune(tuning);
}

void destroy_pool(const PoolGroupRef& group) {
  if (group->permanent) {
    for (const PoolRef& pool : group->members) pool->tidy(true);
  } else if (end_handle(group)) {
    close_members(*group);
  }
}

std::vector<PoolRef> all_pools() {
  auto& pools = immortal<Pools>();
  const Guard guard(pools.lock);
  std::vector<PoolRef> all;
  all.reserve(pools.open.size() + pools.draining.size());
  for (const Pools::Set* set : {&pools.open, &pools.draining}) {
    for (const auto& [address, pool] : *set) all.push_back(pool);
  }
  return all;
}

void tidy_pool(const PoolRef& pool, bool may_block) noexcept {
  pool->tidy(may_block);
  if (!pool->closed() || !pool->gone()) return;
  {
    auto& pools = immortal<Pools>();
    const Guard guard(pools.lock);
    if (pools.draining.erase(pool.get()) == 0) return;
    to_sweep = pools.draining.size();
  }
  quarantine(pool);
}

void sweep_pools(const Pool* growing) {
  constexpr size_t kFew = 8;
  if (to_sweep == 0) return;
  for (const PoolRef& pool : draining_pools(growing != nullptr ? kFew : SIZE_MAX)) {
    if (!pool->closed() && !has_idle_memory(*pool)) continue;
    tidy_pool(pool, growing == nullptr || (growing->ordered() && pool->closed()));
  }
}

void fence_pools() { fence_round_if_permitted(noted_round(), true); }

std::vector<PoolRef> pools_on_same_memory(const Pool& pool) {
  std::vector<PoolRef> others = all_pools();
  std::erase_if(others, [&](const PoolRef& other) {
    return other.get() == &pool || other->device() != pool.device() || other->setup().dry() ||
           pool.setup().dry();
  });
  return others;
}

void trim_pools_on_same_memory(const Pool& pool) {
  for (const PoolRef& other : pools_on_same_memory(pool)) {
    if (yields_memory(*other)) other->trim();
  }
}

bool release_idle_memory(Pending pending) {
  bool any = false;
  for (const PoolRef& pool : all_pools()) {
    if (!yields_memory(*pool)) continue;
    const size_t before = reserved_by(*pool);
    try {
      const bool may_block = pending == Pending::wait && !fences_are_paused();
      pool->release({.pending = pending, .may_block = may_block});
    } catch (const Error& error) {
      if (error.code() == PK_ERROR_INTERRUPTED) throw;
      // Asking the streams may need an event, and so memory. What is clean goes without.
      pool->backing().release({.may_block = false});
    }
    any |= reserved_by(*pool) < before;
  }
  return any;
}

}  // namespace pk
