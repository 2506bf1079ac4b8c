// The kernels, and their arguments. Addresses are in device or pinned memory; strides are in bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pk::kernels {

inline constexpr uint32_t kBlockThreads = 256;

// The name of each, the struct that it takes, and the type in threads.h that does its work.
#define PK_KERNELS(X)                        \
  X(move_1, Walk, Move<uint8_t>)             \
  X(move_2, Walk, Move<uint16_t>)            \
  X(move_4, Walk, Move<uint32_t>)            \
  X(move_8, Walk, Move<uint64_t>)            \
  X(move_16, Walk, Move<Quad>)               \
  X(transpose_1, Tiles, Transpose<uint8_t>)  \
  X(transpose_2, Tiles, Transpose<uint16_t>) \
  X(transpose_4, Tiles, Transpose<uint32_t>) \
  X(transpose_8, Tiles, Transpose<uint64_t>) \
  X(convert, Conversion, Convert)            \
  X(fill, Filling, Fill)                     \
  X(move_segments, Segments, MoveSegments)

enum class Kernel : uint8_t {
#define PK_NAME(name, Arguments, Work) name,
  PK_KERNELS(PK_NAME)
#undef PK_NAME
};

inline constexpr const char* kKernelNames[] = {
#define PK_NAME(name, Arguments, Work) "pk_" #name,
    PK_KERNELS(PK_NAME)
#undef PK_NAME
};

struct Launch {
  Kernel kernel;
  uint32_t blocks;
  const void* arguments;
};

// Indices have 32 bits, since a device divides those several times as fast.
inline constexpr size_t kMostItems = size_t{1} << 30;
inline constexpr int kMostAxes = 32;
inline constexpr uint32_t kMovesPerThread = 4;

struct Axis {
  int64_t dst_stride;
  int64_t src_stride;
  uint32_t extent;
};

// Where each item comes from and goes. The move kernels take items that are aligned words.
struct Walk {
  uint64_t dst;
  uint64_t src;
  // Unless 0, that end's int64 row for each index of the outermost axis.
  uint64_t dst_rows;
  uint64_t src_rows;
  uint32_t count;
  int32_t ndim;          // at least 1
  Axis axes[kMostAxes];  // innermost first
};

inline constexpr uint32_t kTileSide = 64;

// For each item of `planes`, a plane of words whose ends lie along different axes.
struct Tiles {
  Walk planes;
  Axis along_dst;
  Axis along_src;
};

// An element as one number, or as the two of a complex one.
struct Parts {
  int32_t dtype;  // of one part
  uint32_t bytes;
  bool pair;
  bool swapped;
  bool bytewise;  // if swapped or not aligned
};

struct Conversion {
  Walk walk;
  Parts to;
  Parts from;
};

struct Filling {
  Walk walk;  // its source is ignored
  Parts to;
  uint64_t first;
  uint64_t second;
};

// They travel as arguments, of which a launch has 4 KiB. So no table need outlive a graph.
inline constexpr uint32_t kMostSegments = 160;
inline constexpr uint32_t kSegmentBytesPerBlock = 16 * 1024;

struct Segment {
  uint64_t dst;
  uint64_t src;
  uint32_t bytes;
};

struct Segments {
  uint32_t count;
  uint32_t blocks_each;
  Segment items[kMostSegments];
};

}  // namespace pk::kernels
