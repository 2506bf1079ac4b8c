#include "copy/layout/layout.h"

#include <bit>
#include <cstdlib>

namespace pk {
namespace {

// One end of a copy: &Dim::dst_stride or &Dim::src_stride.
using End = int64_t Dim::*;

bool continues(const Dim& outer, const Dim& inner, End end) {
  int64_t next = 0;
  return !__builtin_mul_overflow(inner.*end, inner.extent, &next) && next == outer.*end;
}

// Joins neighbors that step as one dimension at both ends. The iteration order stays as it is.
void merge_dims(Layout& layout) {
  int last = layout.first_free_dim();
  if (last >= layout.ndim) return;
  for (int d = last + 1; d < layout.ndim; ++d) {
    const Dim outer = layout.dims[last];
    Dim inner = layout.dims[d];
    if (continues(outer, inner, &Dim::dst_stride) && continues(outer, inner, &Dim::src_stride)) {
      inner.extent *= outer.extent;
    } else {
      ++last;
    }
    layout.dims[last] = inner;
  }
  layout.ndim = last + 1;
}

// Starts the layout at the other end of one of its dimensions, and returns that as it then runs.
Dim reverse(Layout& layout, Dim dim) {
  layout.dst += (dim.extent - 1) * dim.dst_stride;
  layout.src += (dim.extent - 1) * dim.src_stride;
  return {dim.extent, -dim.dst_stride, -dim.src_stride};
}

bool is_dense(const Layout& layout, End end, Element element) {
  auto stride = static_cast<int64_t>(element.bytes);
  for (int d = layout.ndim - 1; d >= 0; --d) {
    if (layout.dims[d].extent > 1 && layout.dims[d].*end != stride) return false;
    stride *= layout.dims[d].extent;
  }
  return true;
}

void make_one_run(Layout& layout, int64_t extent) {
  layout.ndim = 0;
  layout.dst_indices = layout.src_indices = {};
  layout.append(
      {extent, static_cast<int64_t>(layout.to.bytes), static_cast<int64_t>(layout.from.bytes)});
}

void make_dense(Layout& layout, End end, Element element) {
  auto stride = static_cast<int64_t>(element.bytes);
  for (int d = layout.ndim - 1; d >= 0; --d) {
    layout.dims[d].*end = stride;
    stride *= layout.dims[d].extent;
  }
  merge_dims(layout);
}

Span span_of(const Layout& layout, End end, std::byte* first, Element element) {
  if (layout.count() == 0) return {first, 0};
  Span span{first, element.bytes};
  for (int d = 0; d < layout.ndim; ++d) {
    const int64_t reach = (layout.dims[d].extent - 1) * (layout.dims[d].*end);
    if (reach < 0) span.begin += reach;
    span.bytes += static_cast<size_t>(reach < 0 ? -reach : reach);
  }
  return span;
}

}  // namespace

size_t Layout::count() const {
  size_t product = 1;
  for (int d = 0; d < ndim; ++d) product *= static_cast<size_t>(dims[d].extent);
  return product;
}

Span Layout::dst_span() const { return span_of(*this, &Dim::dst_stride, dst, to); }

Span Layout::src_span() const {
  return span_of(*this, &Dim::src_stride, const_cast<std::byte*>(src), from);
}

void simplify(Layout& layout) {
  if (layout.count() == 0) {
    make_one_run(layout, 0);
    return;
  }
  const int fixed = layout.first_free_dim();
  int kept = fixed;
  for (int d = fixed; d < layout.ndim; ++d) {
    Dim dim = layout.dims[d];
    if (dim.extent == 1) continue;
    if (dim.dst_stride <= 0) {
      dim = reverse(layout, dim);
      if (dim.dst_stride == 0) continue;
    }
    // Equal strides keep their order, as in NumPy: it decides which write to an element is last.
    int place = kept++;
    for (; place > fixed && layout.dims[place - 1].dst_stride < dim.dst_stride; --place) {
      layout.dims[place] = layout.dims[place - 1];
    }
    layout.dims[place] = dim;
  }
  layout.ndim = kept;
  if (kept == 0) make_one_run(layout, 1);
  merge_dims(layout);
}

bool dst_overlaps_itself(const Layout& layout) {
  if (layout.dst_indices) return layout.dst_indices.overlapping;
  if (layout.src_indices) {
    if (layout.dims[0].extent > 1 && layout.dims[0].dst_stride == 0) return true;
    Layout unpicked = layout;
    unpicked.src_indices = {};
    simplify(unpicked);
    return dst_overlaps_itself(unpicked);
  }
  auto inner_bytes = static_cast<int64_t>(layout.to.bytes);
  for (int d = layout.ndim - 1; d >= 0; --d) {
    const Dim& dim = layout.dims[d];
    if (dim.extent > 1 && dim.dst_stride < inner_bytes) return true;
    inner_bytes += (dim.extent - 1) * dim.dst_stride;
  }
  return false;
}

void order_by_source(Layout& layout, bool forward) {
  const int fixed = layout.first_free_dim();
  for (int d = fixed; d < layout.ndim; ++d) {
    Dim dim = layout.dims[d];
    if (forward && dim.src_stride < 0) dim = reverse(layout, dim);
    int place = d;
    for (; place > fixed && std::abs(layout.dims[place - 1].src_stride) < std::abs(dim.src_stride);
         --place) {
      layout.dims[place] = layout.dims[place - 1];
    }
    layout.dims[place] = dim;
  }
  merge_dims(layout);
}

void split_items(Layout& layout) {
  constexpr size_t kLargestWord = 16;
  const size_t bytes = layout.to.bytes;
  const size_t word = size_t{1} << std::countr_zero(bytes | kLargestWord);
  if (word == bytes) return;
  layout.to = layout.from = {PK_OPAQUE, word, false};
  const auto stride = static_cast<int64_t>(word);
  layout.append({static_cast<int64_t>(bytes / word), stride, stride});
  merge_dims(layout);
}

Layout gather_side(const Layout& layout, std::byte* packed, Element as) {
  Layout side = layout;
  side.dst = packed;
  side.to = as;
  side.dst_indices = {};
  make_dense(side, &Dim::dst_stride, as);
  return side;
}

Layout scatter_side(const Layout& layout, const std::byte* packed, Element as) {
  Layout side = layout;
  side.src = packed;
  side.from = as;
  side.src_indices = {};
  make_dense(side, &Dim::src_stride, as);
  return side;
}

Layout leading_box(const Layout& layout, size_t first, size_t count) {
  // Moves outward while the range starts at a dimension's index 0 and covers all of it. `position`
  // and `steps` are `first` and `count` in steps of dimension `outer`.
  auto position = static_cast<int64_t>(first);
  auto steps = static_cast<int64_t>(count);
  int outer = layout.ndim - 1;
  for (; outer > 0; --outer) {
    const int64_t extent = layout.dims[outer].extent;
    if (steps < extent || position % extent != 0) break;
    position /= extent;
    steps /= extent;
  }

  Layout box(layout.dst, layout.src, layout.to, layout.from);
  for (int d = outer; d < layout.ndim; ++d) box.append(layout.dims[d]);
  for (int d = outer; d >= 0; --d) {
    const Dim& dim = layout.dims[d];
    const int64_t index = position % dim.extent;
    position /= dim.extent;
    const auto offset = [&](const RowIndices& whole, RowIndices& part, int64_t stride) -> int64_t {
      if (d > 0 || !whole) return index * stride;
      if (outer > 0) return whole[index] * stride;
      part = whole;
      if (part.rows != nullptr) part.rows += index;
      part.on_device += index * sizeof(int64_t);
      return 0;
    };
    box.dst += offset(layout.dst_indices, box.dst_indices, dim.dst_stride);
    box.src += offset(layout.src_indices, box.src_indices, dim.src_stride);
    if (d == outer) box.dims[0].extent = std::min(steps, dim.extent - index);
  }
  return box;
}

bool dst_is_dense(const Layout& layout) {
  return !layout.dst_indices && is_dense(layout, &Dim::dst_stride, layout.to);
}

bool src_is_dense(const Layout& layout) {
  return !layout.src_indices && is_dense(layout, &Dim::src_stride, layout.from);
}

bool is_plain(const Layout& layout) {
  const auto bytes = static_cast<int64_t>(layout.to.bytes);
  return layout.to == layout.from && layout.ndim == 1 && !layout.indexed() &&
         layout.dims[0].dst_stride == bytes && layout.dims[0].src_stride == bytes;
}

}  // namespace pk
