#include "copy/paths/device_run.h"

#include "copy/paths/device_copy.h"

namespace pk {
namespace {

// Lets kernels move whole words, and keeps every element within one piece.
constexpr size_t kAlignment = 16;
// The link takes about as long over this as the host does to queue a transfer.
constexpr size_t kSmallSpan = 128 * KiB;
// A chunk of up to this many spans goes by a transfer for each.
constexpr size_t kMostTransfers = 4;

}  // namespace

size_t DeviceRun::add(Span span) {
  starts_.push_back(round_up(bytes_, kAlignment));
  spans_.push_back(span);
  if (span.bytes < kSmallSpan) ++small_spans_;
  bytes_ = starts_.back() + span.bytes;
  return starts_.back();
}

Kernels DeviceRun::kernels() const {
  if (!kernels_) return Kernels::none;
  const bool mostly_large = small_spans_ * kSmallSpan < bytes_ / 2;
  return mostly_large ? Kernels::rare : kernels_for(bytes_);
}

void DeviceRun::queue(const Slot& slot, size_t offset, size_t bytes) const {
  const bool upload = direction_ == Direction::upload;
  const bool scatters =
      kernels_ && index_at(offset + bytes - 1) - index_at(offset) >= kMostTransfers;
  std::byte* packed = scatters ? slot.device : slot.host;
  if (upload && packed != slot.host) context_.copy_async(packed, slot.host, bytes, slot.stream);
  SegmentQueue segments(context_, slot.stream);
  for_each_part(offset, bytes, [&](size_t index, size_t in_span, size_t in_slot, size_t part) {
    std::byte* dst = spans_[index].begin + in_span;
    std::byte* src = packed + in_slot;
    if (!upload) std::swap(dst, src);
    scatters ? segments.add(dst, src, part) : context_.copy_async(dst, src, part, slot.stream);
  });
  segments.flush();
  if (!upload && packed != slot.host) context_.copy_async(slot.host, packed, bytes, slot.stream);
}

}  // namespace pk
