// All that a pool's lock guards: its heap and zones, the life of its blocks, and its counters. A
// Ledger is reached only through Books::lock(), so every method runs with that lock held. None of
// them calls the driver for anything that takes long.
//
// A block is `live` from activate() until it is both freed and no longer held. Its range then goes
// one of two ways:
//  - Straight into a lane as `idle`, if it has no pending work, or a warm free finds it all in
//    one stream.
//  - To `waiting`, if it has any other uses. The Reclaimer collects such
//    blocks with take_released(), and returns each with end_wait() once that work is complete.
//
// Invariants, which tests/cpp/support/pool_audit.cpp recounts:
//  - Each live block is either among the recent ones or in its zone's `live` index, and those have
//    no others. A live block that is freed has a hold.
//  - The counters' used() is the size of the live ranges, and reserved() that of the live, waiting
//    and idle ones. Only a backing that is at work leaves a range `busy` while the lock is free,
//    apart from the two that Heap::make_idle_soon may keep.
//  - A lane's `references` counts the ranges that will return to it, so it outlives them.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "pool/books/counters.h"
#include "pool/books/fence_plan.h"
#include "pool/books/pool_zone.h"
#include "pool/books/recent_blocks.h"
#include "pool/books/suspension_gate.h"
#include "pool/books/trace.h"

namespace pk {

// Addresses that pages have left, and that stay mapped until a round with no fence yet.
struct UnfencedAddresses {
  size_t bytes = 0;
  bool grew_past = false;  // the pool has taken new pages while there were any
};

class Ledger {
 public:
  using Zones = std::vector<std::unique_ptr<PoolZone>>;

  Ledger(const PoolSetup& setup, bool ordered);

  Counters counters;  // first, to lie beside the lock in the cache
  SuspensionGate gate;

  // ---- Allocating ----

  size_t rounded(size_t bytes) const;
  Lane& lane_of(Stream& stream);
  // The lane whose memory the request may use besides the clean one's, if any.
  Lane* own_lane(const PoolRequest& request);
  // Cuts a block from the best hole, looking at up to `candidates` in a bin. nullptr if none fits.
  void* take(const PoolRequest& request, size_t candidates);
  // Cuts a block of `size` from this idle range, and makes it live.
  void* activate(Range* idle, size_t size, const PoolRequest& request);

  // ---- Finding and freeing ----

  // The live block, or the slice of a workspace, that has the address. nullptr if there is none.
  Block* block_around(const void* pointer, bool to_free = false);
  // The one that starts there. Throws if there is none, or if it has been freed.
  Block* block_to_free(const void* pointer);
  const RecentBlocks& recent() const { return recent_; }
  // See Books::try_free.
  bool free_at_once(Block* block, Stream* stream, Epoch epoch, const Context* idle);
  // Ends one hold. Never calls the backend.
  void drop_hold(Block* block) noexcept;
  // A program may cudaFree a block of a direct pool, which we learn when the driver gives us its
  // address again. Drops the block there and returns true, unless it cannot be such a block.
  bool forget(uintptr_t address);

  // ---- For the Reclaimer ----

  size_t waiting() const { return waiting_; }
  void take_released(BlockQueue& blocks) { blocks.take_all(released_); }
  void end_wait(Block* block);
  // The latest round that any freed memory waits for; see stream/rounds.h.
  Round latest_round() const { return latest_round_; }
  UnfencedAddresses& unfenced_addresses() { return unfenced_addresses_; }
  FencePlan& fence_plan() { return fence_plan_; }

  // ---- For the Backing. Whoever changes the zones holds its lock too ----

  bool gone() const { return !heap_; }  // the pool is closed, and has nothing left
  Heap& heap() {
    PK_ASSERT(!gone());
    return *heap_;
  }
  const Zones& zones() const { return zones_; }
  PoolZone* serving(SizeClass size_class) const { return serving_[size_class]; }
  PoolZone& add_zone(std::unique_ptr<PoolZone> zone) {
    return *zones_.emplace_back(std::move(zone));
  }
  // Retires the zone that has served its size class so far.
  void serve_from(PoolZone& zone);
  void stop_serving() { serving_ = {}; }
  // Removes the zones that have no memory, and can serve no more requests.
  Zones take_finished_zones(bool closed);

 private:
  [[gnu::noinline]] Block* search_to_free(const void* pointer);
  void end_life(Block* block) noexcept;
  void release_unheld(Block* block) noexcept;
  void make_idle_after_uses(Block* block) noexcept;

  std::unique_ptr<Heap> heap_;
  std::array<PoolZone*, 2> serving_{};  // by kSmall and kLarge
  Zones zones_;
  const PoolSetup setup_;
  const bool ordered_;
  FencePlan fence_plan_;
  Trace* const trace_;
  const uint64_t serial_base_;
  BlockQueue released_;  // waiting, and not yet taken
  size_t waiting_ = 0;
  Round latest_round_ = 0;
  UnfencedAddresses unfenced_addresses_;
  RecentBlocks recent_;
};

}  // namespace pk
