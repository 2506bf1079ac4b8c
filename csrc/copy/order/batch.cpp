#include "copy/order/batch.h"

#include <algorithm>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "copy/layout/overlap.h"
#include "copy/layout/plan.h"
#include "copy/layout/view.h"

namespace pk {
namespace {

// Enough to tell 16,000 columns of one matrix apart, in a few seconds.
constexpr int64_t kOverlapBudget = int64_t{1} << 27;

const pk_view& view_at(const pk_view* views, size_t index) {
  return *reinterpret_cast<const pk_view*>(address_of(views) + index * views->struct_size);
}

// Sweeps over the ends of a batch by address, and compares those whose spans overlap.
class OverlapCheck {
 public:
  explicit OverlapCheck(const Batch& batch) : batch_(batch) {}

  void run() {
    for (const Entry& entry : sorted_entries()) {
      Open next{entry, {}};
      compare(next, destinations_);
      if (entry.writes) compare(next, sources_);
      (entry.writes ? destinations_ : sources_).push_back(std::move(next));
    }
  }

 private:
  struct Entry {
    uintptr_t begin;
    const Batch::Pair* pair;
    bool writes;

    uintptr_t end() const { return begin + (writes ? pair->dst : pair->src).bytes; }
  };
  struct Open {
    Entry entry;
    std::optional<Region> region;
  };

  std::vector<Entry> sorted_entries() const {
    std::vector<Entry> entries;
    entries.reserve(batch_.pairs().size());
    bool written[2] = {false, false};  // the host, and devices
    for (const Batch::Pair& pair : batch_.pairs()) {
      entries.push_back({address_of(pair.dst.pointer), &pair, true});
      written[pair.dst.on_device()] = true;
    }
    for (const Batch::Pair& pair : batch_.pairs()) {
      if (written[pair.src.on_device()])
        entries.push_back({address_of(pair.src.pointer), &pair, false});
    }
    if (!std::ranges::is_sorted(entries, {}, &Entry::begin))
      std::ranges::sort(entries, {}, &Entry::begin);
    return entries;
  }

  const Region& region(Open& open) const {
    if (open.region) return *open.region;
    const Layout layout = batch_.layout(*open.entry.pair);
    return open.region.emplace(open.entry.writes ? Region::dst_of(layout) : Region::src_of(layout));
  }

  void compare(Open& next, std::vector<Open>& earlier) {
    std::erase_if(earlier, [&](const Open& open) { return open.entry.end() <= next.entry.begin; });
    for (Open& open : earlier) {
      if (!region(open).meets(region(next), budget_)) continue;
      const auto role = [](const Open& end) { return end.entry.writes ? "destination" : "source"; };
      fail(PK_ERROR_INVALID_VALUE, "In this batch, %s %zu and %s %zu %s.", role(open),
           open.entry.pair->position, role(next), next.entry.pair->position,
           budget_ < 0 ? "may overlap: there are too many interleaved arrays to tell" : "overlap");
    }
  }

  const Batch& batch_;
  std::vector<Open> destinations_;
  std::vector<Open> sources_;
  int64_t budget_ = kOverlapBudget;
};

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

void Batch::add(const pk_view& dst, const pk_view& src, size_t position) {
  Layout layout = make_layout(dst, src);
  if (layout.count() == 0) return;
  const bool plain = is_plain(layout);
  pairs_.push_back({find_end(layout.dst_span(), dst.data, "destination"),
                    find_end(layout.src_span(), src.data, "source"), position,
                    plain ? kPlain : shapes_.size()});
  bytes_ = std::min(kMaxBytes, bytes_ + layout.count() * layout.to.bytes);
  if (plain) return;
  shapes_.push_back({layout.dst, layout.src, layout.to, layout.from, dims_.size(), layout.ndim});
  dims_.insert(dims_.end(), layout.dims, layout.dims + layout.ndim);
}

// Asking the driver about an address takes as long as sending 4 KiB. It sets device addresses aside
// in whole granules of 2 MiB, so the neighbours of pageable memory are host memory too.
End Batch::find_end(Span span, const void* anchor, const char* role) {
  Hold block = find_block(span.begin, span.bytes, anchor, role);
  const uintptr_t granule = address_of(span.begin) / kHugePage;
  if (!block && granule == host_granule_ && span.bytes < kSmallCopy) return End(span);
  End end(span.begin, span.bytes, std::move(block));
  end.require_no_overrun(role);
  if (!end.block && end.space == PK_PAGEABLE) host_granule_ = granule;
  return end;
}

void Batch::require_no_overlap() const { OverlapCheck(*this).run(); }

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
