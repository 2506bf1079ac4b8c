#include "copy/paths/link.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "copy/host/prefault.h"
#include "copy/host/walk.h"
#include "copy/paths/device_copy.h"
#include "copy/paths/scratch.h"
#include "copy/paths/upload.h"
#include "copy/staging/staging.h"

namespace pk {
namespace {

// The link waits during each kernel, so they are few.
constexpr size_t kBounceBytes = 32 * MiB;

void queue_device_side(Context& context, const Wire& wire, const Slot& slot, size_t offset,
                       size_t bytes) {
  const bool upload = wire.direction == Direction::upload;
  std::byte* packed = wire.kernel ? slot.device : slot.host;
  if (upload && packed != slot.host) context.copy_async(packed, slot.host, bytes, slot.stream);
  const size_t item = wire.item_bytes();
  for_each_box(wire.device_side(packed, offset), offset / item, bytes / item, [&](Layout& box) {
    if (!wire.kernel) return queue_rows(context, box, slot.stream);
    for (int d = 0; d < wire.repeats.ndim; ++d) box.append(wire.repeats.dims[d]);
    queue_kernels(context, box, slot.stream);
  });
  if (!upload && packed != slot.host) context.copy_async(slot.host, packed, bytes, slot.stream);
}

class WirePayload final : public Payload {
 public:
  WirePayload(Context& context, const Wire& wire) : context_(context), wire_(wire) {
    const Layout& host = wire.host;
    if (upload() ? !src_is_dense(host) : !dst_is_dense(host)) return;
    std::byte* dense = upload() ? const_cast<std::byte*>(host.src) : host.dst;
    dense_item_ = upload() ? host.from.bytes : host.to.bytes;
    prefault_.emplace(Span{dense, host.count() * dense_item_},
                      upload() ? Access::read : Access::write);
  }

  void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept override {
    const size_t first = offset / wire_.item_bytes();
    const size_t count = bytes / wire_.item_bytes();
    if (prefault_) prefault_->before_touching(first * dense_item_, count * dense_item_);
    copy_range(wire_.host_side(slot, offset), first, count,
               upload() ? store : store_for(wire_.bytes()));
    if (store == Store::demoted) demote(slot, bytes);
  }
  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    queue_device_side(context_, wire_, slot, offset, bytes);
  }
  Kernels kernels() const override {
    return wire_.kernel ? kernels_for(wire_.bytes() * wire_.repeats.count()) : Kernels::none;
  }

 private:
  bool upload() const { return wire_.direction == Direction::upload; }

  Context& context_;
  const Wire& wire_;
  size_t dense_item_ = 0;
  std::optional<Prefault> prefault_;
};

// Returns carry(payload, bytes, threads).
template <class Carry>
auto with_payload(Context& context, const Layout& layout, Direction direction, Carry carry) {
  Wire wire = plan_wire(layout, direction, true);
  if (wire.kernel && !context.has_kernels()) wire = plan_wire(layout, direction, false);
  // With one thread, chunks keep their order.
  const size_t threads = dst_overlaps_itself(layout) ? 1 : threads_for(wire.host);
  WirePayload payload(context, wire);
  return carry(payload, wire.bytes(), std::min(threads, divide_up(wire.bytes(), kPieceBytes)));
}

}  // namespace

void stage_layout(Context& context, const Layout& layout, Direction direction) {
  with_payload(context, layout, direction, [&](Payload& payload, size_t bytes, size_t threads) {
    stage(context, direction, payload, bytes, threads);
  });
}

bool upload_layout(const Order& order, Ends ends, const Layout& layout) {
  order.require_no_capture();
  return with_payload(order.context(), layout, Direction::upload,
                      [&](Payload& payload, size_t bytes, size_t threads) {
                        return upload_in_order(order, ends, payload, bytes, threads);
                      });
}

bool queue_bounce(Stream& stream, const Wire& wire) {
  const size_t total = wire.bytes();
  std::optional<Scratch> scratch;
  try {
    scratch.emplace(PK_DEVICE, std::min(total, kBounceBytes), stream);
  } catch (const Error& error) {
    if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
    return false;
  }
  std::byte* pinned =
      wire.direction == Direction::upload ? const_cast<std::byte*>(wire.host.src) : wire.host.dst;
  for (size_t offset = 0; offset < total; offset += kBounceBytes) {
    queue_device_side(stream.context(), wire, {pinned + offset, scratch->data(), stream.handle()},
                      offset, std::min(kBounceBytes, total - offset));
  }
  return true;
}

}  // namespace pk
