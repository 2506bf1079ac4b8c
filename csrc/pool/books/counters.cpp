// The part of the books that is about the whole pool: its tuning, its counters and its zones.
#include <algorithm>

#include "base/error.h"
#include "pool/books/books.h"

namespace pk {

void Books::tune(const PoolTuning& tuning) {
  PK_ASSERT(lock_.held());
  const PoolTuning before = std::exchange(tuning_, tuning);
  if (setup_.no_growth) {
    const size_t most = round_up(setup_.initial, setup_.page_bytes(setup_.initial));
    tuning_.limit = tuning.limit != 0 ? std::min(tuning.limit, most) : most;
  }
  if (tuning.collect_bytes != before.collect_bytes) next_collect_bytes_ = tuning.collect_bytes;
  if (tuning.collect_blocks != before.collect_blocks) next_collect_blocks_ = tuning.collect_blocks;
}

void Books::restart_recent_peak() {
  PK_ASSERT(lock_.held());
  earlier_peak_ = std::max(earlier_peak_, std::exchange(recent_peak_, used_));
  before_reset_ = 0;
}

void Books::reset_peaks() {
  const Guard guard(lock_);
  before_reset_ = std::max(before_reset_, std::exchange(recent_peak_, used_));
  earlier_peak_ = 0;
  peak_reserved_ = evicted_ ? 0 : reserved_;
}

size_t Books::room() const {
  PK_ASSERT(lock_.held());
  return tuning_.limit == 0 ? kMaxBytes : tuning_.limit - std::min(tuning_.limit, reserved_);
}

void Books::add_reserved(size_t bytes, size_t driver_allocations, size_t pages_moved) {
  PK_ASSERT(lock_.held());
  reserved_ += bytes;
  total_reserved_ += bytes;
  peak_reserved_ = std::max(peak_reserved_, reserved_);
  driver_allocations_ += driver_allocations;
  pages_moved_ += pages_moved;
}

void Books::remove_reserved(size_t bytes) {
  PK_ASSERT(lock_.held() && reserved_ >= used_ + bytes);
  reserved_ -= bytes;
}

void Books::require_awake() const {
  PK_ASSERT(lock_.held());
  if (suspended_) [[unlikely]] {
    fail(PK_ERROR_SUSPENDED,
         "The pool is suspended, and has no memory on the device; resume it first.");
  }
}

void Books::set_evicted(bool evicted) {
  PK_ASSERT(lock_.held());
  evicted_ = evicted;
  if (evicted) return;
  total_reserved_ += reserved_;
  peak_reserved_ = std::max(peak_reserved_, reserved_);
}

uint32_t Books::begin_access() {
  require_awake();
  const uint32_t ticket = fork_generation() + 1;
  accesses_ = std::exchange(access_ticket_, ticket) == ticket ? accesses_ + 1 : 1;
  return ticket;
}

void Books::end_access(uint32_t ticket) noexcept {
  PK_ASSERT(lock_.held());
  if (ticket == access_ticket_) --accesses_;
}

bool Books::has_accesses() const {
  PK_ASSERT(lock_.held());
  return accesses_ != 0 && access_ticket_ == fork_generation() + 1;
}

PoolZone& Books::add_zone(std::unique_ptr<PoolZone> zone) {
  PK_ASSERT(lock_.held());
  return *zones_.emplace_back(std::move(zone));
}

void Books::serve_from(PoolZone& zone) {
  if (PoolZone* before = std::exchange(serving_[zone.home], &zone)) {
    heap().reclassify(*before, kRetired);
  }
  heap().reclassify(zone, zone.home);
}

Books::Zones Books::take_finished_zones() {
  const Guard guard(lock_);
  Zones finished;
  finished.reserve(zones_.size());
  for (auto& zone : zones_) {
    const bool lost = zone->size_class == kRetired && zone->context && !zone->context->alive();
    if (zone->empty() && (closed_ || lost)) finished.push_back(std::move(zone));
  }
  std::erase(zones_, nullptr);
  if (closed_ && zones_.empty()) {
    PK_ASSERT(reserved_ == 0 && live_ == 0 && waiting_ == 0);
    heap_.reset();
  }
  return finished;
}

bool Books::close() {
  PK_ASSERT(lock_.held());
  serving_ = {};
  return !closed_.exchange(true);
}

void Books::add_stats(pk_pool_stats& stats) {
  const Guard guard(lock_);
  stats.used += used_;
  stats.requested += requested_;
  stats.reserved += evicted_ ? 0 : reserved_;
  stats.peak_used += std::max(earlier_peak_, recent_peak_);
  stats.peak_reserved += peak_reserved_;
  stats.live_blocks += live_;
  stats.idle_blocks += waiting_ + (gone() ? 0 : heap().idle_ranges());
  stats.allocations += allocations_;
  stats.driver_allocations += driver_allocations_;
  stats.pages_moved += pages_moved_;
  stats.total_used += total_used_;
  stats.total_reserved += total_reserved_;
  if (setup_.direct()) {
    stats.page_bytes = 0;
    stats.address_space += reserved_;
    return;
  }
  stats.page_bytes = setup_.page_bytes(tuning_.limit);
  for (const auto& zone : zones_) {
    for (const auto& [address, extent] : zone->extents) stats.address_space += extent.size;
  }
}

void Books::list(std::vector<Listing>& blocks) {
  const Guard guard(lock_);
  for (const auto& zone : zones_) {
    zone->for_each_range([&](const Range* range) {
      if (range->state != Range::State::live) return;
      const auto& block = static_cast<const Block&>(*range);
      const BlockExtras* extras = block.extras.get();
      blocks.push_back(
          {{sizeof(pk_block_info), block.base(), block.bytes, block.serial, setup_.space,
            setup_.device, block.freed, extras != nullptr && extras->locked, nullptr},
           extras != nullptr ? extras->tag : ""});
    });
  }
}

}  // namespace pk
