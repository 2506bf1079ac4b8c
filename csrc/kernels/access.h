// How a kernel's thread finds its items, and reads and writes them.
#pragma once

#include "kernels/cast.h"
#include "kernels/launch.h"

#ifdef __CUDACC__
#define PK_UNROLL _Pragma("unroll")
#define PK_NO_UNROLL _Pragma("unroll 1")
#else
#define PK_UNROLL
#define PK_NO_UNROLL
#endif

namespace pk::kernels {

struct Thread {
  uint32_t block;
  uint32_t index;
};

struct alignas(16) Quad {
  uint64_t low, high;
};

struct Addresses {
  uint64_t dst, src;

  PK_HOST_DEVICE Addresses along(const Axis& axis, uint32_t steps) const {
    return {dst + steps * static_cast<uint64_t>(axis.dst_stride),
            src + steps * static_cast<uint64_t>(axis.src_stride)};
  }
};

// The kCount items of one thread. They lie a block's width apart, so that a warp's are adjacent.
template <uint32_t kCount>
struct Items {
  uint32_t first;

  PK_HOST_DEVICE static Items of(Thread thread) {
    return {thread.block * kBlockThreads * kCount + thread.index};
  }
  PK_HOST_DEVICE uint32_t operator[](uint32_t i) const { return first + i * kBlockThreads; }
};

// An item past the end gets the addresses of the last, so that it may be loaded like any other.
template <uint32_t kCount, class Memory>
PK_HOST_DEVICE inline void locate(const Walk& walk, Items<kCount> items, Addresses (&at)[kCount],
                                  Memory& memory) {
  uint32_t left[kCount];
  PK_UNROLL
  for (uint32_t i = 0; i < kCount; ++i) {
    left[i] = items[i] < walk.count ? items[i] : walk.count - 1;
    at[i] = {walk.dst, walk.src};
  }
  PK_NO_UNROLL
  for (int d = 0; d < walk.ndim - 1; ++d) {
    const Axis& axis = walk.axes[d];
    PK_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) {
      const auto outer = static_cast<uint32_t>(uint64_t{left[i]} * axis.reciprocal >> axis.shift);
      at[i] = at[i].along(axis, left[i] - outer * axis.extent);
      left[i] = outer;
    }
  }
  const auto advance = [&](uint64_t Addresses::* end, uint64_t rows, int64_t stride) {
    const auto step = static_cast<uint64_t>(stride);
    if (rows == 0) {
      PK_UNROLL
      for (uint32_t i = 0; i < kCount; ++i) at[i].*end += left[i] * step;
    } else {
      PK_UNROLL
      for (uint32_t i = 0; i < kCount; ++i)
        at[i].*end += memory.template load<uint64_t>(rows + left[i] * sizeof(uint64_t)) * step;
    }
  };
  advance(&Addresses::dst, walk.dst_rows, walk.axes[walk.ndim - 1].dst_stride);
  advance(&Addresses::src, walk.src_rows, walk.axes[walk.ndim - 1].src_stride);
}

template <class Memory>
PK_HOST_DEVICE inline Addresses locate(const Walk& walk, uint32_t item, Memory& memory) {
  Addresses at[1];
  locate(walk, Items<1>{item}, at, memory);
  return at[0];
}

// Calls visit(Word{}) with the unsigned type of 1, 2, 4 or 8 bytes.
template <class Visit>
PK_HOST_DEVICE inline void visit_word(uint32_t bytes, Visit visit) {
  if (bytes == 4) return visit(uint32_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 8) return visit(uint64_t{});
  visit(uint8_t{});
}

template <class Memory>
PK_HOST_DEVICE inline uint64_t load_part(const Parts& parts, uint64_t at, Memory& memory) {
  uint64_t bits = 0;
  if (parts.bytewise) {
    PK_NO_UNROLL
    for (uint32_t i = 0; i < parts.bytes; ++i) {
      bits =
          bits << 8 | memory.template load<uint8_t>(at + (parts.swapped ? i : parts.bytes - 1 - i));
    }
  } else {
    visit_word(parts.bytes, [&](auto word) { bits = memory.template load<decltype(word)>(at); });
  }
  return bits;
}

template <class Memory>
PK_HOST_DEVICE inline void store_part(const Parts& parts, uint64_t at, uint64_t bits,
                                      Memory& memory) {
  if (parts.bytewise) {
    PK_NO_UNROLL
    for (uint32_t i = 0; i < parts.bytes; ++i, bits >>= 8) {
      memory.store(at + (parts.swapped ? parts.bytes - 1 - i : i), static_cast<uint8_t>(bits));
    }
  } else {
    visit_word(parts.bytes,
               [&](auto word) { memory.store(at, static_cast<decltype(word)>(bits)); });
  }
}

}  // namespace pk::kernels
