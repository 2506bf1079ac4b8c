#include "copy/paths/strided.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/workers.h"
#include "copy/host/walk.h"
#include "copy/layout/overlap.h"
#include "copy/layout/plan.h"
#include "copy/paths/contiguous.h"
#include "copy/paths/device_copy.h"
#include "copy/paths/link.h"
#include "copy/paths/scratch.h"

namespace pk {
namespace {

constexpr size_t kRelayBytes = 16 * MiB;
// The driver sends this much with its commands, in half the time that a slot takes to cross.
constexpr size_t kDriverIsQuicker = 64 * KiB;

class LayoutCopy {
 public:
  LayoutCopy(const Layout& layout, const End& dst, const End& src, const Order& order,
             Pinned pinned)
      : layout_(layout), dst_(dst), src_(src), order_(order), queued_(pinned == Pinned::queued) {}

  bool run() {
    Situation situation{dst_.space, src_.space, dst_.device == src_.device, queued_, true};
    for (;; situation.kernels = false) {
      switch (const Route route = strided_route(layout_, situation)) {
        case Route::host:
        case Route::staged:
        case Route::relay:
          return through_host(route);
        default:
          if (try_queue(route)) return leave();
      }
    }
  }

 private:
  Direction direction() const { return dst_.on_device() ? Direction::upload : Direction::download; }
  bool waits() const { return !queued_ && (dst_.space == PK_PINNED || src_.space == PK_PINNED); }
  Element narrower() const {
    return layout_.to.bytes < layout_.from.bytes ? layout_.to : layout_.from;
  }

  bool overlaps() const {
    return layout_.indexed() ? overlap(dst_.pointer, dst_.bytes, src_.pointer, src_.bytes)
                             : ends_overlap(layout_);
  }

  // False, with nothing queued, if this route turns out to be closed.
  bool try_queue(Route route) {
    if (waits()) {
      order_.require_no_capture();
      order_.stream()->catch_up_if_interruptible();
    }
    // A fill reads its value now, and the stream's earlier work may be yet to write an array's.
    if (route == Route::fill && !layout_.src_is_scalar && !order_.capturing())
      order_.wait_for_stream();
    Context& context = order_.context();
    const auto reachable = [&](const End& end) {
      return end.on_device() || context.maps(end.pointer);
    };
    bool open = true;
    order_.queue([&] {
      if (route == Route::rows) return queue_rows(context, layout_, order_.handle());
      open = route == Route::fill ? queue_fill(context, layout_, order_.handle())
                                  : context.has_kernels();
      if (!open || route == Route::fill) return;
      if (route == Route::bounce) {
        const std::optional<Wire> wire = plan_bounce(layout_, direction());
        if (wire && queue_bounce(*order_.stream(), *wire)) return;
      }
      open = reachable(dst_) && reachable(src_);
      if (open) queue_by_kernel();
    });
    return open;
  }

  bool leave() const {
    if (!waits()) return order_.leave_queued(dst_, src_);
    order_.queue([&] { order_.wait_for_stream(); });
    return false;
  }

  // Gives the stream's device a copy of one end's indices.
  void send_indices(RowIndices& indices, Stream& stream) {
    if (!indices) return;
    const size_t bytes = static_cast<size_t>(layout_.dims[0].extent) * sizeof(int64_t);
    std::optional<Scratch> pinned;
    try {
      pinned.emplace(PK_PINNED, bytes, stream);
      std::memcpy(pinned->data(), indices.rows, bytes);
    } catch (const Error& error) {
      if (!is_refusal(error.code())) throw;
      stream.require_no_capture("copy rows by index on a machine that pins no memory");
    }
    const Scratch& sent = (sent_[0] ? sent_[1] : sent_[0]).emplace(PK_DEVICE, bytes, stream);
    const void* rows = pinned ? static_cast<const void*>(pinned->data()) : indices.rows;
    stream.context().copy_async(sent.data(), rows, bytes, stream.handle());
    if (!pinned) stream.context().synchronize_stream(stream.handle());
    indices.on_device = address_of(sent.data());
  }

  // For kernels in private streams, which follow nothing.
  void send_indices_now(RowIndices& indices, const End& end) {
    if (!indices || !end.on_device()) return;
    const bool own = order_.context().device() == end.device;
    const StreamRef stream = own ? order_.shared_stream() : find_stream(nullptr, end.device);
    order_.queue([&] {
      send_indices(indices, *stream);
      stream->context().synchronize_stream(stream->handle());
    });
  }

  void queue_by_kernel() {
    send_indices(layout_.dst_indices, *order_.stream());
    send_indices(layout_.src_indices, *order_.stream());
    Context& context = order_.context();
    if (!overlaps()) return queue_kernels(context, layout_, order_.handle());
    const Scratch packed(PK_DEVICE, layout_.count() * narrower().bytes, *order_.stream());
    queue_kernels(context, gather_side(layout_, packed.data(), narrower()), order_.handle());
    queue_kernels(context, scatter_side(layout_, packed.data(), narrower()), order_.handle());
  }

  // Returns whether work is left in the stream.
  bool through_host(Route route) {
    const bool large = layout_.count() * narrower().bytes >= kAlwaysThreaded;
    if (large) rouse_workers();
    // Indices on the device are this call's, and must not go before the kernels that read them.
    if (large && route == Route::staged && dst_.on_device() && !layout_.dst_indices) {
      return upload_layout(order_, std::array{&dst_, &src_}, layout_);
    }
    if (route == Route::staged && dst_.on_device() && dst_.bytes <= kDriverIsQuicker &&
        dst_is_dense(layout_)) {
      return upload_by_driver();
    }
    complete_through_host(route);
    return false;
  }

  bool upload_by_driver() const {
    const auto packed = std::make_unique_for_overwrite<std::byte[]>(dst_.bytes);
    order_.wait_for_stream();
    copy_on_host(gather_side(layout_, packed.get(), layout_.to));
    return copy_bytes(dst_, End(Span{packed.get(), dst_.bytes}), dst_.bytes, order_,
                      Pinned::complete);
  }

  void complete_through_host(Route route) {
    order_.wait_for_stream();
    send_indices_now(layout_.dst_indices, dst_);
    send_indices_now(layout_.src_indices, src_);
    if (route == Route::staged) return stage_layout(order_.context(), layout_, direction());
    const bool at_once = overlaps();
    if (route == Route::host && !at_once) return copy_on_host(layout_);
    const size_t count = layout_.count();
    const size_t step = at_once ? count : std::min(count, divide_up(kRelayBytes, narrower().bytes));
    const auto packed = std::make_unique_for_overwrite<std::byte[]>(step * narrower().bytes);
    for (size_t first = 0; first < count; first += step) {
      for_each_box(layout_, first, std::min(step, count - first), [&](Layout& box) {
        simplify(box);
        relay(gather_side(box, packed.get(), narrower()), src_, Direction::download);
        relay(scatter_side(box, packed.get(), narrower()), dst_, Direction::upload);
      });
    }
  }

  static void relay(Layout side, const End& end, Direction direction) {
    simplify(side);
    end.on_device() ? stage_layout(find_context(end.device), side, direction) : copy_on_host(side);
  }

  Layout layout_;
  const End& dst_;
  const End& src_;
  const Order& order_;
  bool queued_;
  std::array<std::optional<Scratch>, 2> sent_;  // indices
};

bool changes_nothing(const Layout& layout) {
  return layout.dst == layout.src && layout.to == layout.from && !layout.indexed() &&
         std::all_of(layout.dims, layout.dims + layout.ndim,
                     [](const Dim& dim) { return dim.dst_stride == dim.src_stride; });
}

}  // namespace

bool copy_layout(const Layout& layout, const End& dst, const End& src, const Order& order,
                 Pinned pinned) {
  // The driver makes the host wait for a copy between pinned ends, but not for a kernel.
  const bool by_kernel =
      pinned == Pinned::queued && dst.space == PK_PINNED && src.space == PK_PINNED;
  if (is_plain(layout) && !by_kernel) return copy_bytes(dst, src, dst.bytes, order, pinned);
  dst.require_no_overrun("destination");
  src.require_no_overrun("source");
  if (changes_nothing(layout)) {
    if (dst.on_device() || by_kernel) return order.leave_queued(dst, src);
    order.wait_for_stream();
    return false;
  }
  return LayoutCopy(layout, dst, src, order, pinned).run();
}

}  // namespace pk
