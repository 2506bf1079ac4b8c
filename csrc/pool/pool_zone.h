#pragma once

#include <map>
#include <unordered_map>

#include "backend/backend.h"
#include "base/address_index.h"
#include "pool/block.h"

namespace pk {

class Pool;

// Smaller blocks get pages of their own, or each survivor among them would pin a large one.
inline constexpr size_t kLargeBlock = 1 * MiB;

// Which requests an arena serves. One is retired when its context ends or its page size no longer
// suits the limit: its live blocks stay, and its idle memory is only ever given back.
enum Shelf : uint8_t { kSmall, kLarge, kRetired, kShelves };

// Memory of one context and one page size. With `pages`, its extents are reserved addresses that
// pages are mapped into. Without, each extent is one allocation from the backend: a segment.
struct Arena {
  struct Extent {
    Block* first;  // splits and merges keep the lower block, so this one lasts
    size_t size;
    size_t claimed;  // how much of it the registry knows
  };

  Arena(Pool& pool, Shelf shelf, Context* context, Pages* pages, size_t page_bytes,
        size_t smallest_block)
      : pool(pool),
        home(shelf),
        shelf(shelf),
        context(context),
        pages(pages),
        page_bytes(page_bytes),
        live(std::countr_zero(smallest_block)) {}

  // The extent around one of the arena's addresses.
  Extent& extent_at(uintptr_t address) { return std::prev(extents.upper_bound(address))->second; }

  Pool& pool;
  const Shelf home;
  Shelf shelf;             // its home, or kRetired
  Context* const context;  // none if pageable
  Pages* const pages;
  const size_t page_bytes;
  AddressIndex<Block> live;
  std::map<uintptr_t, Extent> extents;

  // Only a thread that has the pool's growth lock changes these.
  BlockQueue vacated;
  Block* gaps = nullptr;                             // linked by `previous` and `next`
  std::unordered_map<uintptr_t, PageHandle> mapped;  // by each page's newest address
};

}  // namespace pk
