// A zone whose extents are reserved addresses, and the table of the pages that are mapped there.
#pragma once

#include <unordered_map>

#include "pool/books/pool_zone.h"

namespace pk {

// Only a thread that has the backing's lock uses it, and none of this needs the books' lock.
class PagedZone final : public PoolZone {
 public:
  PagedZone(Books& books, SizeClass size_class, Context* context, size_t page_bytes,
            size_t smallest_block, Pages& pages)
      : PoolZone(books, size_class, context, page_bytes, smallest_block), pages(pages) {}

  bool empty() const override { return mapped_.empty() && vacated.empty(); }
  size_t mapped_bytes() const { return mapped_.size() * page_bytes; }

  // Maps the donors' pages at `fill`, and new ones after them; all or nothing. A donor's old
  // mapping stays, so work that is queued there goes on undisturbed.
  void map(const Range& fill, const RangeQueue<>& donors, uint64_t peers);
  // Unmaps the range and gives its pages back.
  void release(const Range& range) noexcept;
  void open_to(uint64_t peers);
  // Gives every page back, and remembers where they were. Returns their bytes.
  size_t evict() noexcept;
  // Maps a new one in each such place; all or nothing.
  void repopulate(uint64_t peers);
  // Gives back an extent in which nothing is mapped.
  void unreserve(uintptr_t origin, size_t bytes);

  Pages& pages;
  RangeQueue<> vacated;

 private:
  void claim(const Range& fill);
  // Of pages side by side in one extent.
  template <class Visit>
  void for_each_run(Visit visit) const;

  std::unordered_map<uintptr_t, PageHandle> mapped_;  // by each page's newest address
  std::unordered_map<uintptr_t, size_t> claimed_;     // how much of each extent the registry knows
  bool evicted_ = false;                              // the handles in `mapped_` are stale
};

}  // namespace pk
