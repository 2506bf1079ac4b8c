// Whether strided arrays share a byte. Pure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "copy/layout/layout.h"

namespace pk {

// The bytes of one end of a layout that is not empty and has no indices.
class Region {
 public:
  static Region dst_of(const Layout& layout);
  static Region src_of(const Layout& layout);

  // Exact, at a step or two for each dimension where strides nest as they do in slices of one
  // array. Each step is taken from `budget`; if that runs out, the answer is true.
  bool meets(const Region& other, int64_t& budget) const;

  // Its addresses modulo `stride` lie within this many bytes from its first one's on.
  int64_t width_modulo(int64_t stride) const;
  template <class Visit>
  void for_each_stride(Visit visit) const {
    for (const Level& level : levels_) {
      if (level.stride != 0) visit(level.stride);
    }
  }

 private:
  struct Level {
    int64_t extent;
    int64_t stride;  // positive, and descending; 0 in the last level, which is a run of bytes
    int64_t span;    // of this level and those inside it
  };

  Region(const Layout& layout, int64_t Dim::* end, Span span, size_t item_bytes);
  static bool meet(const Level* a, const Level* b, int64_t distance, int64_t& budget);

  uintptr_t begin_;
  std::vector<Level> levels_;
};

// For a layout with no indices. True as well if finding out would take long.
bool ends_overlap(const Layout& layout);

}  // namespace pk
