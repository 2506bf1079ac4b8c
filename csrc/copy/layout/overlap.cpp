#include "copy/layout/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <span>

#include "base/bytes.h"

namespace pk {
namespace {

int64_t divide_down(int64_t value, int64_t step) {
  return value / step - static_cast<int64_t>(value % step < 0);
}

}  // namespace

Region::Region(const Layout& layout, int64_t Dim::* end, Span span, size_t item_bytes)
    : begin_(address_of(span.begin)) {
  for (const Dim& dim : std::span(layout.dims, layout.ndim)) {
    if (dim.extent > 1 && dim.*end != 0) levels_.push_back({dim.extent, std::abs(dim.*end), 0});
  }
  std::ranges::sort(levels_, std::greater(), &Level::stride);
  auto run = static_cast<int64_t>(item_bytes);
  for (; !levels_.empty() && levels_.back().stride <= run; levels_.pop_back()) {
    run += (levels_.back().extent - 1) * levels_.back().stride;
  }
  levels_.push_back({1, 0, run});
  for (size_t i = levels_.size() - 1; i-- > 0;) {
    levels_[i].span = (levels_[i].extent - 1) * levels_[i].stride + levels_[i + 1].span;
  }
}

Region Region::dst_of(const Layout& layout) {
  return {layout, &Dim::dst_stride, layout.dst_span(), layout.to.bytes};
}

Region Region::src_of(const Layout& layout) {
  return {layout, &Dim::src_stride, layout.src_span(), layout.from.bytes};
}

// `b` starts `distance` bytes after `a`, and their spans overlap. Both are cut along the larger
// outer stride; part j of `b` then lies the same way to part i of `a` for every equal j - i.
bool Region::meet(const Level* a, const Level* b, int64_t distance, int64_t& budget) {
  const int64_t stride = std::max(a->stride, b->stride);
  if (stride == 0 || --budget < 0) return true;
  const int64_t a_parts = a->stride == stride ? (a++)->extent : 1;
  const int64_t b_parts = b->stride == stride ? (b++)->extent : 1;
  const int64_t first = std::max(1 - a_parts, divide_down(-b->span - distance, stride) + 1);
  const int64_t last = std::min(b_parts - 1, divide_down(a->span - distance - 1, stride));
  for (int64_t shift = first; shift <= last; ++shift) {
    if (meet(a, b, distance + shift * stride, budget)) return true;
  }
  return false;
}

bool Region::meets(const Region& other, int64_t& budget) const {
  return overlap(pointer_to(begin_), levels_.front().span, pointer_to(other.begin_),
                 other.levels_.front().span) &&
         meet(levels_.data(), other.levels_.data(), static_cast<int64_t>(other.begin_ - begin_),
              budget);
}

int64_t Region::width_modulo(int64_t stride) const {
  int64_t width = levels_.back().span;
  for (const Level& level : levels_) width += (level.extent - 1) * (level.stride % stride);
  return width;
}

bool ends_overlap(const Layout& layout) {
  const Span to = layout.dst_span();
  const Span from = layout.src_span();
  if (!overlap(to.begin, to.bytes, from.begin, from.bytes)) return false;
  int64_t budget = 10'000;
  return Region::dst_of(layout).meets(Region::src_of(layout), budget);
}

}  // namespace pk
