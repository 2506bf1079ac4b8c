// What one thread of each kernel does. All memory is reached through a `Memory` object, so that the
// tests' simulated device runs this same code.
//
// A kernel with a `Shared` type runs in two steps, `load` and `store`, with a barrier between.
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

template <class Memory>
PK_HOST_DEVICE inline uint64_t row_of(uint64_t rows, uint64_t index, Memory& memory) {
  return rows == 0 ? index : memory.template load<uint64_t>(rows + index * sizeof(uint64_t));
}

template <class Memory>
PK_HOST_DEVICE inline Addresses locate(const Walk& walk, uint32_t item, Memory& memory) {
  Addresses at{walk.dst, walk.src};
  PK_NO_UNROLL
  for (int d = 0; d < walk.ndim - 1; ++d) {
    const uint32_t outer = item / walk.axes[d].extent;
    at = at.along(walk.axes[d], item - outer * walk.axes[d].extent);
    item = outer;
  }
  const Axis& last = walk.axes[walk.ndim - 1];
  return {at.dst + row_of(walk.dst_rows, item, memory) * static_cast<uint64_t>(last.dst_stride),
          at.src + row_of(walk.src_rows, item, memory) * static_cast<uint64_t>(last.src_stride)};
}

template <class Word>
struct Move {
  // All loads come first, so that they wait for memory together.
  template <class Memory>
  PK_HOST_DEVICE static void run(const Walk& walk, Thread thread, Memory& memory) {
    const uint32_t first = thread.block * kBlockThreads * kMovesPerThread + thread.index;
    uint64_t targets[kMovesPerThread]{};
    Word words[kMovesPerThread]{};
    PK_UNROLL
    for (uint32_t i = 0; i < kMovesPerThread; ++i) {
      if (first + i * kBlockThreads >= walk.count) continue;
      const Addresses at = locate(walk, first + i * kBlockThreads, memory);
      targets[i] = at.dst;
      words[i] = memory.template load<Word>(at.src);
    }
    PK_UNROLL
    for (uint32_t i = 0; i < kMovesPerThread; ++i) {
      if (first + i * kBlockThreads < walk.count) memory.store(targets[i], words[i]);
    }
  }
};

template <class Word>
struct Transpose {
  static constexpr uint32_t kLinesAtOnce = kBlockThreads / kTileSide;
  static constexpr uint32_t kRounds = kTileSide / kLinesAtOnce;

  struct Shared {
    // The padding puts a column in different banks.
    Word words[kTileSide][kTileSide + (sizeof(Word) < 4 ? 4 / sizeof(Word) : 1)];
  };

  struct Tile {
    Addresses corner;
    uint32_t dst_left, src_left;  // words from the corner to the plane's edges
  };

  template <class Memory>
  PK_HOST_DEVICE static Tile find(const Tiles& tiles, uint32_t block, Memory& memory) {
    const uint32_t dst_tiles = (tiles.along_dst.extent + kTileSide - 1) / kTileSide;
    const uint32_t src_tiles = (tiles.along_src.extent + kTileSide - 1) / kTileSide;
    const uint32_t x = block % dst_tiles * kTileSide;
    const uint32_t y = block / dst_tiles % src_tiles * kTileSide;
    const Addresses plane = locate(tiles.planes, block / dst_tiles / src_tiles, memory);
    return {plane.along(tiles.along_dst, x).along(tiles.along_src, y), tiles.along_dst.extent - x,
            tiles.along_src.extent - y};
  }

  template <class Memory>
  PK_HOST_DEVICE static void load(const Tiles& tiles, const Tile& tile, uint32_t thread,
                                  Shared& shared, Memory& memory) {
    const uint32_t lane = thread % kTileSide;
    const uint32_t line = thread / kTileSide;
    if (lane >= tile.src_left) return;
    Addresses at = tile.corner.along(tiles.along_src, lane).along(tiles.along_dst, line);
    Word words[kRounds]{};
    PK_UNROLL
    for (uint32_t i = 0; i < kRounds; ++i, at = at.along(tiles.along_dst, kLinesAtOnce)) {
      if (line + i * kLinesAtOnce < tile.dst_left) words[i] = memory.template load<Word>(at.src);
    }
    PK_UNROLL
    for (uint32_t i = 0; i < kRounds; ++i) shared.words[line + i * kLinesAtOnce][lane] = words[i];
  }

  template <class Memory>
  PK_HOST_DEVICE static void store(const Tiles& tiles, const Tile& tile, uint32_t thread,
                                   const Shared& shared, Memory& memory) {
    const uint32_t lane = thread % kTileSide;
    const uint32_t line = thread / kTileSide;
    if (lane >= tile.dst_left) return;
    Addresses at = tile.corner.along(tiles.along_dst, lane).along(tiles.along_src, line);
    PK_UNROLL
    for (uint32_t i = 0; i < kRounds; ++i, at = at.along(tiles.along_src, kLinesAtOnce)) {
      const uint32_t y = line + i * kLinesAtOnce;
      if (y < tile.src_left) memory.store(at.dst, shared.words[lane][y]);
    }
  }
};

template <class Memory>
PK_HOST_DEVICE inline uint64_t load_part(const Parts& parts, uint64_t at, Memory& memory) {
  if (parts.bytewise) {
    uint64_t bits = 0;
    PK_NO_UNROLL
    for (uint32_t i = 0; i < parts.bytes; ++i) {
      bits =
          bits << 8 | memory.template load<uint8_t>(at + (parts.swapped ? i : parts.bytes - 1 - i));
    }
    return bits;
  }
  if (parts.bytes == 1) return memory.template load<uint8_t>(at);
  if (parts.bytes == 2) return memory.template load<uint16_t>(at);
  if (parts.bytes == 4) return memory.template load<uint32_t>(at);
  return memory.template load<uint64_t>(at);
}

template <class Memory>
PK_HOST_DEVICE inline void store_part(const Parts& parts, uint64_t at, uint64_t bits,
                                      Memory& memory) {
  if (parts.bytewise) {
    PK_NO_UNROLL
    for (uint32_t i = 0; i < parts.bytes; ++i, bits >>= 8) {
      memory.store(at + (parts.swapped ? parts.bytes - 1 - i : i), static_cast<uint8_t>(bits));
    }
  } else if (parts.bytes == 1) {
    memory.store(at, static_cast<uint8_t>(bits));
  } else if (parts.bytes == 2) {
    memory.store(at, static_cast<uint16_t>(bits));
  } else if (parts.bytes == 4) {
    memory.store(at, static_cast<uint32_t>(bits));
  } else {
    memory.store(at, bits);
  }
}

// One kernel serves all pairs of types, since the driver compiles every kernel before the first
// runs. Types that give the same bits share a case.
struct Convert {
  template <class From>
  PK_HOST_DEVICE static uint64_t bits_as(int32_t to, From value) {
    using cast_detail::same_bits;
    // clang-format off
    switch (to) {
      case PK_BOOL:     return cast<Bool>(value).byte;
      case PK_UINT32:   return cast<uint32_t>(value);
      case PK_INT64:    return static_cast<uint64_t>(cast<int64_t>(value));
      case PK_UINT64:   return cast<uint64_t>(value);
      case PK_FLOAT16:  return cast<Float16>(value).bits;
      case PK_BFLOAT16: return cast<BFloat16>(value).bits;
      case PK_FLOAT32:  return same_bits<uint32_t>(cast<float>(value));
      case PK_FLOAT64:  return same_bits<uint64_t>(cast<double>(value));
      default:          return static_cast<uint32_t>(cast<int32_t>(value));
    }
    // clang-format on
  }

  PK_HOST_DEVICE static uint64_t convert(int32_t to, const Parts& from, uint64_t bits) {
    using cast_detail::same_bits;
    // clang-format off
    switch (from.dtype) {
      case PK_UINT64:   return bits_as(to, bits);
      case PK_FLOAT16:  return bits_as(to, Float16{static_cast<uint16_t>(bits)});
      case PK_BFLOAT16: return bits_as(to, BFloat16{static_cast<uint16_t>(bits)});
      case PK_FLOAT32:  return bits_as(to, same_bits<float>(static_cast<uint32_t>(bits)));
      case PK_FLOAT64:  return bits_as(to, same_bits<double>(bits));
      default:          break;
    }
    // clang-format on
    const bool is_signed =
        from.dtype == PK_INT8 || from.dtype == PK_INT16 || from.dtype == PK_INT32;
    const uint32_t unused = is_signed ? 64 - 8 * from.bytes : 0;
    if (from.dtype == PK_BOOL) bits = static_cast<uint64_t>(bits != 0);
    return bits_as(to, static_cast<int64_t>(bits << unused) >> unused);
  }

  template <class Memory>
  PK_HOST_DEVICE static void run(const Conversion& job, Thread thread, Memory& memory) {
    const uint32_t item = thread.block * kBlockThreads + thread.index;
    if (item >= job.walk.count) return;
    const Addresses at = locate(job.walk, item, memory);
    const uint32_t parts = job.from.pair && (job.to.pair || job.to.dtype == PK_BOOL) ? 2 : 1;
    uint64_t first = 0;
    uint64_t second = 0;
    PK_NO_UNROLL
    for (uint32_t part = 0; part < parts; ++part) {
      const uint64_t bits =
          convert(job.to.dtype, job.from,
                  load_part(job.from, at.src + uint64_t{part} * job.from.bytes, memory));
      first = part == 0 ? bits : first;
      second = part == 0 ? 0 : bits;
    }
    store_part(job.to, at.dst, job.to.pair ? first : first | second, memory);
    if (job.to.pair) store_part(job.to, at.dst + job.to.bytes, second, memory);
  }
};

struct Fill {
  template <class Memory>
  PK_HOST_DEVICE static void run(const Filling& job, Thread thread, Memory& memory) {
    const uint32_t item = thread.block * kBlockThreads + thread.index;
    if (item >= job.walk.count) return;
    const uint64_t at = locate(job.walk, item, memory).dst;
    store_part(job.to, at, job.first, memory);
    if (job.to.pair) store_part(job.to, at + job.to.bytes, job.second, memory);
  }
};

struct MoveSegments {
  // Returns how many bytes were whole words.
  template <class Word, class Memory>
  PK_HOST_DEVICE static uint32_t move(Addresses at, uint32_t bytes, uint32_t thread,
                                      Memory& memory) {
    constexpr auto kWord = static_cast<uint32_t>(sizeof(Word));
    PK_NO_UNROLL
    for (uint32_t offset = thread * kWord; offset + kWord <= bytes;
         offset += kBlockThreads * kWord) {
      memory.store(at.dst + offset, memory.template load<Word>(at.src + offset));
    }
    return bytes / kWord * kWord;
  }

  template <class Memory>
  PK_HOST_DEVICE static void run(const Segments& segments, Thread thread, Memory& memory) {
    const Segment& segment = segments.items[thread.block / segments.blocks_each];
    const uint32_t start = thread.block % segments.blocks_each * kSegmentBytesPerBlock;
    if (start >= segment.bytes) return;
    const uint32_t left = segment.bytes - start;
    const uint32_t bytes = left < kSegmentBytesPerBlock ? left : kSegmentBytesPerBlock;
    const Addresses at{segment.dst + start, segment.src + start};
    uint32_t done = 0;
    if ((at.dst | at.src) % sizeof(Quad) == 0) {
      done = move<Quad>(at, bytes, thread.index, memory);
    } else if ((at.dst | at.src) % sizeof(uint32_t) == 0) {
      done = move<uint32_t>(at, bytes, thread.index, memory);
    }
    move<uint8_t>({at.dst + done, at.src + done}, bytes - done, thread.index, memory);
  }
};

}  // namespace pk::kernels
