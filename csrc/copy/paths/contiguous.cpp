#include "copy/paths/contiguous.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/workers.h"
#include "copy/host/host_copy.h"
#include "copy/host/prefault.h"
#include "copy/layout/route.h"
#include "copy/order/background.h"
#include "copy/paths/scratch.h"
#include "copy/paths/upload.h"
#include "copy/staging/staging.h"

namespace pk {
namespace {

constexpr size_t kBounceBytes = 32 * MiB;

class PlainPayload final : public Payload {
 public:
  PlainPayload(Context& context, const End& dst, const End& src)
      : context_(context),
        dst_(dst.pointer),
        src_(src.pointer),
        upload_(dst.on_device()),
        piece_(upload_ ? piece_for_plain_upload(src.bytes) : kPieceBytes),
        prefault_(upload_ ? src.span() : dst.span(), upload_ ? Access::read : Access::write) {}

  bool is_plain() const override { return true; }
  size_t piece_bytes() const override { return piece_; }
  bool lacks_pages() const override { return prefault_.has_work(); }

  // Clearing new pages takes longer than the copy itself, and need not follow the stream's work.
  void get_pages_behind(const Order& order, size_t threads) {
    if (!lacks_pages()) return;
    const Fence earlier(context_, order.handle());
    prefault_.work_while([&] { return !passes_at_once(earlier); }, threads);
  }

  void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept override {
    prefault_.before_touching(offset, bytes);
    upload_ ? store_bytes(slot, src_ + offset, bytes, store)
            : store_bytes(dst_ + offset, slot, bytes, Store::streaming);
  }
  bool can_compare() const override { return true; }
  bool matches(const std::byte* slot, size_t offset, size_t bytes) noexcept override {
    return std::memcmp(slot, src_ + offset, bytes) == 0;
  }
  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    upload_ ? context_.copy_async(dst_ + offset, slot.host, bytes, slot.stream)
            : context_.copy_async(slot.host, src_ + offset, bytes, slot.stream);
  }

 private:
  Context& context_;
  std::byte* dst_;
  const std::byte* src_;
  bool upload_;
  size_t piece_;
  Prefault prefault_;
};

// Returns whether work is left in the stream.
bool copy_staged(const End& dst, const End& src, size_t bytes, const Order& order, size_t threads) {
  order.require_no_capture();
  if (threads > 1) rouse_workers();
  PlainPayload payload(order.context(), dst, src);
  if (dst.on_device())
    return upload_in_order(order, std::array{&dst, &src}, payload, bytes, threads);
  payload.get_pages_behind(order, threads);
  order.wait_for_stream();
  stage(order.context(), Direction::download, payload, bytes,
        payload.lacks_pages() ? threads : threads_for_download(bytes, threads));
  return false;
}

// Returns whether work is left in the stream.
bool copy_by_driver(const End& dst, const End& src, size_t bytes, const Order& order) {
  order.require_no_capture();
  const bool pageable_upload = dst.on_device() && src.space == PK_PAGEABLE;
  if (order.stream()->legacy()) {
    order.stream()->catch_up_if_interruptible();
    order.context().copy(dst.pointer, src.pointer, bytes);
    return pageable_upload;
  }
  // The driver would read the source at once, though a queued host function may be yet to write it.
  pageable_upload ? order.wait_for_stream() : order.stream()->catch_up_if_interruptible();
  order.context().copy_async(dst.pointer, src.pointer, bytes, order.handle());
  order.queue([&] { order.context().synchronize_stream(order.handle()); });
  return false;
}

void queue_overlapping(std::byte* dst, const std::byte* src, size_t bytes, const Order& order) {
  const size_t step = std::min(bytes, kBounceBytes);
  const Scratch bounce(PK_DEVICE, step, *order.stream());
  for (size_t done = 0; done < bytes; done += step) {
    const size_t part = std::min(step, bytes - done);
    const size_t at = dst < src ? done : bytes - done - part;
    order.context().copy_async(bounce.data(), src + at, part, order.handle());
    order.context().copy_async(dst + at, bounce.data(), part, order.handle());
  }
}

// Asking the driver what two pointers are costs a tenth of a small copy, and its own copy asks
// again. So this chooses a route from our blocks alone, and returns false unless one synchronous
// call of the driver's, in the caller's context, carries that out.
bool try_small_copy(void* dst, const Hold& to, const void* src, const Hold& from, size_t bytes) {
  constexpr size_t kSmall = 2 * MiB;
  const auto space = [](const Hold& block) {
    return block ? std::optional(block.space()) : std::nullopt;
  };
  if (bytes >= kSmall || space(to) == PK_PAGEABLE || space(from) == PK_PAGEABLE) return false;
  // Between two host ends the driver's copy takes ten times as long as memcpy.
  if (space(to) != PK_DEVICE && space(from) != PK_DEVICE) return false;
  Backend* machine = running_backend();
  if (machine == nullptr || machine->host_only() || overlap(dst, bytes, src, bytes)) return false;
  Context* context = machine->active_context();
  if (!context || (to && to.context() != context) || (from && from.context() != context))
    return false;
  // The driver may not reach a pool's block from another device.
  const bool two_devices = !to != !from && machine->device_count() > 1;
  const Route route =
      contiguous_route({space(to), space(from), two_devices}, [&] { return threads_for(bytes); });
  if (route != Route::driver && route != Route::device) return false;
  if (space(to) != PK_PINNED && space(from) != PK_PINNED) {  // it may outlast the call
    const StreamRef legacy = legacy_stream(*context).shared_from_this();
    if (to) to.record(legacy);
    if (from) from.record(legacy);
  }
  return context->try_copy(dst, src, bytes);
}

}  // namespace

void copy_memory(void* to, const void* from, size_t bytes, pk_stream stream, Pinned pinned,
                 Waits waits) {
  if (bytes == 0) return;
  Hold dst_block = find_block(to, bytes, to, "destination");
  Hold src_block = find_block(from, bytes, from, "source");
  await_background({static_cast<std::byte*>(to), bytes}, {pointer_to(address_of(from)), bytes});
  if (stream == nullptr && pinned == Pinned::complete && !waits.for_all &&
      !waits.not_for_earlier_work && !interruptible() &&
      try_small_copy(to, dst_block, from, src_block, bytes)) {
    return;
  }
  const End dst(to, bytes, std::move(dst_block));
  const End src(from, bytes, std::move(src_block));
  const Order order(stream, dst, src, waits);
  once_if(dst.overlaps(src) || order.capturing(),
          [&] { copy_bytes(dst, src, bytes, order, pinned); });
}

bool copy_bytes(const End& dst, const End& src, size_t bytes, const Order& order, Pinned pinned) {
  size_t threads = 1;
  // Only the driver can tell whether such a range is valid, and it checks before it writes.
  const bool doubtful = dst.overruns() || src.overruns();
  const bool plain = !dst.managed && !src.managed;
  const Route route =
      contiguous_route({dst.space, src.space, plain && dst.device != src.device,
                        pinned == Pinned::queued, plain && !doubtful && slots_are_pinned()},
                       [&] { return threads = threads_for(bytes); });
  if (route != Route::staged) order.require_ready();

  if (route == Route::host) {
    order.wait_for_stream();
    host_copy(dst.pointer, src.pointer, bytes);
    return false;
  }
  if (route == Route::device || route == Route::peer || route == Route::dma) {
    if (route == Route::peer) {
      if (order.capturing()) order.stream()->require_no_capture("copy between devices");
      order.context().copy_peer_async(dst.pointer, find_context(dst.device), src.pointer,
                                      find_context(src.device), bytes, order.handle());
    } else if (!overlap(dst.pointer, bytes, src.pointer, bytes)) {
      order.context().copy_async(dst.pointer, src.pointer, bytes, order.handle());
    } else if (dst.pointer != src.pointer) {
      order.queue([&] { queue_overlapping(dst.pointer, src.pointer, bytes, order); });
    }
    return order.leave_queued(dst, src);
  }
  if (route == Route::driver) {
    try {
      return copy_by_driver(dst, src, bytes, order) && order.leave_queued(dst, src);
    } catch (const Error& error) {
      // The driver refuses a host range that is only partly pinned.
      if (error.code() != PK_ERROR_INVALID_VALUE || doubtful) throw;
    }
  }
  return copy_staged(dst, src, bytes, order, threads);
}

}  // namespace pk
