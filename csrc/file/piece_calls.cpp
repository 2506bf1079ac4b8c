#include "file/piece_calls.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>
#include <utility>

namespace pk {
namespace {

// Copying this much again takes about as long as a system call of its own.
constexpr size_t kLongRange = 4 * KiB;
// Reading across a smaller gap is cheaper than another system call.
constexpr uint64_t kSmallGap = 1 * KiB;
constexpr size_t kLargestWindow = 2 * MiB;
// As a file that is open for direct I/O needs.
constexpr size_t kBufferAlignment = 4 * KiB;

}  // namespace

PieceCalls::PieceCalls(OpenFile& file, FloatCast* cast, Store store) noexcept
    : file_(file),
      cast_(cast),
      store_(store),
      window_(std::min(file.access().piece_bytes, kLargestWindow)) {}

void PieceCalls::add(std::byte* memory, uint64_t offset, size_t bytes) noexcept {
  if (cast_ == nullptr && bytes >= kLongRange) {
    flush();
    return file_.transfer(memory, offset, bytes);
  }
  for (size_t done = 0; done < bytes; done += window_) {
    // Only a cast can take more than one turn of this loop.
    std::byte* place = memory == nullptr || done == 0 ? memory : memory + cast_->in_memory(done);
    const Range range{place, offset + done, std::min(window_, bytes - done)};
    if (count_ != 0) {
      const Range& last = waiting_[count_ - 1];
      // A range that goes backward wraps around to a large gap.
      const uint64_t gap = range.offset - (last.offset + last.bytes);
      if (count_ == waiting_.size() || (file_.writes() ? gap != 0 : gap >= kSmallGap) ||
          range.offset + range.bytes - waiting_[0].offset > window_) {
        flush();
      }
    }
    waiting_[count_++] = range;
  }
}

void PieceCalls::flush() noexcept {
  const std::span ranges(waiting_.data(), std::exchange(count_, 0));
  if (ranges.empty()) return;
  const Range& first = ranges.front();
  if (ranges.size() == 1 && cast_ == nullptr)
    return file_.transfer(first.memory, first.offset, first.bytes);
  if (file_.writes()) {
    std::array<iovec, kMostRanges> parts;
    for (size_t i = 0; i < ranges.size(); ++i) parts[i] = {ranges[i].memory, ranges[i].bytes};
    return file_.write({parts.data(), ranges.size()}, first.offset);
  }
  if (!buffer_)
    buffer_.reset(static_cast<std::byte*>(std::aligned_alloc(kBufferAlignment, window_)));
  if (!buffer_) return file_.note_failure(ENOMEM, first.offset);
  file_.transfer(buffer_.get(), first.offset,
                 ranges.back().offset + ranges.back().bytes - first.offset);
  if (file_.failed()) return;
  for (const Range& range : ranges) {
    const std::byte* read = buffer_.get() + (range.offset - first.offset);
    if (cast_ == nullptr) {
      std::memcpy(range.memory, read, range.bytes);
    } else {
      cast_->convert(range.memory, read, range.bytes,
                     range.bytes >= kLongRange ? store_ : Store::cached);
    }
  }
}

}  // namespace pk
