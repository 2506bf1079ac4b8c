// The geometry of a copy: where each element comes from and where it goes. Nothing here reads or
// writes the arrays, so the addresses may be in any kind of memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "copy/layout/element.h"
#include "pykernels.h"

namespace pk {

// Strides are in bytes.
struct Dim {
  int64_t extent;
  int64_t dst_stride;
  int64_t src_stride;

  bool operator==(const Dim&) const = default;
};

// At an end that has these, index i of the first dimension stands for row `rows[i]`. A
// destination's are all different.
struct RowIndices {
  const int64_t* rows = nullptr;
  const int64_t* end = nullptr;  // of the whole copy's, so that a part of it can look ahead
  uintptr_t on_device = 0;       // a copy of `rows` for kernels, which need nothing else
  bool overlapping = false;      // whether elements of a destination may share bytes

  explicit operator bool() const { return rows != nullptr || on_device != 0; }
  int64_t operator[](int64_t index) const { return rows != nullptr ? rows[index] : index; }
};

// The iteration order is C order over `dims`. Only the first `ndim` of them are ever initialized
// or copied: the whole array is 1.5 KiB, which would show in the time of a small copy.
struct Layout {
  std::byte* dst = nullptr;  // the first element of the iteration, at either end
  const std::byte* src = nullptr;
  Element to{}, from{};
  RowIndices dst_indices, src_indices;
  bool src_is_scalar = false;  // it was given with no dimensions: a value, and not an array
  int ndim = 0;
  Dim dims[PK_MAX_DIMS];  // outermost first

  Layout() {}  // with `= default`, Layout{} would zero `dims`
  Layout(std::byte* dst, const std::byte* src, Element to, Element from)
      : dst(dst), src(src), to(to), from(from) {}
  Layout(const Layout& other) { *this = other; }
  Layout& operator=(const Layout& other) {
    if (this == &other) return *this;
    dst = other.dst;
    src = other.src;
    to = other.to;
    from = other.from;
    dst_indices = other.dst_indices;
    src_indices = other.src_indices;
    src_is_scalar = other.src_is_scalar;
    ndim = other.ndim;
    std::copy_n(other.dims, ndim, dims);
    return *this;
  }

  // Adds a dimension inside the others.
  void append(Dim dim) { dims[ndim++] = dim; }

  size_t count() const;
  bool indexed() const { return dst_indices || src_indices; }
  // Dimensions from this one on may be reversed, reordered and merged.
  int first_free_dim() const { return indexed() ? 1 : 0; }

  // From the lowest byte of any element to the highest. Zero bytes if there are no elements.
  // An end with indices has only the span that pair_rows gives.
  Span dst_span() const;
  Span src_span() const;
};

// Gives the same copy in its fewest dimensions, at least one, with destination strides positive
// and descending. A destination dimension of stride 0 keeps only its last index. A single element
// gets dense strides; so does an empty layout, whose one extent is 0.
void simplify(Layout& layout);

// For a simplified layout: true unless the strides prove that no two destination elements share a
// byte. Such a copy must be made in iteration order, by one thread; the last write then wins, as
// it does in NumPy.
bool dst_overlaps_itself(const Layout& layout);

// For a simplified layout: sorts the dimensions by their source strides, largest in size first.
// With `forward`, those strides also become positive.
void order_by_source(Layout& layout, bool forward);

// Makes opaque items of more than 16 bytes, or of no power of two, into rows of words that are.
void split_items(Layout& layout);

// The two halves of a copy that passes through `packed`: a dense buffer of `as` elements in the
// layout's iteration order. Dimensions merge but keep their order and direction, so element i is
// the same element in the layout and in both halves.
Layout gather_side(const Layout& layout, std::byte* packed, Element as);
Layout scatter_side(const Layout& layout, const std::byte* packed, Element as);

// The most elements from the start of [first, first + count) that form a layout by themselves. A
// range, which must not be empty, is used up after fewer than 2 * ndim of these.
Layout leading_box(const Layout& layout, size_t first, size_t count);

// Calls visit(box) for each of those in the range.
template <class Visit>
void for_each_box(const Layout& layout, size_t first, size_t count, Visit visit) {
  while (count > 0) {
    Layout box = leading_box(layout, first, count);
    const size_t items = box.count();
    visit(box);
    first += items;
    count -= items;
  }
}

// Whether that end's elements follow each other in the iteration order, with no gaps.
bool dst_is_dense(const Layout& layout);
bool src_is_dense(const Layout& layout);

// For a simplified layout or one of its sides: a memcpy from `src` to `dst` makes this copy.
bool is_plain(const Layout& layout);

}  // namespace pk
