// What one thread of each kernel does. All memory is reached through a `Memory` object, so that the
// tests' simulated device runs this same code.
//
// A kernel with a `Shared` type runs in two steps, `load` and `store`, with a barrier between.
#pragma once

#include "kernels/access.h"
#include "kernels/comparing.h"
#include "kernels/converting.h"

namespace pk::kernels {

template <class Word>
struct Move {
  // All loads come first, so that they wait for memory together.
  template <class Memory>
  PK_HOST_DEVICE static void run(const Walk& walk, Thread thread, Memory& memory) {
    const auto items = Items<kMovesPerThread>::of(thread);
    if (items.first >= walk.count) return;
    Addresses at[kMovesPerThread];
    locate(walk, items, at, memory);
    Word words[kMovesPerThread];
    PK_UNROLL
    for (uint32_t i = 0; i < kMovesPerThread; ++i) words[i] = memory.template load<Word>(at[i].src);
    PK_UNROLL
    for (uint32_t i = 0; i < kMovesPerThread; ++i) {
      if (items[i] < walk.count) memory.store(at[i].dst, words[i]);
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

struct CheckRows {
  template <class Memory>
  PK_HOST_DEVICE static void run(const RowCheck& job, Thread thread, Memory& memory) {
    const uint64_t item = Items<1>::of(thread).first;
    if (item >= job.count) return;
    uint64_t row =
        load_part(job.from, job.indices + item * static_cast<uint64_t>(job.stride), memory);
    const uint32_t top = 8 * job.from.bytes - 1;
    if (job.is_signed && row >> top != 0) row += job.limit - (uint64_t{2} << top);
    memory.store(job.rows + item * sizeof row, row);
    const uint32_t bit = 1U << row % 32;
    if (row >= job.limit ||
        (job.seen != 0 && (memory.fetch_or(job.seen + row / 32 * sizeof bit, bit) & bit) != 0)) {
      memory.store(job.fault, uint32_t{1});
    }
  }
};

struct Fill {
  template <class Memory>
  PK_HOST_DEVICE static void run(const Filling& job, Thread thread, Memory& memory) {
    const auto items = Items<kMovesPerThread>::of(thread);
    if (items.first >= job.walk.count) return;
    Addresses at[kMovesPerThread];
    locate(job.walk, items, at, memory);
    const auto each = [&](auto store) {
      PK_UNROLL
      for (uint32_t i = 0; i < kMovesPerThread; ++i) {
        if (items[i] < job.walk.count) store(at[i].dst);
      }
    };
    if (job.to.bytes == sizeof(Quad))
      return each([&](uint64_t dst) { memory.store(dst, Quad{job.first, job.second}); });
    each([&](uint64_t dst) {
      PK_NO_UNROLL
      for (uint32_t part = 0; part < (job.to.pair ? 2U : 1U); ++part)
        store_part(job.to, dst + part * sizeof job.first, part == 0 ? job.first : job.second,
                   memory);
    });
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
