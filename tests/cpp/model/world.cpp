#include "world.h"

#include <algorithm>
#include <set>

#include "base/bytes.h"

namespace pk::test::model {
namespace {

// Half of it is copied to the other half. On a real GPU it is larger than the cache.
size_t ballast_bytes() { return on_sim() || on_cpu() ? kKiB : 256 * kMiB; }

std::vector<int32_t> usable_devices() {
  int count = 0;
  CHECK_OK(pk_device_count(&count));
  return count > 1 ? std::vector{0, 1} : std::vector{0};
}

// The devices that a limit holds for, each by itself.
std::vector<int32_t> parts_of(const ModelPool& pool) {
  return pool.options.space == PK_DEVICE ? pool.options.devices : std::vector{-1};
}

// Whether all its memory is in movable pages of one size.
bool has_small_pages(const ModelPool& pool) {
  return pool.moves_pages() && std::ranges::count(pool.limits, 0) == 0;
}

}  // namespace

void check_listing(pk_pool* pool, const std::vector<Block>& blocks) {
  std::vector<Listed> listing = blocks_of(pool);
  std::ranges::sort(listing, {}, &Listed::pointer);
  for (size_t i = 1; i < listing.size(); ++i) {
    CHECK(address(listing[i - 1].pointer) + listing[i - 1].bytes <= address(listing[i].pointer));
  }
  for (const Block& block : blocks) {
    if (block.pool != pool) continue;
    const auto listed = std::ranges::find(listing, block.base, &Listed::pointer);
    CHECK(listed != listing.end());
    CHECK_EQ(listed->bytes, block.size);
    CHECK_EQ(listed->space, block.space);
    CHECK_EQ(listed->device, block.device);
    CHECK_EQ(listed->tag_text, block.tag);
    CHECK_EQ(listed->freed != 0, block.freed);
    CHECK_EQ(listed->locked != 0, block.locked);
  }
}

ModelPool::ModelPool(const Options& initial_options, std::vector<uint64_t> some_limits)
    : options(initial_options), limits(std::move(some_limits)), handle(options) {
  change_limit(limits.front());
}

// A part may stay over a new limit, but then it does not grow.
void ModelPool::change_limit(uint64_t new_limit) {
  limit = new_limit;
  set_limit(handle, limit);
  const uint64_t other_parts = limit * (parts_of(*this).size() - 1);
  ceiling = limit == 0 ? UINT64_MAX : std::max(limit, handle.stats().reserved) + other_parts;
}

void ModelPool::check_ceiling() const {
  const pk_pool_stats stats = handle.stats();
  CHECK(stats.requested <= stats.used && stats.used <= stats.reserved);
  CHECK(stats.reserved <= std::min(ceiling, stats.peak_reserved));
}

AnyStream::AnyStream(StreamKind kind, int device)
    : kind_(kind), context_(backend().context(device)) {
  if (kind == StreamKind::ours) {
    CHECK_OK(pk_stream_create(device, &handle_));
  } else {
    handle_ = context_.create_stream();
  }
  if (kind == StreamKind::registered) CHECK_OK(pk_stream_register(handle_));
}

AnyStream::~AnyStream() {
  if (kind_ == StreamKind::registered) pk_stream_unregister(handle_);
  if (kind_ == StreamKind::ours) {
    pk_stream_destroy(handle_);
  } else {
    context_.destroy_stream(handle_);
  }
}

World::World(Totals& run_totals)
    : totals(run_totals), devices(usable_devices()), blocks_elsewhere_(blocks_of(nullptr).size()) {
  constexpr size_t kNoiseOffsets = 256 * kKiB;
  for (const int device : devices) {
    for (const StreamKind kind :
         {StreamKind::ours, StreamKind::registered, StreamKind::unregistered, StreamKind::ours}) {
      streams.push_back(own_streams_.emplace_back(kind, device));
    }
    if (on_sim()) streams.push_back(blocking_streams_.emplace_back(Blocking::yes, device));
    noise.emplace_back(Memory::device, kLargestContents + kNoiseOffsets, device);
    ballast_.push_back(allocate(PK_DEVICE, ballast_bytes(), PK_STREAM_ANY, device));
  }
  const std::vector<uint64_t> tight = {24 * kMiB, 8 * kMiB, 14 * kMiB, 64 * kMiB};
  const std::vector<uint64_t> at_times = {32 * kMiB, 12 * kMiB, 0};
  pools.emplace_back(Options{.devices = devices}, tight);
  pools.emplace_back(Options{.space = PK_PAGEABLE}, tight);
  pools.emplace_back(Options{.space = PK_PINNED, .collect_blocks = 8}, at_times);
  pools.emplace_back(Options{.devices = devices, .initial = kPage}, at_times);
  pools.emplace_back(Options{.kind = PK_POOL_DIRECT, .devices = devices}, at_times);
}

World::~World() {
  for (uint8_t* ballast : ballast_) pk_free(ballast, PK_STREAM_UNKNOWN);
}

void World::synchronize() const {
  for (const int device : devices) CHECK_OK(pk_synchronize(device));
}

void World::delay(pk_stream stream, int device, Random& random) const {
  if (on_cpu()) return;
  const size_t half = ballast_bytes() / 2;
  uint8_t* ballast = ballast_[device];
  for (size_t copies = 1 + random.below(16); copies > 0; --copies) {
    backend().context(device).copy_async(ballast, ballast + half, half, stream);
  }
}

struct World::Usage {
  uint64_t blocks = 0;
  uint64_t requested = 0;
  uint64_t used = 0;
  uint64_t in_pages = 0;  // bytes of the small pages that they touch
};

World::Usage World::usage(const ModelPool& pool, int device) const {
  const size_t alignment = pool.options.space == PK_DEVICE ? 256 : 64;
  const bool direct = pool.options.kind == PK_POOL_DIRECT;
  Usage sum;
  std::set<uintptr_t> pages;
  for (const Block& block : passed_on) {
    if (block.pool != pool.handle || (device != -1 && block.device != device)) continue;
    ++sum.blocks;
    sum.requested += block.size;
    sum.used += direct ? block.size : round_up(block.size, alignment);
    const uintptr_t last = address(block.base) + block.size - 1;
    for (uintptr_t page = address(block.base) / kSmallPage; page <= last / kSmallPage; ++page) {
      pages.insert(page);
    }
  }
  sum.in_pages = pages.size() * kSmallPage;
  return sum;
}

void World::audit_counters(const ModelPool& pool) const {
  const Usage model = usage(pool, -1);
  const pk_pool_stats stats = pool.handle.stats();
  CHECK_EQ(stats.live_blocks, model.blocks);
  CHECK_EQ(stats.requested, model.requested);
  CHECK_EQ(stats.used, model.used);
  CHECK_EQ(stats.allocations, pool.allocations.load());
  CHECK_EQ(blocks_of(pool.handle).size(), model.blocks);
  check_listing(pool.handle, passed_on);
  pool.check_ceiling();
}

// One byte too many is refused, and the largest request that is promised succeeds.
void World::audit_limit(ModelPool& pool, int device) const {
  if (pool.limit == 0) return;
  const Usage model = usage(pool, device);
  CHECK_OK(pk_set_device(std::max(device, 0)));
  CHECK_OUT_OF_MEMORY(pool.handle, pool.limit - std::min(pool.limit, model.used) + 1, nullptr);
  if (has_small_pages(pool) && model.in_pages + kSmallPage < pool.limit) {
    CHECK_OK(allocation_status(pool.handle, pool.limit - model.in_pages - kSmallPage, nullptr));
    ++pool.allocations;
  }
}

void World::audit_trim(const ModelPool& pool) const {
  CHECK_OK(pk_pool_trim(pool.handle));
  const Usage model = usage(pool, -1);
  const uint64_t reserved = pool.handle.stats().reserved;
  if (has_small_pages(pool)) CHECK_EQ(reserved, model.in_pages);
  if (pool.options.kind == PK_POOL_DIRECT) CHECK_EQ(reserved, model.used);
}

void World::audit(Random& random) {
  synchronize();
  for (size_t index = 0; index < pools.size(); ++index) {
    ModelPool& pool = pools[index];
    const Note note("pool ", index, ", limit ", pool.limit);
    audit_counters(pool);
    if (random.one_in(2)) {
      for (const int device : parts_of(pool)) audit_limit(pool, device);
    }
    if (random.one_in(2)) audit_trim(pool);
  }
}

void World::check_empty() {
  CHECK_EQ(blocks_of(nullptr).size(), blocks_elsewhere_ + noise.size() + ballast_.size());
  for (const ModelPool& pool : pools) {
    CHECK_OK(pk_pool_trim(pool.handle));
    CHECK_EQ(pool.handle.stats().reserved, 0);
    totals.add(Totals::pages_moved, pool.handle.stats().pages_moved);
  }
}

}  // namespace pk::test::model
