#include "copy/layout/view.h"

#include <string>

#include "base/error.h"
#include "base/growable.h"
#include "kernels/cast.h"

namespace pk {
namespace {

std::string describe_shape(const pk_view& view) {
  std::string text = "(";
  for (int d = 0; d < view.ndim; ++d) {
    if (d > 0) text += ", ";
    text += std::to_string(view.shape[d]);
  }
  return text + (view.ndim == 1 ? ",)" : ")");
}

// A view in which nothing is missing and nothing overflows.
class CheckedView {
 public:
  CheckedView(const pk_view& callers, const char* role)
      : view_(read_struct(&callers, role)), role_(role) {
    const pk_view& view = view_;
    check_fields();
    element_ = element_of(view, role);
    if (std::find(view.shape, view.shape + view.ndim, 0) != view.shape + view.ndim) return;
    if (view.data == nullptr) {
      fail(PK_ERROR_INVALID_VALUE, "The %s has shape %s, but its data is NULL.", role,
           describe_shape(view).c_str());
    }
    measure();
    check_addresses();
  }

  const pk_view& view() const { return view_; }
  Element element() const { return element_; }
  int64_t count() const { return count_; }
  int64_t stride(int d) const { return count_ == 0 ? 0 : strides_[d]; }

  [[noreturn]] void fail_too_large() const {
    fail(PK_ERROR_INVALID_VALUE, "The %s's shape %s is too large: its size in bytes overflows.",
         role_, describe_shape(view_).c_str());
  }

 private:
  void check_fields() const {
    if (view_.ndim < 0 || view_.ndim > PK_MAX_DIMS) {
      fail(PK_ERROR_INVALID_VALUE, "The %s has %d dimensions, but must have from 0 to %d.", role_,
           view_.ndim, PK_MAX_DIMS);
    }
    if (view_.ndim > 0 && view_.shape == nullptr) {
      fail(PK_ERROR_INVALID_VALUE, "The %s's ndim is %d, but its shape is NULL.", role_,
           view_.ndim);
    }
    if (std::any_of(view_.shape, view_.shape + view_.ndim, [](int64_t n) { return n < 0; })) {
      fail(PK_ERROR_INVALID_VALUE, "The %s's shape %s has a negative extent.", role_,
           describe_shape(view_).c_str());
    }
  }

  void measure() {
    auto dense_bytes = static_cast<int64_t>(element_.bytes);
    count_ = 1;
    for (int d = view_.ndim - 1; d >= 0; --d) {
      strides_[d] = view_.strides != nullptr ? view_.strides[d] : dense_bytes;
      if (__builtin_mul_overflow(dense_bytes, view_.shape[d], &dense_bytes)) fail_too_large();
      count_ *= view_.shape[d];
    }
  }

  void check_addresses() const {
    int64_t below = 0;  // offsets from `data`
    auto above = static_cast<int64_t>(element_.bytes);
    bool overflow = false;
    for (int d = 0; d < view_.ndim; ++d) {
      int64_t reach = 0;
      overflow |= __builtin_mul_overflow(view_.shape[d] - 1, strides_[d], &reach);
      int64_t& bound = reach < 0 ? below : above;
      overflow |= __builtin_add_overflow(bound, reach, &bound);
    }
    const auto data = reinterpret_cast<uintptr_t>(view_.data);
    int64_t bytes = 0;
    uintptr_t begin = 0;
    uintptr_t end = 0;
    if (overflow || __builtin_sub_overflow(above, below, &bytes) ||
        __builtin_add_overflow(data, below, &begin) || begin == 0 ||
        __builtin_add_overflow(data, above, &end)) {
      fail(PK_ERROR_INVALID_VALUE,
           "The %s at %p, with shape %s and its strides, reaches outside the address space.", role_,
           view_.data, describe_shape(view_).c_str());
    }
  }

  const pk_view view_;
  const char* role_;
  Element element_{};
  int64_t count_ = 0;
  int64_t strides_[PK_MAX_DIMS];  // set only if there are elements
};

void check_convertible(Element to, Element from) {
  if (to == from || (to.dtype != PK_OPAQUE && from.dtype != PK_OPAQUE)) return;
  const auto kind = [](Element e) { return e.dtype == PK_OPAQUE ? "opaque items" : "numbers"; };
  fail(PK_ERROR_INVALID_VALUE,
       "Cannot copy %zu-byte %s to %zu-byte %s: opaque items copy only to opaque items of the same "
       "size.",
       from.bytes, kind(from), to.bytes, kind(to));
}

// Shapes line up at their last dimension, and one that is missing counts as 1.
void check_broadcast(const pk_view& dst, const pk_view& src) {
  for (int s = 0, d = dst.ndim - src.ndim; s < src.ndim; ++s, ++d) {
    if (src.shape[s] == 1 || (d >= 0 && src.shape[s] == dst.shape[d])) continue;
    fail(PK_ERROR_INVALID_VALUE,
         "Cannot broadcast a source of shape %s to a destination of shape %s.",
         describe_shape(src).c_str(), describe_shape(dst).c_str());
  }
}

// `dst` and `src` have the shapes to pair, which at an indexed end are not the array's own.
Layout pair_up(const pk_view& dst, const CheckedView& target, const pk_view& src,
               const CheckedView& source) {
  Layout layout(static_cast<std::byte*>(dst.data), static_cast<const std::byte*>(src.data),
                target.element(), source.element());
  check_convertible(layout.to, layout.from);
  check_broadcast(dst, src);
  auto widest_bytes = static_cast<int64_t>(std::max(layout.to.bytes, layout.from.bytes));
  bool overflow = false;
  for (int d = 0, s = src.ndim - dst.ndim; d < dst.ndim; ++d, ++s) {
    const bool repeats = s < 0 || src.shape[s] == 1;
    layout.append({dst.shape[d], target.stride(d), repeats ? 0 : source.stride(s)});
    overflow |= __builtin_mul_overflow(widest_bytes, dst.shape[d], &widest_bytes);
  }
  if (overflow && target.count() != 0) target.fail_too_large();
  return layout;
}

// `count` rows of an array, as a view that has only the right shape.
struct PickedRows : pk_view {
  PickedRows(const CheckedView& array, int64_t count) : pk_view(array.view()) {
    std::copy_n(shape, ndim, extents);
    extents[0] = count;
    shape = extents;
  }
  int64_t extents[PK_MAX_DIMS];
};

// The stride of an only row may be anything.
int64_t row_stride(const CheckedView& array) {
  return array.view().shape[0] > 1 ? array.stride(0) : 0;
}

void check_row_shapes(const pk_view& dst, const pk_view& src, int64_t count, Indexed indexed) {
  const bool gather = indexed == Indexed::src;
  if (dst.ndim > 0 && (indexed == Indexed::dst || dst.ndim == src.ndim) &&
      (!gather || dst.shape[0] == count)) {
    return;
  }
  fail(PK_ERROR_INVALID_VALUE,
       "Cannot %s %lld rows of a source of shape %s into a destination of shape %s.",
       gather ? "gather" : "scatter", static_cast<long long>(count), describe_shape(src).c_str(),
       describe_shape(dst).c_str());
}

}  // namespace

Layout make_layout(const pk_view& dst, const pk_view& src) {
  const CheckedView target(dst, "destination");
  Layout layout = pair_up(dst, target, src, CheckedView(src, "source"));
  layout.src_is_scalar = src.ndim == 0;
  simplify(layout);
  return layout;
}

RowPairing pair_rows(const pk_view& dst, const pk_view& src, int64_t count, Indexed indexed) {
  const CheckedView target(dst, "destination");
  const CheckedView source(src, "source");
  check_row_shapes(dst, src, count, indexed);
  const PickedRows to(target, count);
  const PickedRows from(source, count);
  const bool picks_src = indexed != Indexed::dst;
  Layout layout = pair_up(to, target, picks_src ? from : source.view(), source);
  layout.dims[0].dst_stride = row_stride(target);
  if (picks_src) layout.dims[0].src_stride = row_stride(source);

  Layout whole = layout;
  if (picks_src) whole.dims[0].extent = src.shape[0];
  const Span read = whole.src_span();
  whole.dims[0] = {dst.shape[0], row_stride(target), 0};
  const Span written = whole.dst_span();
  const size_t elements = whole.count();
  simplify(whole);
  return {layout, written, read, whole.count() != elements || dst_overlaps_itself(whole)};
}

int64_t count_indices(const pk_view& rows, const char* role) {
  const pk_dtype dtype = CheckedView(rows, role).element().dtype;
  if (rows.ndim != 1 || !visit_dtype(dtype, []<class T>(T) { return std::is_integral_v<T>; })) {
    fail(PK_ERROR_INVALID_VALUE, "The %s must have one dimension and an integer type.", role);
  }
  // Each is kept in eight bytes, so this many take 512 GiB.
  constexpr long long kMostRows = 1LL << 36;
  if (rows.shape[0] > kMostRows) {
    fail(PK_ERROR_INVALID_VALUE, "A copy by index may have up to %lld rows, not %lld.", kMostRows,
         static_cast<long long>(rows.shape[0]));
  }
  return rows.shape[0];
}

}  // namespace pk
