// How much memory a pool uses and holds, and the limit and the triggers that are set on that. It is
// a part of the Ledger, so the books' lock guards it.
#pragma once

#include <algorithm>

#include "base/assert.h"
#include "pool/books/setup.h"

namespace pk {

class Counters {
 public:
  size_t live() const { return live_; }          // blocks
  size_t used() const { return used_; }          // their bytes, as rounded
  size_t reserved() const { return reserved_; }  // bytes from the backend, used or not
  // The highest used() since the last trim.
  size_t recent_peak() const { return std::max(recent_peak_, before_reset_); }
  // How many more bytes may be reserved under the limit.
  size_t room() const { return limit() == 0 ? kMaxBytes : limit() - std::min(limit(), reserved_); }
  bool over_limit() const { return limit() != 0 && reserved_ > limit(); }
  size_t limit() const { return tuning_.limit; }  // 0: none
  const PoolTuning& tuning() const { return tuning_; }
  void tune(const PoolTuning& tuning);

  // A block of `size` bytes, of which the caller asked for `bytes`. Returns the allocations so far.
  uint64_t add_block(size_t bytes, size_t size) {
    ++live_;
    requested_ += bytes;
    used_ += size;
    total_used_ += size;
    PK_ASSERT(requested_ <= used_ && used_ <= reserved_);
    recent_peak_ = std::max(recent_peak_, used_);
    return ++allocations_;
  }
  void remove_block(size_t bytes, size_t size) noexcept {
    PK_ASSERT(live_ > 0 && used_ >= size && requested_ >= bytes);
    --live_;
    requested_ -= bytes;
    used_ -= size;
  }
  void add_reserved(size_t bytes, size_t driver_allocations, size_t pages_moved = 0);
  void remove_reserved(size_t bytes);
  // While a suspension has taken the pages away, reserved() still counts them, but the stats do
  // not.
  void set_evicted(bool evicted);

  // A trigger is a number of used bytes or of live blocks at which the pool gives idle memory back.
  // Looking also rearms a trigger that use has fallen well below.
  bool trigger_reached();
  // Like trigger_reached, and moves each trigger that was reached to twice the present use.
  bool fire_triggers();

  void restart_recent_peak();  // at a trim
  void reset_peaks();          // as pk_pool_reset_peaks
  void add_to(pk_pool_stats& stats) const;

 private:
  // Every allocation writes these six. They come first, to lie beside the lock in the cache.
  size_t used_ = 0;
  size_t requested_ = 0;
  size_t live_ = 0;
  size_t recent_peak_ = 0;  // since the last trim or reset
  uint64_t allocations_ = 0;
  uint64_t total_used_ = 0;

  PoolTuning tuning_;
  size_t next_collect_bytes_ = 0;
  size_t next_collect_blocks_ = 0;
  size_t reserved_ = 0;

  size_t earlier_peak_ = 0;  // from the last reset to the last trim
  size_t before_reset_ = 0;  // from the last trim to the last reset
  uint64_t total_reserved_ = 0;
  size_t peak_reserved_ = 0;
  uint64_t driver_allocations_ = 0;
  uint64_t pages_moved_ = 0;
  bool evicted_ = false;
};

}  // namespace pk
