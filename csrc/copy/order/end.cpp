#include "copy/order/end.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "copy/order/foreign_work.h"

namespace pk {

namespace {

// Whether a direct pool's block went to cudaFree, and a larger allocation now has its address.
bool outlived(const Hold& block, uintptr_t end) {
  constexpr size_t kDriverRounding = 512;
  if (!block.pool().direct() || block.pool().setup().shared || block.space() != PK_DEVICE ||
      !block.pool().ordered())
    return false;
  const uintptr_t known_end = backend().locate(block->base()).end;
  return known_end >= end && known_end > round_up(block->end(), kDriverRounding);
}

}  // namespace

Hold find_block(const void* start, size_t bytes, const void* anchor, const char* role) {
  if (start == nullptr) fail(PK_ERROR_INVALID_VALUE, "The %s pointer is null.", role);
  if (bytes > kMaxBytes || address_of(start) + bytes < bytes) {
    fail(PK_ERROR_INVALID_VALUE, "The %s cannot have %zu bytes at %p.", role, bytes, start);
  }
  Hold block(anchor);
  if (!block) return block;
  const uintptr_t base = block->address;
  if (block.pool().setup().kind == PK_POOL_DRY) {
    fail(PK_ERROR_INVALID_VALUE, "The %s is a block of a dry pool, which has no memory.", role);
  }
  const bool within = address_of(start) >= base && address_of(start) + bytes <= base + block->bytes;
  if (!within && block.borrowed()) return {};
  if (address_of(start) < base) {
    fail(PK_ERROR_INVALID_VALUE, "The %s reaches %zu bytes below the start of its block.", role,
         base - address_of(start));
  }
  if (!within) {
    if (outlived(block, address_of(start) + bytes)) return {};
    fail(PK_ERROR_INVALID_VALUE,
         "A copy of %zu bytes runs past the %s's block, which has %zu bytes from %p on.", bytes,
         role, base + block->bytes - address_of(start), start);
  }
  return block;
}

End::End(const void* start, size_t bytes, Hold found)
    : pointer(pointer_to(address_of(start))), bytes(bytes), block(std::move(found)) {
  if (block) {
    if (block.space() == PK_PAGEABLE || backend().host_only()) return;
    if (block.context()->alive()) {
      space = block.space();
      device = block.device();
    } else if (block.space() == PK_DEVICE) {
      block.context()->require_alive();
    }
    return;
  }
  Backend* machine = running_backend();
  if (machine == nullptr) return;
  const Place place = machine->locate(start);
  const bool inside = address_of(start) + bytes <= place.end;
  if (place.space == PK_PINNED && !inside) return;
  space = place.space;
  device = place.device;
  managed = place.managed;
  overruns = on_device() && !inside;
}

void End::require_no_overrun(const char* role) const {
  if (!overruns) return;
  fail(PK_ERROR_INVALID_VALUE,
       "The %s spans %zu bytes from %p, which runs past its allocation on the device.", role, bytes,
       static_cast<void*>(pointer));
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

Order::Order(pk_stream handle, const End& dst, const End& src, bool complete)
    : src_device_(src.device), complete_(complete || handle == PK_STREAM_ANY) {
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
}

void Order::follow(Ends ends) const {
  Uses followed;  // the blocks of a batch tend to wait for the same work
  for (const End* end : ends) {
    if (end->space == PK_PAGEABLE) continue;
    Uses pending =
        end->block ? end->block.pending(stream()) : pending_foreign_work(end->span(), stream());
    if (pending.empty() || pending.same_as(followed)) continue;
    stream_ ? pending.precede(*stream_) : pending.wait();
    followed = std::move(pending);
  }
}

void Order::require_no_capture() const {
  if (capturing_) stream_->require_no_capture("make a copy that needs the host");
}

void Order::wait_for_stream() const {
  require_no_capture();
  if (!stream_) return;
  if (stream_->legacy()) return context().synchronize_stream(handle());
  // Only queued work is promised to follow the legacy stream, so an event is queued.
  Fence(context(), handle()).wait();
}

bool Order::leave_queued(Ends ends) const {
  if (!capturing_ && (complete_ || std::ranges::any_of(ends, &End::managed))) {
    queue([&] { wait_for_stream(); });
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
