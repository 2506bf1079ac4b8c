// The books of a pool: its heap, its live blocks and its counters. A warm allocation or free needs
// nothing else, and takes their one lock, which is never held across a call that takes long.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/lock.h"
#include "heap/heap.h"
#include "pool/books/pool_zone.h"
#include "pool/books/setup.h"
#include "pool/books/trace.h"

namespace pk {

class Pool;

class Books {
 public:
  using Zones = std::vector<std::unique_ptr<PoolZone>>;
  struct Listing {
    pk_block_info info;
    std::string tag;
  };

  // With no pool, they are only for `adopt`.
  Books(Pool* pool, const PoolSetup& setup);

  Pool& pool() const { return *pool_; }
  const PoolSetup& setup() const { return setup_; }
  // Whether queued work can touch the pool's memory.
  bool ordered() const { return ordered_; }
  bool closed() const { return closed_; }
  // Whether it may never allocate again, so that others must see to its idle memory.
  bool keeps_nothing() const { return closed_ || setup_.shared != nullptr; }
  Lock& lock() { return lock_; }

  // ---- These take the lock ----

  // From memory that is ready, or nullptr.
  void* try_allocate(const PoolRequest& request);
  // Frees in the common case: nothing holds the block, and its only pending work is that of
  // `stream`, up to `epoch`. With no stream, that of a context just waited for, or none. Returns
  // false in any other case, and throws if `pointer` is not the start of a live block.
  bool try_free(const void* pointer, Stream* stream, Epoch epoch, const Context* idle);
  // The same on the block's home stream, if that is a legacy one. Else `home` gets it, if any.
  bool try_free_at_home(const void* pointer, StreamRef& home);
  // As pk_fence_reuse. False if `pointer` is in no live block.
  bool fence_reuse(const void* pointer);
  // A program may cudaFree a block of a direct pool, which we learn when its address comes again.
  // Drops the block there, and returns true, if it can be such a one.
  bool forget(uintptr_t address);
  // A block over foreign memory, with one hold, at whose end it goes.
  Block* adopt(uintptr_t address, size_t bytes, Context& context);
  // With the backing's lock: the zones that have no memory, and can serve no more requests.
  Zones take_finished_zones();

  void add_stats(pk_pool_stats& stats);
  void reset_peaks();
  void list(std::vector<Listing>& blocks);

  // ---- With the lock: blocks ----

  size_t rounded(size_t bytes) const;
  Lane& lane_of(Stream& stream);
  // The lane whose memory the request may use besides the clean one's, if any.
  Lane* own_lane(const PoolRequest& request);
  // From the best of a few holes, or of all. nullptr if none fits.
  void* take(const PoolRequest& request, size_t candidates);
  void* activate(Range* idle, size_t size, const PoolRequest& request);
  Block* block_around(const void* pointer, bool to_free = false);
  Block* block_to_free(const void* pointer);
  // Ends one hold. Never calls the backend.
  void drop_hold(Block* block) noexcept;
  // Freed blocks with work in several streams, which wait elsewhere and then come back.
  size_t waiting() const { return waiting_; }
  void take_released(BlockQueue& blocks) { blocks.take_all(released_); }
  void end_wait(Block* block);
  // The latest round that any of its memory has been given.
  Round latest_round() const { return latest_round_; }
  // Addresses that pages have left, and that stay mapped until a round that has no fence yet.
  size_t& unfenced_addresses() { return unfenced_addresses_; }
  // A fence is due once this much clean memory has been taken, and try_allocate fails until asked.
  void plan_fence(size_t bytes) { until_fence_ = bytes; }
  bool take_due_fence() { return std::exchange(fence_due_, false); }

  // ---- With the lock: counters ----

  const PoolTuning& tuning() const { return tuning_; }  // the backing's lock will do
  void tune(const PoolTuning& tuning);
  size_t used() const { return used_; }
  size_t reserved() const { return reserved_; }
  // Of used(), since the last trim.
  size_t recent_peak() const { return std::max(recent_peak_, before_reset_); }
  void restart_recent_peak();
  size_t room() const;  // under the limit
  bool over_limit() const { return tuning_.limit != 0 && reserved_ > tuning_.limit; }
  // Whether use has reached a trigger of the tuning, which then doubles.
  bool fire_triggers();
  void add_reserved(size_t bytes, size_t driver_allocations, size_t pages_moved = 0);
  void remove_reserved(size_t bytes);

  // ---- With the lock: suspension ----

  // From the start of a suspension to the end of the resume, there are no new blocks or accesses.
  bool suspended() const { return suspended_; }
  void set_suspended(bool suspended) { suspended_ = suspended; }
  void require_awake() const;
  // A scope hands out parts of the pool's blocks without asking, so it bars a suspension.
  size_t scopes() const { return scopes_; }
  void open_scope() { ++scopes_; }
  void close_scope() noexcept { --scopes_; }
  // Whether the pages that `reserved` counts are away.
  void set_evicted(bool evicted);
  // An access is a copy of ours that is under way. Those of a parent process do not count.
  uint32_t begin_access();
  void end_access(uint32_t ticket) noexcept;
  bool has_accesses() const;

  // ---- With the lock: the heap and its zones ----

  bool gone() const { return !heap_; }  // the pool is closed, and has nothing left
  Heap& heap() {
    PK_ASSERT(lock_.held() && !gone());
    return *heap_;
  }
  // These are changed with the backing's lock too, so either will do for reading them.
  const Zones& zones() const { return zones_; }
  PoolZone* serving(SizeClass size_class) const { return serving_[size_class]; }
  PoolZone& add_zone(std::unique_ptr<PoolZone> zone);
  // Retires the zone that has served its size class so far.
  void serve_from(PoolZone& zone);
  // Refuses further requests, and returns whether it was open.
  bool close();

 private:
  bool trigger_reached();
  bool free_at_once(Block* block, Stream* stream, Epoch epoch, const Context* idle);
  void end_life(Block* block) noexcept;
  void release_unheld(Block* block) noexcept;
  void make_idle_after_uses(Block* block) noexcept;

  Pool* const pool_;
  const PoolSetup setup_;
  const bool ordered_;
  Trace* const trace_;
  std::atomic<bool> closed_{false};

  // What every allocation and free writes has one cache line to itself, since it moves from core
  // to core with the lock.
  alignas(kCacheLine) Lock lock_;
  size_t used_ = 0;
  size_t requested_ = 0;
  size_t live_ = 0;
  size_t recent_peak_ = 0;  // since the last trim or reset
  uint64_t allocations_ = 0;
  uint64_t total_used_ = 0;
  uint32_t accesses_ = 0;
  uint32_t access_ticket_ = 0;

  alignas(kCacheLine) std::unique_ptr<Heap> heap_;
  std::array<PoolZone*, 2> serving_{};  // by kSmall and kLarge
  Zones zones_;
  bool suspended_ = false;
  bool evicted_ = false;
  bool fence_due_ = false;
  size_t until_fence_ = 0;  // 0: none is planned
  PoolTuning tuning_;
  size_t next_collect_bytes_ = 0;
  size_t next_collect_blocks_ = 0;
  BlockQueue released_;  // waiting, and not yet taken
  size_t waiting_ = 0;
  Round latest_round_ = 0;
  size_t unfenced_addresses_ = 0;
  size_t scopes_ = 0;
  uint64_t serial_base_;

  size_t earlier_peak_ = 0;  // from the last reset to the last trim
  size_t before_reset_ = 0;  // from the last trim to the last reset
  uint64_t total_reserved_ = 0;
  size_t reserved_ = 0;
  size_t peak_reserved_ = 0;
  uint64_t driver_allocations_ = 0;
  uint64_t pages_moved_ = 0;
};

}  // namespace pk
