// Compiled without access control, so that the library needs no door for it.
#include "support/pool_audit.h"

#include <map>

#include "pool/backing/paged_zone.h"
#include "pool/books/registry.h"
#include "pool/pools/all_pools.h"
#include "support/harness.h"

namespace pk::test {
namespace {

using State = Range::State;

struct Tally {
  std::map<State, size_t> blocks;
  std::map<State, size_t> bytes;
  std::map<const Lane*, size_t> references;
  size_t requested = 0;
  bool has_slices = false;

  size_t backed() { return bytes[State::live] + bytes[State::waiting] + bytes[State::idle]; }
};

void count_block(PoolZone& zone, const Block& block, Tally& tally) {
  ++tally.blocks[block.state];
  tally.bytes[block.state] += block.size;
  const bool live = block.state == State::live;
  const bool goes_home = block.state == State::waiting && block.round != 0;
  if (live || goes_home || block.state == State::vacated) ++tally.references[block.lane];
  const bool recent = zone.books.locked_ledger().recent().starting_at(block.address) == &block;
  CHECK_EQ(int{recent} + int{zone.live.find(block.address) == &block}, int{live});
  if (!live) return;
  CHECK(owner_of(block.base()) == &zone.books);
  CHECK(!block.freed || block.holds != 0);
  tally.requested += block.bytes;
  tally.has_slices |= block.extras && !block.extras->suballocators.empty();
}

void count_zone(PoolZone& zone, Tally& tally) {
  const size_t backed_before = tally.backed();
  for (const auto& [start, extent] : zone.extents) {
    uintptr_t next = start;
    const Range* below = nullptr;
    for (const Range* block = extent.first; block; below = std::exchange(block, block->above)) {
      CHECK(block->address == next && block->below == below && block->zone == &zone);
      next = block->end();
      count_block(zone, static_cast<const Block&>(*block), tally);
    }
    CHECK_EQ(next, start + extent.size);
  }
  if (const auto* paged = dynamic_cast<const PagedZone*>(&zone)) {
    CHECK_EQ(paged->mapped_bytes(), tally.backed() - backed_before);
  }
}

size_t binned_blocks(const Lane& lane) {
  size_t count = 0;
  for (const Bins& bins : lane.bins) {
    bins.for_each(0, [&](const Range* block) {
      CHECK(block->state == State::idle && block->lane == &lane);
      return ++count != 0;
    });
  }
  return count;
}

void audit(Pool& pool) {
  const Note note("the pool of space ", pool.space(), " on device ", pool.device());
  const Guard growing(pool.backing().lock());
  const auto ledger = pool.books().lock();
  if (ledger->gone()) return;
  const size_t idle = ledger->heap().idle_ranges();
  Tally tally;
  for (const auto& zone : ledger->zones()) count_zone(*zone, tally);
  CHECK_EQ(tally.blocks[State::busy], 0);
  CHECK_EQ(tally.blocks[State::live], ledger->counters.live());
  CHECK_EQ(tally.blocks[State::waiting], ledger->waiting());
  CHECK_EQ(tally.blocks[State::idle], idle);
  CHECK_EQ(tally.bytes[State::live], ledger->counters.used());
  CHECK_EQ(tally.requested, ledger->counters.requested_);
  CHECK_EQ(tally.backed(), ledger->counters.reserved());

  size_t binned = binned_blocks(ledger->heap().clean());
  ledger->heap().for_each_stream_lane([&](const Lane& lane) {
    binned += binned_blocks(lane);
    if (!tally.has_slices) CHECK_EQ(lane.references, tally.references[&lane]);
  });
  CHECK_EQ(binned, idle);
}

}  // namespace

void audit_pools() {
  for (const PoolRef& pool : all_pools()) audit(*pool);
}

int64_t trim_and_audit_pools() {
  size_t live = 0;
  for (const PoolRef& pool : all_pools()) {
    pool->trim();
    audit(*pool);
    const auto ledger = pool->books().lock();
    CHECK_EQ(ledger->waiting(), 0);
    CHECK(ledger->counters.live() != 0 || ledger->counters.reserved() == 0);
    live += ledger->counters.live();
  }
  return static_cast<int64_t>(live);
}

}  // namespace pk::test
