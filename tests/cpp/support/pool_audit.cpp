// Compiled without access control, so that the library needs no door for it.
#include "support/pool_audit.h"

#include <map>

#include "pool/pools.h"
#include "pool/registry.h"
#include "support/harness.h"

namespace pk::test {
namespace {

using State = Block::State;

struct Tally {
  std::map<State, size_t> blocks;
  std::map<State, size_t> bytes;
  std::map<const Lane*, size_t> references;
  size_t requested = 0;
  bool has_slices = false;

  size_t backed() { return bytes[State::live] + bytes[State::waiting] + bytes[State::idle]; }
};

void count_block(Arena& arena, const Block& block, Tally& tally) {
  ++tally.blocks[block.state];
  tally.bytes[block.state] += block.size;
  const bool live = block.state == State::live;
  if (live || block.state == State::vacated) ++tally.references[block.lane];
  CHECK_EQ(arena.live.find(block.address) == &block, live);
  if (!live) return;
  CHECK(owner_of(block.base()) == &arena.pool);
  CHECK(!block.freed || block.holds != 0);
  tally.requested += block.bytes;
  tally.has_slices |= block.notes && !block.notes->tenants.empty();
}

void count_arena(Arena& arena, Tally& tally) {
  const size_t backed_before = tally.backed();
  for (const auto& [start, extent] : arena.extents) {
    uintptr_t next = start;
    const Block* below = nullptr;
    for (const Block* block = extent.first; block; below = std::exchange(block, block->above)) {
      CHECK(block->address == next && block->below == below && block->arena == &arena);
      next = block->end();
      count_block(arena, *block, tally);
    }
    CHECK_EQ(next, start + extent.size);
  }
  if (arena.pages) CHECK_EQ(arena.mapped.size() * arena.page_bytes, tally.backed() - backed_before);
}

size_t binned_blocks(const Lane& lane) {
  size_t count = 0;
  for (const Bins& bins : lane.bins) {
    bins.for_each(0, [&](const Block* block) {
      CHECK(block->state == State::idle && block->lane == &lane);
      return ++count != 0;
    });
  }
  return count;
}

void audit(Pool& pool) {
  const Note note("the pool of space ", pool.space(), " on device ", pool.device());
  const Guard growing(pool.growth_);
  const Guard guard(pool.lock_);
  if (!pool.heap_) return;
  const size_t idle = pool.heap_->idle_blocks();
  Tally tally;
  for (const auto& arena : pool.arenas_) count_arena(*arena, tally);
  CHECK_EQ(tally.blocks[State::busy], 0);
  CHECK_EQ(tally.blocks[State::live], pool.live_);
  CHECK_EQ(tally.blocks[State::waiting], pool.waiting_);
  CHECK_EQ(tally.blocks[State::idle], idle);
  CHECK_EQ(tally.bytes[State::live], pool.used_);
  CHECK_EQ(tally.requested, pool.requested_);
  CHECK_EQ(tally.backed(), pool.reserved_);

  size_t binned = binned_blocks(pool.heap_->clean());
  pool.heap_->for_each_stream_lane([&](const Lane& lane) {
    binned += binned_blocks(lane);
    if (!tally.has_slices) CHECK_EQ(lane.references, tally.references[&lane]);
  });
  CHECK_EQ(binned, idle);
}

}  // namespace

void audit_pools() {
  for (Pool* pool : all_pools()) audit(*pool);
}

int64_t trim_and_audit_pools() {
  size_t live = 0;
  for (Pool* pool : all_pools()) {
    pool->trim();
    audit(*pool);
    CHECK_EQ(pool->waiting_, 0);
    CHECK(pool->live_ != 0 || pool->reserved_ == 0);
    live += pool->live_;
  }
  return static_cast<int64_t>(live);
}

}  // namespace pk::test
