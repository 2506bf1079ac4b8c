#include "copy/paths/packed.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/host_memory.h"
#include "base/workers.h"
#include "copy/host/walk.h"
#include "copy/paths/device_copy.h"
#include "copy/staging/staging.h"

namespace pk {
namespace {

// Lets kernels move whole words, and keeps every element within one piece.
constexpr size_t kAlignment = 16;
// A chunk of up to this many arrays goes by a transfer for each.
constexpr size_t kMostTransfers = 4;

class PackedPayload final : public Payload {
 public:
  PackedPayload(Context& context, Direction direction, const Batch& batch,
                std::span<const Batch::Pair* const> pairs)
      : context_(context), upload_(direction == Direction::upload), batch_(batch), pairs_(pairs) {
    starts_.reserve(pairs.size());
    size_t small = 0;
    for (const Batch::Pair* pair : pairs) {
      starts_.push_back(round_up(bytes_, kAlignment));
      bytes_ = starts_.back() + on_device(*pair).bytes;
      small += static_cast<size_t>(on_device(*pair).bytes < kPieceBytes);
    }
    kernels_ = small >= kFewPieces && context.has_kernels();
  }

  size_t bytes() const { return bytes_; }

  void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept override {
    if (index_at(offset) == index_at(offset + bytes - 1)) {
      move(slot, offset, bytes, upload_ ? store : store_for(bytes_));
    } else if (upload_ && store == Store::streaming) {
      assemble(slot, bytes, [&](std::byte* block, size_t at, size_t part) {
        move(block, offset + at, part, Store::cached);
      });
    } else {
      move(slot, offset, bytes, Store::cached);
    }
  }

  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    const bool scatters =
        kernels_ && index_at(offset + bytes - 1) - index_at(offset) >= kMostTransfers;
    std::byte* packed = scatters ? slot.device : slot.host;
    if (upload_ && packed != slot.host) context_.copy_async(packed, slot.host, bytes, slot.stream);
    SegmentQueue queue(context_, slot.stream);
    for_each_part(
        offset, bytes, [&](const Batch::Pair& pair, size_t in_array, size_t in_run, size_t part) {
          std::byte* dst = on_device(pair).pointer + in_array;
          std::byte* src = packed + in_run;
          if (!upload_) std::swap(dst, src);
          scatters ? queue.add(dst, src, part) : context_.copy_async(dst, src, part, slot.stream);
        });
    queue.flush();
    if (!upload_ && packed != slot.host) context_.copy_async(slot.host, packed, bytes, slot.stream);
  }

  Kernels kernels() const override { return kernels_ ? kernels_for(bytes_) : Kernels::none; }

 private:
  const End& on_device(const Batch::Pair& pair) const { return upload_ ? pair.dst : pair.src; }

  size_t index_at(size_t offset) const {
    return static_cast<size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin()) - 1;
  }

  // Visits the arrays' parts in these bytes of the run, with each part's offset in both.
  template <class Visit>
  void for_each_part(size_t offset, size_t bytes, Visit visit) const {
    for (size_t i = index_at(offset); i < starts_.size() && starts_[i] < offset + bytes; ++i) {
      const size_t begin = std::max(starts_[i], offset);
      const size_t end = std::min(starts_[i] + on_device(*pairs_[i]).bytes, offset + bytes);
      if (begin < end) visit(*pairs_[i], begin - starts_[i], begin - offset, end - begin);
    }
  }

  void move(std::byte* packed, size_t offset, size_t bytes, Store store) const {
    for_each_part(
        offset, bytes, [&](const Batch::Pair& pair, size_t in_array, size_t in_run, size_t part) {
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
        });
  }

  Context& context_;
  bool upload_;
  const Batch& batch_;
  std::span<const Batch::Pair* const> pairs_;
  std::vector<size_t> starts_;
  size_t bytes_ = 0;
  bool kernels_ = false;
};

// Threads that go through untouched memory side by side would all fault on the same page.
void prefault(Direction direction, std::span<const Batch::Pair* const> pairs) {
  constexpr size_t kWorthAsking = 1 * MiB;
  const Access access = direction == Direction::upload ? Access::read : Access::write;
  std::vector<Span> fresh;
  for (const Batch::Pair* pair : pairs) {
    const End& host = access == Access::read ? pair->src : pair->dst;
    if (pair->plain() && host.bytes >= kWorthAsking &&
        faults(host.pointer + host.bytes / 2, access))
      fresh.push_back(host.span());
  }
  if (!fresh.empty()) populate_in_parallel(fresh, access);
}

}  // namespace

void stage_packed(Context& context, Direction direction, const Batch& batch,
                  std::span<const Batch::Pair* const> pairs) {
  prefault(direction, pairs);
  PackedPayload payload(context, direction, batch, pairs);
  stage(context, direction, payload, payload.bytes(), threads_for(payload.bytes()));
}

}  // namespace pk
