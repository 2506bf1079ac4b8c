#include "copy/order/order.h"

#include <algorithm>

#include "base/error.h"
#include "base/wait.h"
#include "copy/order/foreign_work.h"

namespace pk {

bool passes_at_once(const Fence& earlier) {
  constexpr std::chrono::microseconds kIdleWithin{50};
  return spin_until([&] { return earlier.done(); }, kIdleWithin);
}

// The streams besides its own that a copy is ordered in: the caller's, if the copy runs elsewhere;
// and, as for cudaMemcpy, the legacy stream of the current device and of each end's.
template <class Visit>
void Order::for_other_streams(Visit visit) const {
  if (callers_) return visit(*callers_);
  if (!stream_->legacy() || backend().device_count() == 1) return;
  const int current = backend().current_device();
  for (const int device : {current, src_device_ != current ? src_device_ : -1}) {
    if (device >= 0 && device != context().device() && backend().in_use(device)) {
      visit(*find_stream(nullptr, device));
    }
  }
}

Order::Order(pk_stream handle, const End& dst, const End& src, Waits waits)
    : src_device_(src.device),
      complete_(waits.for_all || handle == PK_STREAM_ANY),
      finishes_uploads_(waits.for_uploads),
      refuses_if_busy_(waits.not_for_earlier_work) {
  const int device = dst.on_device() ? dst.device : src.device;
  if (device < 0) {
    Backend* machine = running_backend();
    if (machine == nullptr) return;
    const bool by_default = handle == PK_STREAM_ANY || is_default_stream(handle);
    if (by_default && (machine->host_only() || !machine->in_use(machine->current_device()))) return;
  }
  stream_ = find_stream_or_legacy(handle, device);
  if (const int own = context().device(); device >= 0 && own != dst.device && own != src.device) {
    callers_ = std::exchange(stream_, find_stream(nullptr, device));  // it cannot reach the memory
  }
  const Capture state = stream_->capture();
  capturing_ = state != Capture::none;
  if (state == Capture::barred) require_no_capture();
  for_other_streams([&](Stream& other) { order_after(*stream_, other); });
  // Once the copy is queued, the wait for it cannot be cut short.
  if (!capturing_ && !refuses_if_busy_ && (complete_ || dst.managed || src.managed))
    stream_->catch_up_if_interruptible();
}

void Order::follow(Ends ends) const {
  Uses followed;  // the blocks of a batch tend to wait for the same work
  ContextFences fences(stream());
  for (const End* end : ends) {
    // Foreign memory that counts as pageable may be pinned, in part or whole.
    if (end->space == PK_PAGEABLE && end->block) continue;
    Uses pending = end->block ? end->block.pending(stream(), fences)
                              : pending_foreign_work(end->span(), stream());
    if (pending.empty() || pending.same_as(followed)) continue;
    stream_ ? pending.precede(*stream_) : pending.wait();
    followed = std::move(pending);
  }
}

void Order::require_no_capture() const {
  if (capturing_) stream_->require_no_capture("make a copy that needs the host");
}

void Order::require_ready() const {
  if (!refuses_if_busy_ || !stream_) return;
  require_no_capture();
  if (!passes_at_once(Fence(context(), handle()))) {
    fail(PK_ERROR_NOT_READY, "The stream has earlier work to finish, so nothing was copied.");
  }
}

void Order::wait_for_stream() const {
  require_no_capture();
  refuses_if_busy_ ? require_ready() : wait_for_queued();
}

void Order::wait_for_queued() const {
  if (!stream_) return;
  // Only queued work is promised to follow the legacy stream, so an event is queued.
  if (!stream_->legacy() && context().is_blocking(handle()))
    return Fence(context(), handle()).wait();
  stream_->catch_up_if_interruptible();
  context().synchronize_stream(handle());
}

bool Order::leave_queued(Ends ends) const {
  if (!capturing_ && (complete_ || std::ranges::any_of(ends, &End::managed))) {
    queue([&] { wait_for_queued(); });
    return false;
  }
  queue([&] {
    for_other_streams([&](Stream& other) { order_after(other, *stream_); });
    // The legacy stream can be asked at any later time, which spares small copies an event.
    const bool lazy = stream_->legacy() || capturing_;
    Fence fence;
    for (const End* end : ends) {
      if (!end->block || end->space == PK_PAGEABLE) continue;
      if (!lazy && !fence) fence = Fence(context(), handle());
      if (capturing_) {
        end->block.give_to_graph(*stream_);
      } else if (lazy) {
        end->block.record(stream_);
      } else {
        end->block.note(stream_, fence);
      }
    }
  });
  return !capturing_;
}

}  // namespace pk
