#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/assert.h"
#include "heap/range.h"

namespace pk {

// Idle ranges by size, in constant time: 32 bins to each power of two, and bitmaps of those in use.
class Bins {
 public:
  // How many ranges of one bin a search looks at, unless it is the last before out-of-memory.
  static constexpr size_t kFewCandidates = 8;

  Bins() {}  // NOLINT(modernize-use-equals-default): that would zero the heads, most never touched

  void insert(Range* range) {
    const unsigned bin = bin_of(range->size);
    range->previous = nullptr;
    range->next = used(bin) ? heads_[bin] : nullptr;
    if (range->next != nullptr) range->next->previous = range;
    heads_[bin] = range;
    columns_[bin / kColumns] |= 1U << (bin % kColumns);
    rows_ |= uint64_t{1} << (bin / kColumns);
  }

  void remove(Range* range) {
    PK_ASSERT(used(bin_of(range->size)));
    PK_ASSERT(range->previous != nullptr ? range->previous->next == range
                                         : heads_[bin_of(range->size)] == range);
    if (range->next != nullptr) range->next->previous = range->previous;
    if (range->previous != nullptr) {
      range->previous->next = range->next;
      return;
    }
    const unsigned bin = bin_of(range->size);
    heads_[bin] = range->next;
    const unsigned row = bin / kColumns;
    columns_[row] &= ~(uint32_t{range->next == nullptr} << (bin % kColumns));
    rows_ &= ~(uint64_t{columns_[row] == 0} << row);
  }

  // The smallest range of at least `size`, to within a bin's 3%.
  Range* best_fit(size_t size, size_t candidates) const {
    if (rows_ == 0) return nullptr;
    const unsigned bin = bin_of(size);
    Range* best = nullptr;
    for (Range* range = used(bin) ? heads_[bin] : nullptr; range != nullptr && candidates-- > 0;
         range = range->next) {
      if (range->size == size) return range;
      if (range->size > size && (best == nullptr || range->size < best->size)) best = range;
    }
    if (best != nullptr) return best;
    const unsigned larger = first_used(bin + 1);
    return larger == kBins ? nullptr : heads_[larger];
  }

  // Visits the ranges of at least `size`, smaller bins first, until `visit` returns false.
  template <class Visit>
  void for_each(size_t size, Visit visit) const {
    for (unsigned bin = first_used(bin_of(size)); bin != kBins; bin = first_used(bin + 1)) {
      for (Range* range = heads_[bin]; range != nullptr; range = range->next) {
        if (range->size >= size && !visit(range)) return;
      }
    }
  }

 private:
  static constexpr unsigned kColumnBits = 5;
  static constexpr unsigned kColumns = 1U << kColumnBits;
  static constexpr unsigned kRows = 48;  // for twice kMaxBytes
  static constexpr unsigned kBins = kRows * kColumns;

  static unsigned bin_of(size_t size) {
    const size_t units = size / kCacheLine;
    const unsigned shift = std::bit_width(units | kColumns) - 1 - kColumnBits;
    return shift * kColumns + (units >> shift);
  }

  bool used(unsigned bin) const {
    return ((columns_[bin / kColumns] >> (bin % kColumns)) & 1U) != 0;
  }

  unsigned first_used(unsigned bin) const {
    const unsigned own_row = bin / kColumns;
    const uint32_t wanted = ~0U << (bin % kColumns);
    const uint64_t rows = rows_ & (~uint64_t{0} << (own_row + ((columns_[own_row] & wanted) == 0)));
    if (rows == 0) return kBins;
    const unsigned row = std::countr_zero(rows);
    return row * kColumns + std::countr_zero(columns_[row] & (wanted | -uint32_t{row != own_row}));
  }

  uint64_t rows_ = 0;
  std::array<uint32_t, kRows + 1> columns_{};
  std::array<Range*, kBins> heads_;  // valid where the bitmaps have a bit
};

}  // namespace pk
