#include "copy/host/convert_loops.h"

#include <algorithm>

#include "base/bytes.h"

namespace pk::loops {
namespace {

// Both blocks together leave most of the L1 cache to the arrays.
constexpr size_t kBlockBytes = 4 * KiB;

}  // namespace

void run_in_blocks(std::byte* dst, int64_t dst_stride, const std::byte* src, int64_t src_stride,
                   size_t count, const Passes& passes) {
  const auto& [read, convert, write, from_bytes, to_bytes] = passes;
  alignas(64) std::byte before[kBlockBytes];
  alignas(64) std::byte after[kBlockBytes];
  const size_t block_items = kBlockBytes / std::max(from_bytes, to_bytes);
  const int64_t in_stride = read ? static_cast<int64_t>(from_bytes) : src_stride;
  const int64_t out_stride = write ? static_cast<int64_t>(to_bytes) : dst_stride;

  for (size_t done = 0; done < count; done += block_items) {
    const size_t items = std::min(block_items, count - done);
    std::byte* target = dst + static_cast<int64_t>(done) * dst_stride;
    const std::byte* source = src + static_cast<int64_t>(done) * src_stride;
    if (read) read(before, in_stride, source, src_stride, items, from_bytes);
    convert(write ? after : target, out_stride, read ? before : source, in_stride, items, to_bytes);
    if (write) write(target, dst_stride, after, out_stride, items, to_bytes);
  }
}

}  // namespace pk::loops
