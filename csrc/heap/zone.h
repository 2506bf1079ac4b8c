#pragma once

#include <iterator>
#include <map>

#include "heap/range.h"

namespace pk {

// Smaller blocks get pages of their own, or each survivor among them would pin a large one.
inline constexpr size_t kLargeBlock = 1 * MiB;

// Which requests a zone serves. One is retired when its context ends or its page size no longer
// suits the limit: its live blocks stay, and its idle memory is only ever given back.
enum SizeClass : uint8_t { kSmall, kLarge, kRetired, kSizeClasses };

inline SizeClass size_class_of(size_t size) { return size < kLargeBlock ? kSmall : kLarge; }

// Addresses of one size class and one page size, in extents. No range spans two extents.
struct Zone {
  struct Extent {
    Range* first;  // splits and merges keep the lower range, so this one lasts
    size_t size;
  };

  Zone(SizeClass size_class, size_t page_bytes)
      : home(size_class), size_class(size_class), page_bytes(page_bytes) {}

  // The start of the extent around one of the zone's addresses.
  uintptr_t origin_of(uintptr_t address) const {
    return std::prev(extents.upper_bound(address))->first;
  }

  size_t extent_bytes_at(uintptr_t address) const { return extents.at(origin_of(address)).size; }

  template <class Visit>
  void for_each_range(Visit visit) const {
    for (const auto& [address, extent] : extents) {
      for (Range* range = extent.first; range != nullptr; range = range->above) visit(range);
    }
  }

  const SizeClass home;  // the class that it was made for
  SizeClass size_class;  // its home, or kRetired
  const size_t page_bytes;
  std::map<uintptr_t, Extent> extents;
  Range* gaps = nullptr;  // linked by `previous` and `next`
};

}  // namespace pk
