#include "pool/books/counters.h"

#include <utility>

namespace pk {

void Counters::tune(const PoolTuning& tuning) {
  const PoolTuning before = std::exchange(tuning_, tuning);
  if (tuning.collect_bytes != before.collect_bytes) next_collect_bytes_ = tuning.collect_bytes;
  if (tuning.collect_blocks != before.collect_blocks) next_collect_blocks_ = tuning.collect_blocks;
}

void Counters::add_reserved(size_t bytes, size_t driver_allocations, size_t pages_moved) {
  reserved_ += bytes;
  total_reserved_ += bytes;
  peak_reserved_ = std::max(peak_reserved_, reserved_);
  driver_allocations_ += driver_allocations;
  pages_moved_ += pages_moved;
}

void Counters::remove_reserved(size_t bytes) {
  PK_ASSERT(reserved_ >= used_ + bytes);
  reserved_ -= bytes;
}

void Counters::set_evicted(bool evicted) {
  evicted_ = evicted;
  if (evicted) return;
  total_reserved_ += reserved_;
  peak_reserved_ = std::max(peak_reserved_, reserved_);
}

bool Counters::trigger_reached() {
  const auto due = [](size_t now, size_t trigger, size_t& next) {
    if (2 * now < trigger) next = trigger;
    return trigger != 0 && now >= next;
  };
  const bool by_bytes = due(used_, tuning_.collect_bytes, next_collect_bytes_);
  return due(live_, tuning_.collect_blocks, next_collect_blocks_) || by_bytes;
}

bool Counters::fire_triggers() {
  const bool reached = trigger_reached();
  if (used_ >= next_collect_bytes_) next_collect_bytes_ = 2 * used_;
  if (live_ >= next_collect_blocks_) next_collect_blocks_ = 2 * live_;
  return reached;
}

void Counters::restart_recent_peak() {
  earlier_peak_ = std::max(earlier_peak_, std::exchange(recent_peak_, used_));
  before_reset_ = 0;
}

void Counters::reset_peaks() {
  before_reset_ = std::max(before_reset_, std::exchange(recent_peak_, used_));
  earlier_peak_ = 0;
  peak_reserved_ = evicted_ ? 0 : reserved_;
}

void Counters::add_to(pk_pool_stats& stats) const {
  stats.used += used_;
  stats.requested += requested_;
  stats.reserved += evicted_ ? 0 : reserved_;
  stats.peak_used += std::max(earlier_peak_, recent_peak_);
  stats.peak_reserved += peak_reserved_;
  stats.live_blocks += live_;
  stats.allocations += allocations_;
  stats.driver_allocations += driver_allocations_;
  stats.pages_moved += pages_moved_;
  stats.total_used += total_used_;
  stats.total_reserved += total_reserved_;
}

}  // namespace pk
