#pragma once

#include "backend/backend.h"
#include "base/address_index.h"
#include "heap/zone.h"
#include "pool/books/block.h"

namespace pk {

class Books;

// A zone of a pool's heap, whose memory is of one context.
struct PoolZone : Zone {
  PoolZone(Books& books, SizeClass size_class, Context* context, size_t page_bytes,
           size_t smallest_block)
      : Zone(size_class, page_bytes),
        books(books),
        context(context),
        live(std::countr_zero(smallest_block)) {}
  virtual ~PoolZone() = default;

  // Whether it has no memory, though it may have addresses.
  virtual bool empty() const { return extents.empty(); }

  Books& books;
  Context* const context;            // none if pageable
  bool keeps_extents_whole = false;  // a huge one is cut for a small block only as the last resort
  AddressIndex<Block> live;          // all but the RecentBlocks
};

inline PoolZone& zone_of(const Range& range) { return static_cast<PoolZone&>(*range.zone); }

}  // namespace pk
