#include "pool/paged_zone.h"

#include <algorithm>
#include <optional>

#include "pool/addresses.h"
#include "pool/registry.h"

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
  pages.unmap(range.base(), range.size);
  for (uintptr_t at = range.address; at < range.end(); at += page_bytes) {
    PK_ASSERT(mapped_.contains(at));
    pages.release(mapped_.extract(at).mapped());
  }
}

void PagedZone::open_to(uint64_t peers) {
  for (const auto& [address, page] : mapped_) pages.open(pointer_to(address), page_bytes, peers);
}

void PagedZone::unreserve(uintptr_t origin, size_t bytes) {
  const auto claimed = claimed_.extract(origin);
  if (claimed && claimed.mapped() != 0) claim_pages(origin, claimed.mapped(), nullptr);
  pages.unreserve(pointer_to(origin), bytes);
  count_reserved_addresses(-static_cast<ptrdiff_t>(bytes));
}

}  // namespace pk
