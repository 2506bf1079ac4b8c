#include "copy/paths/packed.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/workers.h"
#include "copy/host/prefault.h"
#include "copy/host/walk.h"
#include "copy/paths/device_copy.h"
#include "copy/paths/device_run.h"
#include "copy/paths/upload.h"
#include "copy/staging/staging.h"

namespace pk {
namespace {

class PackedPayload final : public Payload {
 public:
  PackedPayload(Context& context, Direction direction, const Batch& batch,
                std::span<const Batch::Pair* const> pairs)
      : upload_(direction == Direction::upload),
        batch_(batch),
        pairs_(pairs),
        run_(context, direction),
        prefault_(upload_ ? Access::read : Access::write) {
    for (const Batch::Pair* pair : pairs) {
      const size_t start = run_.add((upload_ ? pair->dst : pair->src).span());
      if (pair->plain()) prefault_.add((upload_ ? pair->src : pair->dst).span(), start);
    }
    if (segments_pay(context, run_.small_spans())) run_.use_kernels();
  }

  size_t bytes() const { return run_.bytes(); }

  size_t threads() const {
    const size_t available = threads_for(bytes());
    if (upload_ || prefault_.has_work() || !all_plain()) return available;
    return threads_for_download(bytes(), available);
  }

  void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept override {
    prefault_.before_touching(offset, bytes);
    if (run_.index_at(offset) == run_.index_at(offset + bytes - 1)) {
      move(slot, offset, bytes, upload_ ? store : store_for(run_.bytes()));
    } else if (upload_ && store == Store::streaming) {
      assemble(slot, bytes, [&](std::byte* block, size_t at, size_t part) {
        move(block, offset + at, part, Store::cached);
      });
    } else {
      move(slot, offset, bytes, Store::cached);
      if (store == Store::demoted) demote(slot, bytes);
    }
  }

  bool can_compare() const override { return all_plain(); }

  bool matches(const std::byte* slot, size_t offset, size_t bytes) noexcept override {
    bool same = true;
    run_.for_each_part(
        offset, bytes, [&](size_t index, size_t in_array, size_t in_run, size_t part) {
          same &= std::memcmp(slot + in_run, pairs_[index]->src.pointer + in_array, part) == 0;
        });
    return same;
  }

  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    run_.queue(slot, offset, bytes);
  }

  Kernels kernels() const override { return run_.kernels(); }

 private:
  bool all_plain() const { return std::ranges::all_of(pairs_, &Batch::Pair::plain); }

  void move(std::byte* packed, size_t offset, size_t bytes, Store store) const {
    run_.for_each_part(
        offset, bytes, [&](size_t index, size_t in_array, size_t in_run, size_t part) {
          const Batch::Pair& pair = *pairs_[index];
          if (pair.plain()) {
            return upload_ ? store_bytes(packed + in_run, pair.src.pointer + in_array, part, store)
                           : store_bytes(pair.dst.pointer + in_array, packed + in_run, part, store);
          }
          Layout layout = batch_.layout(pair);
          split_items(layout);
          std::byte* start = pointer_to(address_of(packed) + in_run - in_array);
          const Element as = upload_ ? layout.to : layout.from;
          copy_range(upload_ ? gather_side(layout, start, as) : scatter_side(layout, start, as),
                     in_array / as.bytes, part / as.bytes, store);
          if (store == Store::demoted) demote(packed + in_run, part);
        });
  }

  bool upload_;
  const Batch& batch_;
  std::span<const Batch::Pair* const> pairs_;
  DeviceRun run_;
  Prefault prefault_;
};

}  // namespace

void stage_packed(Context& context, Direction direction, const Batch& batch,
                  std::span<const Batch::Pair* const> pairs) {
  PackedPayload payload(context, direction, batch, pairs);
  stage(context, direction, payload, payload.bytes(), payload.threads());
}

bool upload_packed(const Order& order, const Batch& batch,
                   std::span<const Batch::Pair* const> pairs) {
  order.require_no_capture();
  PackedPayload payload(order.context(), Direction::upload, batch, pairs);
  return upload_in_order(order, batch.ends(), payload, payload.bytes(), payload.threads());
}

}  // namespace pk
