#include "copy/layout/plan.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"

namespace pk {
namespace {

// The driver's 2-D copy slows down with narrower rows.
constexpr int64_t kNarrowestRow = 4 * KiB;
constexpr size_t kLargestValue = 16;

bool is_small(const Layout& layout) {
  return layout.count() * std::max(layout.to.bytes, layout.from.bytes) < kSmallCopy;
}

bool is_fill(const Layout& layout) {
  return !layout.indexed() && layout.to.bytes <= kLargestValue &&
         std::has_single_bit(layout.to.bytes) &&
         std::all_of(layout.dims, layout.dims + layout.ndim,
                     [](const Dim& dim) { return dim.src_stride == 0; });
}

// Whether the two innermost dimensions are one 2-D copy of the driver's, with rows that wide.
bool ends_in_rows(const Layout& layout, int64_t narrowest) {
  if (layout.ndim < 2 || layout.indexed() || layout.to != layout.from) return false;
  const auto item = static_cast<int64_t>(layout.to.bytes);
  const Dim& rows = layout.dims[layout.ndim - 2];
  const Dim& row = layout.dims[layout.ndim - 1];
  const int64_t width = row.extent * item;
  const auto is_pitch = [&](int64_t stride) { return stride >= width && stride <= INT32_MAX; };
  return row.dst_stride == item && row.src_stride == item && width >= narrowest &&
         is_pitch(rows.dst_stride) && is_pitch(rows.src_stride);
}

bool is_wide_rows(const Layout& layout) {
  return layout.ndim == 2 && ends_in_rows(layout, kNarrowestRow);
}

bool is_large_planes(const Layout& layout) {
  return layout.ndim == 3 && ends_in_rows(layout, kNarrowestRow) &&
         layout.dims[0].src_stride != 0 &&
         layout.dims[1].extent * layout.dims[2].extent * layout.to.bytes >= kSmallCopy;
}

// Whether a wire's device side is one 2-D copy of the driver's that is quicker than a kernel. On an
// H100 that takes 8.5 us for 128 narrow rows, 10.5 for 1,024 and 28 for 4,096.
bool is_few_rows(const Layout& side) {
  constexpr int64_t kFewRows = 512;
  return side.ndim == 2 && side.dims[0].extent <= kFewRows && ends_in_rows(side, 0);
}

// Takes out the dimensions along which the source repeats.
Layout take_repeats(Layout& layout) {
  Layout repeats;
  int kept = layout.first_free_dim();
  for (int d = kept; d < layout.ndim; ++d) {
    const Dim dim = layout.dims[d];
    if (dim.src_stride == 0) {
      repeats.append(dim);
    } else {
      layout.dims[kept++] = dim;
    }
  }
  layout.ndim = kept;
  if (kept == 0) simplify(layout);
  return repeats;
}

Wire cut(const Layout& layout, Direction direction, Element as, const Layout& repeats,
         bool kernels) {
  const Layout packing = gather_side(layout, nullptr, as);
  const Layout unpacking = scatter_side(layout, nullptr, as);
  const bool upload = direction == Direction::upload;
  const Layout& device = upload ? unpacking : packing;
  return {direction, upload ? packing : unpacking, device, repeats,
          kernels && (repeats.ndim > 0 || !is_plain(device))};
}

Layout placed(Layout side, bool packs, std::byte* packed, size_t offset) {
  std::byte* start = pointer_to(address_of(packed) - offset);
  if (packs) {
    side.dst = start;
  } else {
    side.src = start;
  }
  return side;
}

}  // namespace

Route strided_route(const Layout& layout, const Situation& situation) {
  const auto [dst, src, one_device, queued, has_kernels] = situation;
  const bool in_order = dst_overlaps_itself(layout);
  const bool kernels = has_kernels && !in_order;
  if (dst != PK_DEVICE && src != PK_DEVICE) {
    return queued && kernels && dst == PK_PINNED && src == PK_PINNED ? Route::kernel : Route::host;
  }
  if (dst == src) return one_device && kernels ? Route::kernel : Route::relay;
  if (src == PK_PAGEABLE && kernels && is_fill(layout)) return Route::fill;
  if (dst == PK_PAGEABLE || src == PK_PAGEABLE || in_order) return Route::staged;
  if (is_wide_rows(layout)) return Route::rows;
  const Direction direction = dst == PK_DEVICE ? Direction::upload : Direction::download;
  if (kernels && !is_small(layout) && plan_bounce(layout, direction)) return Route::bounce;
  return kernels && queued ? Route::kernel : Route::staged;
}

Layout Wire::host_side(std::byte* packed, size_t offset) const {
  return placed(host, direction == Direction::upload, packed, offset);
}

Layout Wire::device_side(std::byte* packed, size_t offset) const {
  return placed(device, direction == Direction::download, packed, offset);
}

Wire plan_wire(Layout layout, Direction direction, bool kernels) {
  const bool upload = direction == Direction::upload;
  const bool in_order = dst_overlaps_itself(layout);
  // The preload library counts on this: loading the kernels would wait for the whole device.
  if (is_wide_rows(layout) || is_large_planes(layout)) kernels = false;
  split_items(layout);
  const Element on_device = upload ? layout.to : layout.from;
  const Element on_host = upload ? layout.from : layout.to;
  if (!kernels || in_order || is_small(layout)) {
    Layout by_device = layout;
    if (!upload && !in_order) order_by_source(by_device, true);
    const Wire wire = cut(by_device, direction, on_device, {}, false);
    if (!kernels || in_order || is_plain(wire.device) || is_few_rows(wire.device)) return wire;
  }
  const Layout repeats = upload ? take_repeats(layout) : Layout();
  if (upload) order_by_source(layout, false);
  return cut(layout, direction, on_host.bytes < on_device.bytes ? on_host : on_device, repeats,
             true);
}

std::optional<Wire> plan_bounce(Layout layout, Direction direction) {
  if (layout.indexed()) return std::nullopt;
  const bool upload = direction == Direction::upload;
  split_items(layout);
  const Layout repeats = upload ? take_repeats(layout) : Layout();
  if (upload) order_by_source(layout, true);
  if (!(upload ? src_is_dense(layout) : dst_is_dense(layout))) return std::nullopt;
  return cut(layout, direction, upload ? layout.from : layout.to, repeats, true);
}

}  // namespace pk
