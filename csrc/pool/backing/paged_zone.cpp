#include "pool/backing/paged_zone.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "pool/backing/addresses.h"
#include "pool/books/registry.h"

namespace pk {

void PagedZone::claim(const Range& fill) {
  const uintptr_t origin = origin_of(fill.address);
  size_t& claimed = claimed_[origin];
  const size_t more = fill.end() - std::min(fill.end(), origin + claimed);
  claim_pages(origin + claimed, more, &books);
  claimed += more;
}

void PagedZone::map(const Range& fill, const RangeQueue<>& donors, uint64_t peers) {
  PK_ASSERT(fill.state == Range::State::busy && fill.size % page_bytes == 0);
  claim(fill);
  const uintptr_t start = fill.address;
  uintptr_t end = start;
  uintptr_t fresh = fill.end();  // where the new pages begin
  try {
    for (const Range* donor = donors.front(); donor != nullptr; donor = donor->next) {
      for (uintptr_t old = donor->address; old < donor->end(); old += page_bytes) {
        const PageHandle handle = mapped_.at(old);
        pages.map(pointer_to(end), page_bytes, mapped_[end] = handle);
        end += page_bytes;
      }
    }
    for (fresh = end; end < fill.end(); end += page_bytes) {
      std::optional<PageHandle> made;
      try {
        made = pages.create(page_bytes);
        pages.map(pointer_to(end), page_bytes, mapped_[end] = *made);
      } catch (...) {
        if (made) pages.release(*made);
        throw;
      }
    }
    pages.open(pointer_to(start), end - start, peers);
  } catch (...) {
    if (end > start) pages.unmap(pointer_to(start), end - start);
    for (uintptr_t at = start; at < fill.end(); at += page_bytes) {
      if (at >= fresh && at < end) pages.release(mapped_.at(at));
      mapped_.erase(at);
    }
    throw;
  }
  for (const Range* donor = donors.front(); donor != nullptr; donor = donor->next) {
    for (uintptr_t old = donor->address; old < donor->end(); old += page_bytes) mapped_.erase(old);
  }
}

void PagedZone::release(const Range& range) noexcept {
  PK_ASSERT(range.state == Range::State::busy && vacated.empty());
  if (!evicted_) pages.unmap(range.base(), range.size);
  for (uintptr_t at = range.address; at < range.end(); at += page_bytes) {
    PK_ASSERT(mapped_.contains(at));
    const PageHandle page = mapped_.extract(at).mapped();
    if (!evicted_) pages.release(page);
  }
}

void PagedZone::open_to(uint64_t peers) {
  if (evicted_) return;
  for (const auto& [address, page] : mapped_) pages.open(pointer_to(address), page_bytes, peers);
}

template <class Visit>
void PagedZone::for_each_run(Visit visit) const {
  const auto joins = [&](uintptr_t address) {
    return mapped_.contains(address) && mapped_.contains(address - page_bytes) &&
           !extents.contains(address);
  };
  for (const auto& [start, page] : mapped_) {
    if (joins(start)) continue;
    uintptr_t end = start + page_bytes;
    while (joins(end)) end += page_bytes;
    visit(pointer_to(start), end - start);
  }
}

size_t PagedZone::evict() noexcept {
  PK_ASSERT(vacated.empty());
  if (std::exchange(evicted_, true)) return 0;
  for_each_run([&](std::byte* start, size_t bytes) { pages.unmap(start, bytes); });
  for (const auto& [address, page] : mapped_) pages.release(page);
  return mapped_bytes();
}

void PagedZone::repopulate(uint64_t peers) {
  // Trying would take what little is free from others meanwhile.
  if (mapped_bytes() > pages.available()) {
    fail(PK_ERROR_OUT_OF_MEMORY, "There is not that much memory free.");
  }
  auto made = mapped_.begin();
  auto placed = made;
  try {
    for (; made != mapped_.end(); ++made) made->second = pages.create(page_bytes);
    for (; placed != made; ++placed)
      pages.map(pointer_to(placed->first), page_bytes, placed->second);
    for_each_run([&](std::byte* start, size_t bytes) { pages.open(start, bytes, peers); });
  } catch (...) {
    for (auto page = mapped_.begin(); page != placed; ++page)
      pages.unmap(pointer_to(page->first), page_bytes);
    for (auto page = mapped_.begin(); page != made; ++page) pages.release(page->second);
    throw;
  }
  evicted_ = false;
}

void PagedZone::unreserve(uintptr_t origin, size_t bytes) {
  const auto claimed = claimed_.extract(origin);
  if (claimed && claimed.mapped() != 0) claim_pages(origin, claimed.mapped(), nullptr);
  pages.unreserve(pointer_to(origin), bytes);
  count_reserved_addresses(-static_cast<ptrdiff_t>(bytes));
}

}  // namespace pk
