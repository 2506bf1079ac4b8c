#include "kernels.h"

#include <array>
#include <cstring>

#include "copy/layout/element.h"
#include "kernels/threads.h"
#include "violation.h"

namespace pk::sim {
namespace {

using namespace kernels;

class CheckedMemory {
 public:
  explicit CheckedMemory(const Memory& memory) : memory_(memory) {}

  template <class T>
  T load(uint64_t address) {
    T value;
    std::memcpy(&value, translate(address, sizeof value), sizeof value);
    return value;
  }
  template <class T>
  void store(uint64_t address, T value) {
    std::memcpy(translate(address, sizeof value), &value, sizeof value);
  }
  uint32_t fetch_or(uint64_t address, uint32_t bits) {
    const auto old = load<uint32_t>(address);
    store(address, old | bits);
    return old;
  }

 private:
  static constexpr size_t kWindowBytes = size_t{32} << 10;

  std::byte* translate(uint64_t address, size_t bytes) {
    if (address % bytes != 0) throw Violation("A kernel made a misaligned access.");
    const Range wanted{address, address + bytes};
    Memory::Window& window = windows_[address / kWindowBytes % windows_.size()];
    if (!window.range.contains(wanted)) window = memory_.window(wanted, kWindowBytes);
    return window.bytes + (address - window.range.begin);
  }

  const Memory& memory_;
  std::array<Memory::Window, 251> windows_{};
};

Range widened(Range range, int64_t stride, uint32_t extent) {
  const int64_t reach = stride * (extent - 1);
  (reach < 0 ? range.begin : range.end) += static_cast<uintptr_t>(reach);
  return range;
}

// From the first byte of the lowest item to that of the highest. Picked rows are not known yet.
std::vector<Range> touches(const Walk& walk) {
  Range dst{walk.dst, walk.dst + 1};
  Range src{walk.src, walk.src + 1};
  for (int d = 0; d < walk.ndim; ++d) {
    const Axis& axis = walk.axes[d];
    const bool inner = d < walk.ndim - 1;
    if (inner || walk.dst_rows == 0) dst = widened(dst, axis.dst_stride, axis.extent);
    if (inner || walk.src_rows == 0) src = widened(src, axis.src_stride, axis.extent);
  }
  std::vector ranges{dst, src};
  const size_t index_bytes = walk.axes[walk.ndim - 1].extent * sizeof(int64_t);
  for (const uint64_t rows : {walk.dst_rows, walk.src_rows}) {
    if (rows != 0) ranges.push_back({rows, rows + index_bytes});
  }
  return ranges;
}

std::vector<Range> touches(const Tiles& tiles) {
  Walk walk = tiles.planes;
  walk.axes[walk.ndim++] = tiles.along_dst;
  walk.axes[walk.ndim++] = tiles.along_src;
  return touches(walk);
}

std::vector<Range> touches(const Conversion& job) { return touches(job.walk); }
std::vector<Range> touches(const Filling& job) { return {touches(job.walk).front()}; }

std::vector<Range> touches(const Comparison& job) {
  std::vector<Range> ranges = touches(job.walk);
  if (job.found != 0) ranges.front() = {job.found, job.found + 1};
  return ranges;
}

std::vector<Range> touches(const DenseCast& job) {
  return {{job.dst, job.dst + job.count * dtype_bytes(job.to)},
          {job.src, job.src + job.count * dtype_bytes(job.from)}};
}

std::vector<Range> touches(const RowCheck& job) {
  std::vector<Range> ranges{{job.rows, job.rows + job.count * sizeof(int64_t)},
                            widened({job.indices, job.indices + 1}, job.stride, job.count),
                            {job.fault, job.fault + sizeof(uint32_t)}};
  if (job.seen != 0) ranges.push_back({job.seen, job.seen + job.limit / 8 + 1});
  return ranges;
}

std::vector<Range> touches(const Segments& segments) {
  std::vector<Range> ranges;
  for (const Segment& segment : std::span(segments.items, segments.count)) {
    ranges.push_back({segment.dst, segment.dst + segment.bytes});
    ranges.push_back({segment.src, segment.src + segment.bytes});
  }
  return ranges;
}

// Blocks run last to first, so that nothing comes to rely on their order.
template <class Code, class Arguments>
void run(const Memory& memory, const Arguments& arguments, uint32_t blocks) {
  CheckedMemory checked(memory);
  for (uint32_t block = blocks; block-- > 0;) {
    if constexpr (requires { typename Code::Shared; }) {
      typename Code::Shared shared;
      std::memset(&shared, kGarbage, sizeof shared);
      const auto tile = Code::find(arguments, block, checked);
      for (uint32_t i = 0; i < kBlockThreads; ++i) Code::load(arguments, tile, i, shared, checked);
      for (uint32_t i = 0; i < kBlockThreads; ++i) Code::store(arguments, tile, i, shared, checked);
    } else {
      for (uint32_t i = 0; i < kBlockThreads; ++i) Code::run(arguments, {block, i}, checked);
    }
  }
}

template <class Code, class Arguments>
Work work_of(const Memory& memory, const Launch& launch) {
  static_assert(sizeof(Arguments) <= 4096);
  const Arguments arguments = *static_cast<const Arguments*>(launch.arguments);
  return {[&memory, arguments, blocks = launch.blocks] { run<Code>(memory, arguments, blocks); },
          touches(arguments), nullptr};
}

}  // namespace

Work kernel_work(const Memory& memory, const Launch& launch) {
  if (launch.blocks == 0 || launch.blocks > INT32_MAX) {
    throw Violation("A kernel was launched with an impossible number of blocks.");
  }
  switch (launch.kernel) {
#define PK_CASE(name, Arguments, Code) \
  case Kernel::name:                   \
    return work_of<Code, Arguments>(memory, launch);
    PK_KERNELS(PK_CASE)
#undef PK_CASE
  }
  throw Violation("There is no such kernel.");
}

}  // namespace pk::sim
