// Finds two among many strided arrays that share a byte, one of them written. Pure.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "copy/layout/overlap.h"

namespace pk {

struct Operand {
  Span span;
  bool written;
};

struct Clash {
  size_t first;  // indices among the operands
  size_t second;
  bool certain;  // or there are too many interleaved arrays to tell
};

// region_of(i) is asked only where spans overlap. The columns or tiles of one array cost a sort.
std::optional<Clash> find_clash(const std::vector<Operand>& operands,
                                const std::function<Region(size_t)>& region_of);

}  // namespace pk
