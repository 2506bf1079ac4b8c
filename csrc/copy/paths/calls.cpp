#include "copy/paths/calls.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "copy/host/walk.h"
#include "copy/layout/view.h"
#include "copy/order/foreign_work.h"
#include "copy/paths/many.h"
#include "copy/paths/strided.h"

namespace pk {
namespace {

End find_end(Span span, const pk_view& view, const char* role) {
  return {span.begin, span.bytes, find_block(span.begin, span.bytes, view.data, role)};
}

void hand_over(bool queued, Ends ends, const Order& order, Transfer* left) {
  if (!queued || left == nullptr) return;
  order.queue([&] {
    left->fence = Fence(order.context(), order.handle());
    note_foreign_work(ends, order.shared_stream(), left->fence);
  });
}

void copy_between(const Layout& layout, const End& dst, const End& src, const Order& order,
                  Transfer* left) {
  await_background(dst.span(), src.span());
  const std::array ends{&dst, &src};
  order.follow(ends);
  once_if(dst.overlaps(src) || order.capturing(), [&] {
    hand_over(copy_layout(layout, dst, src, order, Pinned::complete), ends, order, left);
  });
}

// The work that a background copy starts after: on the leader's stream, and on other devices'.
std::vector<Fence> earlier_work(const Batch& batch, const Order& order, pk_stream stream) {
  std::vector<Fence> fences;
  if (order.stream() == nullptr) return fences;
  fences.emplace_back(order.context(), order.handle());
  for (const Batch::Pair& pair : batch.pairs()) {
    if (pair.stays_on(order.context().device())) continue;
    const Order other(stream, pair.dst, pair.src);
    fences.emplace_back(other.context(), other.handle());
  }
  return fences;
}

// Returns where they were.
Span read_indices(const pk_view& rows, int64_t* indices, pk_stream stream) {
  const pk_view view{sizeof(pk_view), indices, rows.shape, nullptr, 1, PK_INT64, 0, 0};
  const Layout layout = make_layout(view, rows);
  const End src = find_end(layout.src_span(), rows, "array of rows");
  if (src.space != PK_PAGEABLE) {
    const End dst(layout.dst_span());
    copy_between(layout, dst, src, Order(stream, dst, src), nullptr);
    return src.span();
  }
  await_background({}, src.span());
  copy_range(layout, 0, layout.count());
  return src.span();
}

// Also makes them count from the start.
void check_indices(std::span<int64_t> indices, int64_t limit, bool is_signed) {
  const int64_t lowest = is_signed ? -limit : 0;
  for (int64_t& index : indices) {
    if (index < lowest || index >= limit) [[unlikely]] {
      const std::string text =
          is_signed ? std::to_string(index) : std::to_string(static_cast<uint64_t>(index));
      fail(PK_ERROR_INVALID_VALUE,
           "Index %s, at position %td, is out of bounds for a source of %lld rows.", text.c_str(),
           &index - indices.data(), static_cast<long long>(limit));
    }
    if (index < 0) index += limit;
  }
}

}  // namespace

void copy_view(const pk_view& dst, const pk_view& src, pk_stream stream, Transfer* left) {
  Layout layout = make_layout(dst, src);
  if (layout.count() == 0) return;
  const End target = find_end(layout.dst_span(), dst, "destination");
  const End source = find_end(layout.src_span(), src, "source");
  const Order order(stream, target, source);
  // A scalar sent to a single element is a fill too, and as such it can be captured.
  if (src.ndim == 0 && order.capturing()) layout.dims[0].src_stride = 0;
  copy_between(layout, target, source, order, left);
}

void copy_pairs(Batch batch, pk_stream stream, Timing timing, Transfer* left) {
  if (batch.pairs().empty()) return;
  const Order order(stream, batch.leader().dst, batch.leader().src);
  const bool async = timing == Timing::async && stream != PK_STREAM_ANY;
  const bool in_background =
      async && std::ranges::any_of(batch.pairs(), &Batch::Pair::has_pageable_end);
  in_background ? order.require_no_capture() : await_background(batch);
  const std::vector<const End*> ends = batch.ends();
  order.follow(ends);
  if (!in_background) {
    const Pinned pinned = async ? Pinned::queued : Pinned::complete;
    return once_if(batch.copies_in_place() || order.capturing(),
                   [&] { hand_over(copy_batch(batch, order, stream, pinned), ends, order, left); });
  }
  std::vector<Fence> after = earlier_work(batch, order, stream);
  BackgroundRef copy =
      start_in_background(copy_batch_now, std::move(batch), std::move(after), order.named_stream());
  if (left != nullptr) left->background = std::move(copy);
}

void gather_rows(const pk_view& dst, const pk_view& src, const pk_view& rows, pk_stream stream,
                 Transfer* left) {
  const int64_t count = count_indices(rows);
  Gather gather = make_gather(dst, src, count);
  if (count == 0) return;
  if (static_cast<size_t>(count) > kMaxBytes) throw std::bad_alloc();
  const auto indices = std::make_unique_for_overwrite<int64_t[]>(count);
  const Span read = read_indices(rows, indices.get(), stream);
  check_indices({indices.get(), static_cast<size_t>(count)}, gather.source_rows,
                rows.dtype != PK_UINT64);
  Layout& layout = gather.layout;
  if (layout.count() == 0) return;
  layout.indices = {indices.get(), indices.get() + count, 0};
  simplify(layout);
  const End target = find_end(layout.dst_span(), dst, "destination");
  const End source = find_end(gather.source, src, "source");
  once_if(overlap(read.begin, read.bytes, target.pointer, target.bytes),
          [&] { copy_between(layout, target, source, Order(stream, target, source), left); });
}

}  // namespace pk
