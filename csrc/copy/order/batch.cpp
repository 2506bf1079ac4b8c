#include "copy/order/batch.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "copy/layout/disjoint.h"
#include "copy/layout/plan.h"
#include "copy/layout/view.h"

namespace pk {
namespace {

const pk_view& view_at(const pk_view* views, size_t index) {
  return *reinterpret_cast<const pk_view*>(address_of(views) + index * views->struct_size);
}

}  // namespace

Batch::Batch(const pk_view* dsts, const pk_view* srcs, size_t count) {
  if (count > PK_MAX_BATCH) {
    fail(PK_ERROR_INVALID_VALUE, "A batch may have up to %d pairs, not %zu.", PK_MAX_BATCH, count);
  }
  pairs_.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    try {
      add(view_at(dsts, i), view_at(srcs, i), i);
    } catch (const Error& error) {
      if (count == 1) throw;
      fail(error.code(), "Pair %zu of the batch: %s", i, error.what());
    }
  }
}

Batch::Batch(RowPairing pairing, IndexTable dst_rows, IndexTable src_rows)
    : dst_rows_(std::move(dst_rows)),
      src_rows_(std::move(src_rows)),
      rows_overlap_(pairing.dst_overlaps_itself) {
  Layout& layout = pairing.layout;
  End dst = find_end(pairing.dst, layout.dst, "destination");
  End src = find_end(pairing.src, layout.src, "source");
  layout.dst_indices = dst_rows_.indices();
  layout.src_indices = src_rows_.indices();
  if (layout.dst_indices) layout.dims[0].extent = std::ssize(dst_rows_.values());
  simplify(layout);
  add(layout, std::move(dst), std::move(src), 0);
}

void Batch::add(const pk_view& dst, const pk_view& src, size_t position) {
  const Layout layout = make_layout(dst, src);
  if (layout.count() == 0) return;
  End target = find_end(layout.dst_span(), dst.data, "destination");
  add(layout, std::move(target), find_end(layout.src_span(), src.data, "source"), position);
}

void Batch::add(const Layout& layout, End dst, End src, size_t position) {
  const bool plain = is_plain(layout);
  pairs_.push_back({std::move(dst), std::move(src), position, plain ? kPlain : shapes_.size()});
  bytes_ = std::min(kMaxBytes, bytes_ + layout.count() * layout.to.bytes);
  if (plain) return;
  shapes_.push_back({layout.dst, layout.src, layout.to, layout.from, dims_.size(), layout.ndim});
  dims_.insert(dims_.end(), layout.dims, layout.dims + layout.ndim);
}

// Asking the driver about an address takes as long as sending 4 KiB. It sets device addresses aside
// in whole granules of 2 MiB, so the neighbours of pageable memory are host memory too. One that is
// in fact pinned is copied as pageable, which Order::follow allows for.
End Batch::find_end(Span span, const void* anchor, const char* role) {
  Hold block = find_block(span.begin, span.bytes, anchor, role);
  const uintptr_t granule = address_of(span.begin) / kHugePage;
  if (!block && granule == host_granule_ && span.bytes < kSmallCopy) return End(span);
  const uintptr_t begin = address_of(span.begin);
  if (!block && begin >= known_begin_ && begin + span.bytes <= known_end_)
    return {span, known_device_};
  End end(span.begin, span.bytes, std::move(block));
  end.require_no_overrun(role);
  if (end.allocation_end != 0 && !end.managed) {
    known_begin_ = begin;
    known_end_ = end.allocation_end;
    known_device_ = end.device;
  }
  if (!end.block && end.space == PK_PAGEABLE) host_granule_ = granule;
  return end;
}

void Batch::require_no_overlap() const {
  std::vector<Operand> operands;
  std::vector<const Pair*> sources;  // in the kinds of memory that are written
  operands.reserve(pairs_.size());
  bool written[2] = {false, false};  // the host, and devices
  for (const Pair& pair : pairs_) {
    operands.push_back({pair.dst.span(), true});
    written[pair.dst.on_device()] = true;
  }
  for (const Pair& pair : pairs_) {
    if (!written[pair.src.on_device()]) continue;
    operands.push_back({pair.src.span(), false});
    sources.push_back(&pair);
  }
  const auto pair_of = [&](size_t i) -> const Pair& {
    return operands[i].written ? pairs_[i] : *sources[i - pairs_.size()];
  };
  const std::optional<Clash> clash = find_clash(operands, [&](size_t i) {
    return (operands[i].written ? Region::dst_of : Region::src_of)(layout(pair_of(i)));
  });
  if (!clash) return;
  const auto role = [&](size_t i) { return operands[i].written ? "destination" : "source"; };
  fail(PK_ERROR_INVALID_VALUE, "In this batch, %s %zu and %s %zu %s.", role(clash->first),
       pair_of(clash->first).position, role(clash->second), pair_of(clash->second).position,
       clash->certain ? "overlap" : "may overlap: there are too many interleaved arrays to tell");
}

bool Batch::copies_in_place() const {
  return std::ranges::any_of(pairs_, [](const Pair& pair) { return pair.dst.overlaps(pair.src); });
}

Layout Batch::layout(const Pair& pair) const {
  if (pair.plain()) {
    constexpr Element kByte{PK_OPAQUE, 1, false};
    Layout layout(pair.dst.pointer, pair.src.pointer, kByte, kByte);
    layout.append({static_cast<int64_t>(pair.dst.bytes), 1, 1});
    return layout;
  }
  const Shape& shape = shapes_[pair.shape];
  Layout layout(shape.dst, shape.src, shape.to, shape.from);
  for (const Dim& dim : std::span(dims_).subspan(shape.first_dim, shape.ndim)) layout.append(dim);
  layout.dst_indices = dst_rows_.indices();
  layout.dst_indices.overlapping = rows_overlap_;
  layout.src_indices = src_rows_.indices();
  return layout;
}

std::vector<const End*> Batch::ends() const {
  std::vector<const End*> ends;
  ends.reserve(2 * pairs_.size());
  for (const Pair& pair : pairs_) {
    ends.push_back(&pair.dst);
    ends.push_back(&pair.src);
  }
  return ends;
}

const Batch::Pair& Batch::leader() const {
  const auto found =
      std::ranges::find_if(pairs_, [](const Pair& pair) { return !pair.stays_on(-1); });
  return found != pairs_.end() ? *found : pairs_.front();
}

}  // namespace pk
