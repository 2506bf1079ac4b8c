// The row indices of a gather or a scatter, as the library keeps them. Pure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "copy/layout/layout.h"

namespace pk {

class IndexTable {
 public:
  IndexTable() = default;
  explicit IndexTable(size_t count);  // not yet filled

  std::span<int64_t> values() const { return values_; }
  RowIndices indices() const { return {values_.data(), values_.data() + values_.size()}; }

  // Throws for an index outside `role`, an array of `limit` rows. Negative ones become their rows.
  void check(int64_t limit, bool is_signed, const char* role);

  // Of a destination's checked indices, keeps only the last of each. `sources` loses the same
  // positions; if it has no values and any go, it gets the positions that stay.
  void keep_last(int64_t limit, IndexTable& sources);

 private:
  std::unique_ptr<int64_t[]> memory_;
  std::span<int64_t> values_;
};

}  // namespace pk
