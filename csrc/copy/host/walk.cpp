#include "copy/host/walk.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/bytes.h"
#include "base/workers.h"
#include "copy/host/convert.h"
#include "copy/host/host_copy.h"
#include "copy/host/prefault.h"

namespace pk {
namespace {

// Rows of up to this many elements are copied column by column. For float64 to float32 that is 1.6
// times as fast as NumPy's row loop at 3 elements, level with it at 8, and half as fast at 16.
constexpr int64_t kShortRun = 8;

// A dense row of up to this size moves as one opaque item, which saves the call that starts a run.
// At this size the call no longer shows in the time.
constexpr size_t kLargestFoldedRow = 256;

// The most bytes of a tile at either end, so that both ends stay in the L1 cache. Transposes took
// 10 to 30% longer with 4 KiB.
constexpr size_t kTileBytes = 16 * KiB;

// From this size, a row is streamed by itself, though the lines at its ends go through the cache.
constexpr size_t kStreamedRow = 4 * KiB;

// How far ahead a gather asks for rows, and how much of any row is asked for. The hardware finds
// the rest.
constexpr ptrdiff_t kRowsAhead = 8;
constexpr size_t kRowBytesAhead = 1 * KiB;

void prefetch(uintptr_t begin, size_t bytes) {
  for (uintptr_t at = round_down(begin, kCacheLine); at < begin + bytes; at += kCacheLine) {
    __builtin_prefetch(pointer_to(at));
  }
}

void stream_row(std::byte* dst, int64_t /*dst_stride*/, const std::byte* src,
                int64_t /*src_stride*/, size_t count, size_t item_bytes) {
  start_stores(dst, src, count * item_bytes, Store::streaming);
}

bool has_dense_rows(const Layout& box) {
  const Dim& row = box.dims[box.ndim - 1];
  const auto item_bytes = static_cast<int64_t>(box.to.bytes);
  return box.ndim > box.first_free_dim() && box.to == box.from && row.dst_stride == item_bytes &&
         row.src_stride == item_bytes;
}

size_t row_bytes(const Layout& box) {
  return static_cast<size_t>(box.dims[box.ndim - 1].extent) * box.to.bytes;
}

bool has_long_rows(const Layout& box) {
  return has_dense_rows(box) && row_bytes(box) >= kStreamedRow;
}

// Whether rows cross the source, where another dimension lies along it.
bool transposes(const Layout& box) {
  const int64_t step = std::abs(box.dims[box.ndim - 1].src_stride);
  return std::any_of(box.dims, box.dims + box.ndim - 1, [&](const Dim& outer) {
    return outer.src_stride != 0 && std::abs(outer.src_stride) < step;
  });
}

// Copies a simplified layout with no indices, in whichever order suits the cache. Its dimensions
// are scratch space.
class BoxCopy {
 public:
  BoxCopy(Layout& box, Store store) : box_(box) {
    if (box_.ndim > 1 && has_dense_rows(box_) && row_bytes(box_) <= kLargestFoldedRow) {
      box_.to = box_.from = {PK_OPAQUE, row_bytes(box_), false};
      --box_.ndim;
    }
    const bool streams = store == Store::streaming && has_long_rows(box_);
    run_ = streams ? stream_row : select_run(box_.to, box_.from);
    const bool short_rows = box_.ndim > 1 && box_.dims[innermost()].extent <= kShortRun;
    if (!streams && (short_rows || transposes(box_)) && !dst_overlaps_itself(box_)) {
      tile_items_ = std::max<size_t>(kTileBytes / std::max(box_.to.bytes, box_.from.bytes), 1);
    }
  }

  void run(std::byte* dst, const std::byte* src) {
    tile_items_ != 0 ? copy_tiles(dst, src) : copy_runs(dst, src, 0, innermost());
  }

 private:
  int innermost() const { return box_.ndim - 1; }

  template <class Score>
  int best_dim(Score score) const {
    const auto less = [&](const Dim& a, const Dim& b) { return score(a) < score(b); };
    return static_cast<int>(std::max_element(box_.dims, box_.dims + box_.ndim, less) - box_.dims);
  }

  // The bytes that a dimension spreads over, at the end where it is more compact. Halving the
  // widest one each time leaves tiles that use whole cache lines at both ends.
  static int64_t spread(const Dim& dim) {
    const int64_t src_step = dim.src_stride != 0 ? std::abs(dim.src_stride) : dim.dst_stride;
    return (dim.extent - 1) * std::min(dim.dst_stride, src_step);
  }

  void copy_tiles(std::byte* dst, const std::byte* src) {
    if (box_.count() <= tile_items_) {
      if (box_.dims[innermost()].extent > kShortRun) return copy_tile(dst, src);
      return copy_runs(dst, src, 0, best_dim([](const Dim& dim) { return dim.extent; }));
    }
    Dim& dim = box_.dims[best_dim(spread)];
    const int64_t extent = dim.extent;
    const int64_t half = extent / 2;
    dim.extent = half;
    copy_tiles(dst, src);
    dim.extent = extent - half;
    copy_tiles(dst + half * dim.dst_stride, src + half * dim.src_stride);
    dim.extent = extent;
  }

  // Lines that lie a multiple of 1 KiB apart evict each other, so such a tile is first read out
  // along the source. That makes square transposes three times as fast.
  [[gnu::noinline]] void copy_tile(std::byte* dst, const std::byte* src) const {
    if (box_.dims[innermost()].src_stride % static_cast<int64_t>(KiB) != 0)
      return copy_runs(dst, src, 0, innermost());
    alignas(kCacheLine) std::byte packed[kTileBytes];
    Layout tile = box_;
    tile.dst = dst;
    tile.src = src;
    order_by_source(tile, true);
    for (Layout side :
         {gather_side(tile, packed, tile.from), scatter_side(tile, packed, tile.from)}) {
      simplify(side);
      BoxCopy copy(side, Store::cached);
      copy.copy_runs(side.dst, side.src, 0, copy.innermost());
    }
  }

  // The hardware does not foresee the jump over a gap. The row need not exist.
  void prefetch_row(uintptr_t row) const {
    const Dim& dim = box_.dims[innermost()];
    if (dim.src_stride <= 0 || dim.src_stride > static_cast<int64_t>(kCacheLine)) return;
    prefetch(row, std::min(static_cast<size_t>(dim.extent * dim.src_stride), kRowBytesAhead));
  }

  // One run along dimension `along` for every index of the others, from dimension `d` inward.
  void copy_runs(std::byte* dst, const std::byte* src, int d, int along) const {
    if (d == along) ++d;
    if (d == box_.ndim) {
      const Dim& dim = box_.dims[along];
      run_(dst, dim.dst_stride, src, dim.src_stride, static_cast<size_t>(dim.extent),
           box_.to.bytes);
      return;
    }
    const Dim dim = box_.dims[d];
    const bool looks_ahead = tile_items_ == 0 && d == innermost() - 1;
    for (int64_t i = 0; i < dim.extent; ++i) {
      if (looks_ahead) {
        prefetch_row(address_of(src) + (i + 2) * static_cast<uint64_t>(dim.src_stride));
      }
      copy_runs(dst + i * dim.dst_stride, src + i * dim.src_stride, d + 1, along);
    }
  }

  Layout& box_;
  RunFunction run_ = nullptr;
  size_t tile_items_ = 0;
};

void copy_picked_rows(const Layout& box, Store store) {
  Layout row(box.dst, box.src, box.to, box.from);
  for (int d = 1; d < box.ndim; ++d) row.append(box.dims[d]);
  simplify(row);
  const Span first = row.src_span();
  const size_t bytes_ahead = std::min(first.bytes, kRowBytesAhead);
  BoxCopy copy(row, store);
  const Dim& dim = box.dims[0];
  const RowIndices& picks = box.src_indices;
  for (int64_t i = 0; i < dim.extent; ++i) {
    if (picks.end - picks.rows > i + kRowsAhead) {
      prefetch(address_of(first.begin + picks[i + kRowsAhead] * dim.src_stride), bytes_ahead);
    }
    copy.run(box.dst + box.dst_indices[i] * dim.dst_stride, box.src + picks[i] * dim.src_stride);
  }
}

void copy_box(Layout& box, Store store) {
  simplify(box);
  const size_t item = box.to.bytes;
  if (store == Store::streaming && kAssembledBytes % item == 0 &&
      box.count() * item >= kStreamedRow && dst_is_dense(box) && !has_long_rows(box) &&
      (box.src_indices || !transposes(box))) {
    return assemble(box.dst, box.count() * item,
                    [&](std::byte* block, size_t offset, size_t bytes) {
                      box.dst = pointer_to(address_of(block) - offset);
                      copy_range(box, offset / item, bytes / item);
                    });
  }
  box.indexed() ? copy_picked_rows(box, store) : BoxCopy(box, store).run(box.dst, box.src);
}

// The bytes that the cache moves for one end: a lone element costs a whole line.
size_t traffic(size_t count, Element element, Span span) {
  const size_t dense = count * element.bytes;
  const size_t lines = std::min(count, span.bytes / kCacheLine) * kCacheLine;
  return std::max(dense, lines);
}

}  // namespace

void copy_range(const Layout& layout, size_t first, size_t count, Store store) noexcept {
  for_each_box(layout, first, count, [&](Layout& box) { copy_box(box, store); });
  finish_stores(store);
}

size_t threads_for(const Layout& layout) {
  const size_t count = layout.count();
  return threads_for(std::max(traffic(count, layout.to, layout.dst_span()),
                              traffic(count, layout.from, layout.src_span())));
}

void copy_on_host(const Layout& layout) {
  const size_t count = layout.count();
  const size_t bytes = count * layout.to.bytes;
  if (bytes < kTileBytes || dst_overlaps_itself(layout)) return copy_range(layout, 0, count);
  const size_t threads = threads_for(layout);
  // Up to a huge page, so that few threads fault on the same one.
  const size_t piece = std::clamp(std::bit_floor(bytes / (4 * threads)), kTileBytes, kHugePage);
  const size_t step = threads == 1 ? count : divide_up(piece, layout.to.bytes);
  Prefault prefault({layout.dst, dst_is_dense(layout) ? bytes : 0}, Access::write);
  parallel_for(divide_up(count, step), threads, [&](size_t index) {
    const size_t part = std::min(step, count - index * step);
    prefault.before_touching(index * step * layout.to.bytes, part * layout.to.bytes);
    copy_range(layout, index * step, part, store_for(bytes));
  });
}

}  // namespace pk
