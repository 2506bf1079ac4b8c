#include "copy/paths/device_copy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "copy/host/walk.h"
#include "copy/layout/cast_steps.h"
#include "kernels/converting.h"

namespace pk {
namespace {

using kernels::Kernel;
using kernels::kGroup;

constexpr size_t kMovesPerBlock = size_t{kernels::kBlockThreads} * kernels::kMovesPerThread;
// Grouping this many elements saves about as much time as a launch for the last ones takes.
constexpr size_t kWorthTwoLaunches = size_t{4} << 20;

// Tiles pay if at least this much of each side is in use.
constexpr int64_t kShortestTileSide = 16;
// All segments of a launch get as many blocks as its longest needs.
constexpr size_t kLongestSegment = 256 * KiB;

uint32_t blocks_for(size_t items, size_t per_block) {
  return static_cast<uint32_t>(divide_up(items, per_block));
}

// The largest power of two, up to 16, that divides every address of one end.
size_t alignment(const Layout& layout, const void* first, int64_t Dim::* end) {
  uint64_t bits = address_of(first) | 16;
  for (int d = 0; d < layout.ndim; ++d) bits |= static_cast<uint64_t>(layout.dims[d].*end);
  return size_t{1} << std::countr_zero(bits);
}

// Makes each dense row of a simplified layout, whose ends have one type, a single item.
void fold_rows(Layout& layout) {
  const Dim& row = layout.dims[layout.ndim - 1];
  size_t bytes = layout.to.bytes;
  if (layout.ndim > layout.first_free_dim() && row.dst_stride == static_cast<int64_t>(bytes) &&
      row.src_stride == row.dst_stride) {
    bytes *= static_cast<size_t>(row.extent);
    --layout.ndim;
  }
  layout.to = layout.from = {PK_OPAQUE, bytes, false};
}

void use_widest_words(Layout& layout) {
  fold_rows(layout);
  const size_t bytes = layout.to.bytes;
  const size_t word = std::min({size_t{1} << std::countr_zero(bytes),
                                alignment(layout, layout.dst, &Dim::dst_stride),
                                alignment(layout, layout.src, &Dim::src_stride)});
  layout.to = layout.from = {PK_OPAQUE, word, false};
  const auto stride = static_cast<int64_t>(word);
  if (word < bytes) layout.append({static_cast<int64_t>(bytes / word), stride, stride});
  simplify(layout);
}

kernels::Axis axis_of(const Dim& dim) {
  const auto extent = static_cast<uint32_t>(dim.extent);
  const auto shift =
      static_cast<uint32_t>(std::countr_zero(kernels::kMostItems) + std::bit_width(extent - 1));
  const auto reciprocal = static_cast<uint32_t>(divide_up(size_t{1} << shift, extent));
  return {dim.dst_stride, dim.src_stride, extent, reciprocal, shift};
}

// With at most kMostItems, a simplified layout has fewer dimensions than a walk has room for.
kernels::Walk walk_of(const Layout& box) {
  kernels::Walk walk{};
  walk.dst = address_of(box.dst);
  walk.src = address_of(box.src);
  walk.dst_rows = box.dst_indices.on_device;
  walk.src_rows = box.src_indices.on_device;
  walk.count = static_cast<uint32_t>(box.count());
  for (int d = box.ndim - 1; d >= 0; --d) walk.axes[walk.ndim++] = axis_of(box.dims[d]);
  return walk;
}

template <class Visit>
void for_each_launch(const Layout& layout, Visit visit) {
  const size_t count = layout.count();
  // To begin within a row, a launch would need its index, which only the device may know.
  const size_t row = layout.indexed() ? count / static_cast<size_t>(layout.dims[0].extent) : 1;
  const size_t most =
      kernels::kMostItems - (row <= kernels::kMostItems ? kernels::kMostItems % row : 0);
  for (size_t first = 0; first < count; first += most) {
    for_each_box(layout, first, std::min(most, count - first), [&](Layout& box) {
      simplify(box);
      visit(box);
    });
  }
}

Kernel for_word(Kernel for_bytes, size_t word) {
  return static_cast<Kernel>(static_cast<int>(for_bytes) + std::countr_zero(word));
}

// False if the two ends lie along the same dimension, or one is too short there.
bool launch_tiles(Context& context, Layout box, StreamHandle stream) {
  if (box.indexed() || box.to.bytes > sizeof(uint64_t)) return false;
  const auto step = [](const Dim& dim) {
    return dim.src_stride != 0 ? std::abs(dim.src_stride) : INT64_MAX;
  };
  Dim* along_dst = box.dims + box.ndim - 1;
  Dim* along_src = std::ranges::min_element(box.dims, box.dims + box.ndim, {}, step);
  if (along_dst->src_stride == 0 || step(*along_src) == step(*along_dst) ||
      std::min(along_dst->extent, along_src->extent) < kShortestTileSide) {
    return false;
  }
  kernels::Tiles tiles{{}, axis_of(*along_dst), axis_of(*along_src)};
  along_dst->extent = along_src->extent = 1;
  simplify(box);
  tiles.planes = walk_of(box);
  const uint32_t blocks = tiles.planes.count *
                          blocks_for(tiles.along_dst.extent, kernels::kTileSide) *
                          blocks_for(tiles.along_src.extent, kernels::kTileSide);
  context.launch({for_word(Kernel::transpose_1, box.to.bytes), blocks, &tiles}, stream);
  return true;
}

bool is_pair(Element element) {
  return element.dtype == PK_COMPLEX64 || element.bytes > sizeof(uint64_t);
}

bool is_signed_integer(pk_dtype dtype) {
  return visit_dtype(dtype, []<class T>(T) { return std::signed_integral<T>; });
}

pk_dtype part_dtype(Element element) {
  return !is_pair(element) ? element.dtype
                           : (element.dtype == PK_COMPLEX64 ? PK_FLOAT32 : PK_FLOAT64);
}

kernels::Parts parts_of(Element element, size_t aligned_to) {
  const auto bytes = static_cast<uint32_t>(is_pair(element) ? element.bytes / 2 : element.bytes);
  return {bytes, is_pair(element), element.swapped, element.swapped || aligned_to < bytes};
}

// The layout with each group of elements as one item, if they are adjacent and aligned at both
// ends. In one dimension, the last elements may be left over.
std::optional<Layout> in_groups(Layout box) {
  Dim& row = box.dims[box.ndim - 1];
  if (box.ndim == box.first_free_dim() || row.dst_stride != static_cast<int64_t>(box.to.bytes) ||
      row.src_stride != static_cast<int64_t>(box.from.bytes) ||
      (box.ndim > 1 && row.extent % kGroup != 0)) {
    return std::nullopt;
  }
  row = {row.extent / kGroup, row.dst_stride * kGroup, row.src_stride * kGroup};
  const auto needs = [](Element element) { return std::min<size_t>(kGroup * element.bytes, 16); };
  if (alignment(box, box.dst, &Dim::dst_stride) < needs(box.to) ||
      alignment(box, box.src, &Dim::src_stride) < needs(box.from)) {
    return std::nullopt;
  }
  return box;
}

void launch_conversion(Context& context, const Layout& box, StreamHandle stream) {
  constexpr size_t kCastsPerBlock = size_t{kernels::kBlockThreads} * kernels::kCastsPerThread;
  const CastSteps plan = plan_cast(part_dtype(box.to), part_dtype(box.from));
  kernels::Conversion job{walk_of(box),
                          parts_of(box.to, alignment(box, box.dst, &Dim::dst_stride)),
                          parts_of(box.from, alignment(box, box.src, &Dim::src_stride)),
                          plan.steps,
                          is_pair(box.from) && box.to.dtype == PK_BOOL,
                          false};
  const uint32_t count = job.walk.count;
  const auto launch = [&](Kernel kernel, size_t per_block, const auto& arguments) {
    context.launch({kernel, blocks_for(count, per_block), &arguments}, stream);
  };
  if (plan.rare || job.to.bytewise || job.from.bytewise || job.to.pair || job.both_parts)
    return launch(Kernel::convert, kernels::kBlockThreads, job);
  const std::optional<Layout> groups = job.from.pair ? std::nullopt : in_groups(box);
  if (groups && box.ndim == 1 && is_dense_cast(box.to.dtype, box.from.dtype)) {
    return launch(
        Kernel::convert_dense, kCastsPerBlock,
        kernels::DenseCast{job.walk.dst, job.walk.src, count, box.to.dtype, box.from.dtype});
  }
  const uint32_t left = count % kGroup;
  job.grouped = groups && (left == 0 || count >= kWorthTwoLaunches);
  if (job.grouped) job.walk = walk_of(*groups);
  launch(Kernel::convert_many, kCastsPerBlock, job);
  if (job.grouped && left != 0)
    launch_conversion(context, leading_box(box, count - left, left), stream);
}

// Makes each complex element a row of its two parts, if both ends are complex.
void split_pairs(Layout& layout) {
  if (!is_pair(layout.to) || !is_pair(layout.from)) return;
  for (Element* element : {&layout.to, &layout.from})
    *element = {part_dtype(*element), element->bytes / 2, element->swapped};
  layout.append(
      {2, static_cast<int64_t>(layout.to.bytes), static_cast<int64_t>(layout.from.bytes)});
  simplify(layout);
}

kernels::Encoding encoding_of(Element element) {
  const uint64_t top = uint64_t{1} << (8 * element.bytes - 1);
  const uint64_t infinity = visit_dtype(element.dtype, []<class T>(T) -> uint64_t {
    if constexpr (std::is_integral_v<T> || std::is_same_v<T, Bool> || sizeof(T) > sizeof(double)) {
      return 0;
    } else {
      return kernels::cast_word<T, float>(std::bit_cast<uint32_t>(HUGE_VALF));
    }
  });
  const bool has_sign = infinity != 0 || is_signed_integer(element.dtype);
  return {has_sign ? top : 0, infinity, static_cast<uint32_t>(element.bytes),
          element.dtype == PK_BOOL};
}

// False unless the destination is dense, and the value repeats every 4 bytes or fewer.
bool queue_memset(Context& context, const Layout& layout, const std::byte* value,
                  StreamHandle stream) {
  if (!dst_is_dense(layout)) return false;
  const size_t bytes = layout.to.bytes;
  for (const size_t width : {4, 2, 1}) {
    if (bytes % width != 0 || address_of(layout.dst) % width != 0) continue;
    if (std::memcmp(value, value + width, bytes - width) != 0) continue;
    uint32_t word = 0;
    std::memcpy(&word, value, width);
    context.fill_async(layout.dst, word, width, layout.count() * bytes / width, stream);
    return true;
  }
  return false;
}

// The layout's items are whole rows.
void queue_planes(Context& context, const Layout& layout, int d, std::byte* dst,
                  const std::byte* src, StreamHandle stream) {
  const size_t width = layout.to.bytes;
  if (d == layout.ndim) return context.copy_async(dst, src, width, stream);
  const Dim& dim = layout.dims[d];
  const bool picked = d < layout.first_free_dim();
  const auto is_pitch = [&](int64_t stride) {
    return stride >= static_cast<int64_t>(width) && stride <= INT32_MAX;
  };
  if (d == layout.ndim - 1 && !picked && is_pitch(dim.dst_stride) && is_pitch(dim.src_stride)) {
    return context.copy_rows_async(
        {dst, static_cast<size_t>(dim.dst_stride), src, static_cast<size_t>(dim.src_stride), width,
         static_cast<size_t>(dim.extent)},
        stream);
  }
  for (int64_t i = 0; i < dim.extent; ++i) {
    queue_planes(context, layout, d + 1,
                 dst + (picked ? layout.dst_indices[i] : i) * dim.dst_stride,
                 src + (picked ? layout.src_indices[i] : i) * dim.src_stride, stream);
  }
}

}  // namespace

void queue_kernels(Context& context, Layout layout, StreamHandle stream) {
  simplify(layout);
  if (layout.to == layout.from) {
    use_widest_words(layout);
    return for_each_launch(layout, [&](const Layout& box) {
      if (launch_tiles(context, box, stream)) return;
      const kernels::Walk walk = walk_of(box);
      const uint32_t blocks = blocks_for(walk.count, kMovesPerBlock);
      context.launch({for_word(Kernel::move_1, box.to.bytes), blocks, &walk}, stream);
    });
  }
  split_pairs(layout);
  for_each_launch(layout, [&](const Layout& box) { launch_conversion(context, box, stream); });
}

void queue_row_check(Context& context, kernels::RowCheck job, const Layout& indices,
                     StreamHandle stream) {
  job.indices = address_of(indices.src);
  job.stride = indices.dims[0].src_stride;
  job.from = parts_of(indices.from, alignment(indices, indices.src, &Dim::src_stride));
  job.is_signed = is_signed_integer(indices.from.dtype);
  job.count = static_cast<uint32_t>(indices.count());
  context.launch({Kernel::check_rows, blocks_for(job.count, kernels::kBlockThreads), &job}, stream);
}

bool is_comparable(const Layout& layout) {
  const kernels::Parts parts =
      parts_of(layout.from, alignment(layout, layout.src, &Dim::src_stride));
  return layout.from.dtype != PK_OPAQUE && !parts.pair && !parts.bytewise;
}

void queue_comparison(Context& context, kernels::Comparison job, const Layout& layout,
                      StreamHandle stream) {
  job.encoding = encoding_of(layout.from);
  for_each_launch(layout, [&](const Layout& box) {
    job.walk = walk_of(box);
    context.launch({Kernel::compare_all, blocks_for(job.walk.count, kMovesPerBlock), &job}, stream);
  });
}

void queue_rows(Context& context, Layout layout, StreamHandle stream) {
  simplify(layout);
  fold_rows(layout);
  queue_planes(context, layout, 0, layout.dst, layout.src, stream);
}

bool queue_fill(Context& context, const Layout& layout, StreamHandle stream) {
  std::byte value[2 * sizeof(uint64_t)]{};
  copy_range(gather_side(layout, value, layout.to), 0, 1);
  if (queue_memset(context, layout, value, stream)) return true;
  if (!context.has_kernels()) return false;
  const size_t bytes = layout.to.bytes;
  for (size_t at = bytes; at < sizeof value; at += bytes) std::memcpy(value + at, value, bytes);
  // Adjacent elements are written together, since `value` now repeats them.
  Layout words = layout;
  words.from = words.to;
  words.src = words.dst;
  for (Dim& dim : std::span(words.dims, words.ndim)) dim.src_stride = dim.dst_stride;
  const size_t aligned_to = alignment(layout, layout.dst, &Dim::dst_stride);
  if (aligned_to >= bytes) use_widest_words(words);
  kernels::Filling job{};
  job.to = aligned_to >= bytes
               ? kernels::Parts{static_cast<uint32_t>(words.to.bytes), false, false, false}
               : parts_of({PK_OPAQUE, bytes, false}, aligned_to);
  std::memcpy(&job.first, value, sizeof job.first);
  std::memcpy(&job.second, value + sizeof job.first, sizeof job.second);
  for_each_launch(words, [&](const Layout& box) {
    job.walk = walk_of(box);
    context.launch({Kernel::fill, blocks_for(job.walk.count, kMovesPerBlock), &job}, stream);
  });
  return true;
}

bool segments_pay(Context& context, size_t copies) {
  // A launch costs as much as two calls of the driver's, and loading the kernels far more.
  constexpr size_t kWorthALaunch = 3;
  constexpr size_t kWorthLoading = 32;
  return copies >= (context.has_loaded_kernels() ? kWorthALaunch : kWorthLoading) &&
         context.has_kernels();
}

void SegmentQueue::add(void* dst, const void* src, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kLongestSegment) {
    if (segments_.count == kernels::kMostSegments) flush();
    const auto part = static_cast<uint32_t>(std::min(kLongestSegment, bytes - done));
    segments_.items[segments_.count++] = {address_of(dst) + done, address_of(src) + done, part};
    segments_.blocks_each =
        std::max(segments_.blocks_each, blocks_for(part, kernels::kSegmentBytesPerBlock));
  }
}

void SegmentQueue::flush() {
  if (segments_.count == 0) return;
  context_.launch({Kernel::move_segments, segments_.count * segments_.blocks_each, &segments_},
                  stream_);
  segments_.count = segments_.blocks_each = 0;
}

}  // namespace pk
