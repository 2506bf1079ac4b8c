#include "copy/paths/calls.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "base/error.h"
#include "copy/host/walk.h"
#include "copy/layout/view.h"
#include "copy/order/foreign_work.h"
#include "copy/paths/device_rows.h"
#include "copy/paths/many.h"
#include "copy/paths/scratch.h"
#include "copy/paths/strided.h"

namespace pk {
namespace {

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

// The indices of an array of `limit` rows. They are to be read into `table`.
GivenRows find_rows(const pk_view& rows, int64_t limit, IndexTable& table) {
  table = IndexTable(static_cast<size_t>(rows.shape[0]));
  const pk_view view{
      sizeof(pk_view), table.values().data(), rows.shape, nullptr, 1, PK_INT64, 0, 0};
  const Layout layout = make_layout(view, rows);
  return {layout, find_end(layout.src_span(), rows.data, "array of rows"), limit};
}

// Reads them, and throws for one that is outside `role`.
void read_rows(const GivenRows& rows, IndexTable& table, const char* role, pk_stream stream) {
  if (rows.end.space == PK_PAGEABLE) {
    await_background({}, rows.end.span());
    copy_range(rows.layout, 0, rows.layout.count());
  } else {
    const End dst(rows.layout.dst_span());
    copy_between(rows.layout, dst, rows.end, Order(stream, dst, rows.end), nullptr);
  }
  table.check(rows.limit, rows.layout.from.dtype != PK_UINT64, role);
}

// An end's indices on the stream's device, where they are sent first if they are on the host.
class RowsOnDevice {
 public:
  RowsOnDevice(const GivenRows* given, const Order& order) : rows_(given) {
    if (given == nullptr || given->end.on_device()) return;
    const Layout& layout = given->layout;
    const size_t bytes = layout.count() * layout.from.bytes;
    std::byte* memory = memory_.emplace(PK_DEVICE, bytes, *order.stream()).data();
    rows_ = &sent_.emplace(scatter_side(layout, memory, layout.from),
                           End(memory, bytes, Hold(memory)), given->limit);
    copy_layout(gather_side(layout, memory, layout.from), rows_->end, given->end, order,
                Pinned::complete);
  }

  const GivenRows* get() const { return rows_; }

 private:
  const GivenRows* rows_;
  std::optional<Scratch> memory_;
  std::optional<GivenRows> sent_;
};

// False, with nothing written, unless both arrays are on one device and the indices pass the check
// there.
bool copy_rows_on_device(const RowPairing& pairing, const GivenRows* to, const GivenRows* from,
                         pk_stream stream, Timing timing, Transfer* left) {
  // On an H100's host, checking this many takes longer than sending them and awaiting a verdict.
  constexpr int64_t kManyRows = 8192;
  const bool may_send = timing == Timing::safe && pairing.layout.dims[0].extent >= kManyRows;
  const auto is_fit = [&](const GivenRows* rows) {
    return rows == nullptr || (rows->limit != 0 && (may_send || rows->end.on_device()));
  };
  if (!is_fit(to) || !is_fit(from) || pairing.layout.count() == 0 || pairing.dst_overlaps_itself)
    return false;
  const End dst = find_end(pairing.dst, pairing.layout.dst, "destination");
  const End src = find_end(pairing.src, pairing.layout.src, "source");
  const std::array all{&dst, &src, &(to != nullptr ? to : from)->end,
                       &(from != nullptr ? from : to)->end};
  const auto is_reached = [&](const End* end) {
    return (!end->on_device() || end->device == dst.device) && !end->overruns();
  };
  if (!dst.on_device() || !src.on_device() || dst.overlaps(src) ||
      !std::ranges::all_of(all, is_reached))
    return false;
  const Order order(stream, dst, src);
  if (order.capturing()) return false;
  for (const End* end : all) await_background(end == &dst ? dst.span() : Span{}, end->span());
  order.follow(all);
  const RowsOnDevice dst_rows(to, order);
  const RowsOnDevice src_rows(from, order);
  if (!queue_checked_rows(pairing.layout, dst_rows.get(), src_rows.get(), order)) return false;
  const std::array ends{&dst, &src};
  hand_over(order.leave_queued(ends), ends, order, left);
  return true;
}

int64_t count_rows(const pk_view* dst_rows, const pk_view* src_rows) {
  const int64_t count = count_indices(dst_rows != nullptr ? *dst_rows : *src_rows, "array of rows");
  if (dst_rows == nullptr || src_rows == nullptr) return count;
  const int64_t sources = count_indices(*src_rows, "array of source rows");
  if (sources != count) {
    fail(PK_ERROR_INVALID_VALUE, "There are %lld rows but %lld source rows.",
         static_cast<long long>(count), static_cast<long long>(sources));
  }
  return count;
}

}  // namespace

void copy_view(const pk_view& dst, const pk_view& src, pk_stream stream, Transfer* left) {
  Layout layout = make_layout(dst, src);
  if (layout.count() == 0) return;
  const End target = find_end(layout.dst_span(), dst.data, "destination");
  const End source = find_end(layout.src_span(), src.data, "source");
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

void copy_rows(const pk_view& dst, const pk_view* dst_rows, const pk_view& src,
               const pk_view* src_rows, pk_stream stream, Timing timing, Transfer* left) {
  const int64_t count = count_rows(dst_rows, src_rows);
  const Indexed indexed =
      dst_rows == nullptr ? Indexed::src : (src_rows == nullptr ? Indexed::dst : Indexed::both);
  const RowPairing pairing = pair_rows(dst, src, count, indexed);
  if (count == 0) return;
  IndexTable to;
  IndexTable from;
  std::optional<GivenRows> given_to;
  std::optional<GivenRows> given_from;
  if (dst_rows != nullptr) given_to = find_rows(*dst_rows, dst.shape[0], to);
  if (src_rows != nullptr) given_from = find_rows(*src_rows, src.shape[0], from);
  const auto is_overwritten = [&](const std::optional<GivenRows>& rows) {
    return rows && rows->end.overlaps(End(pairing.dst));
  };
  const bool overwrites_indices = is_overwritten(given_to) || is_overwritten(given_from);
  if (!overwrites_indices &&
      copy_rows_on_device(pairing, given_to ? &*given_to : nullptr,
                          given_from ? &*given_from : nullptr, stream, timing, left)) {
    return;
  }
  if (given_to) read_rows(*given_to, to, "destination", stream);
  if (given_from) read_rows(*given_from, from, "source", stream);
  if (pairing.layout.count() == 0) return;
  if (given_to) to.keep_last(dst.shape[0], from);
  once_if(overwrites_indices, [&] {
    copy_pairs(Batch(pairing, std::move(to), std::move(from)), stream, timing, left);
  });
}

}  // namespace pk
