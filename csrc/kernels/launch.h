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
  X(convert_many, Conversion, ConvertMany)   \
  X(convert_dense, DenseCast, ConvertDense)  \
  X(check_rows, RowCheck, CheckRows)         \
  X(compare_all, Comparison, Compare)        \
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

// Indices have 30 bits, so that one multiplication divides them.
inline constexpr size_t kMostItems = size_t{1} << 30;
inline constexpr int kMostAxes = 32;
inline constexpr uint32_t kMovesPerThread = 4;

struct Axis {
  int64_t dst_stride;
  int64_t src_stride;
  uint32_t extent;
  // For any item below kMostItems, item / extent is item * reciprocal >> shift.
  uint32_t reciprocal;
  uint32_t shift;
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
  uint32_t bytes;  // of one part
  bool pair;
  bool swapped;
  bool bytewise;  // if swapped or not aligned
};

// The convert kernel takes any elements, one for each thread. convert_many takes only real, aligned
// ones in the machine's byte order, and no rare steps.
inline constexpr uint32_t kCastsPerThread = 8;
inline constexpr uint32_t kGroup = 4;

struct Conversion {
  Walk walk;
  Parts to;
  Parts from;
  uint32_t steps;   // as steps.h has them
  bool both_parts;  // for complex to bool; at most one end is complex
  // For convert_many: each item is kGroup adjacent elements, aligned to their size or to 16 bytes.
  bool grouped;
};

// Between types this narrow, memory is quicker than convert_many. So the usual pairs of them, by
// the types that they cast to and from, have code of their own for dense arrays.
#define PK_DENSE_CASTS(X) \
  X(Float16, float)       \
  X(BFloat16, float)      \
  X(float, Float16)       \
  X(float, BFloat16)      \
  X(Float16, BFloat16)    \
  X(BFloat16, Float16)    \
  X(float, uint8_t)       \
  X(Float16, uint8_t)

// Both ends are aligned as for Conversion::grouped, but `count` may be any number of elements.
struct DenseCast {
  uint64_t dst;
  uint64_t src;
  uint32_t count;
  int32_t to;  // dtypes
  int32_t from;
};

// Turns indices of any integer type into the int64 rows that a Walk takes.
struct RowCheck {
  uint64_t rows;
  uint64_t indices;
  int64_t stride;
  Parts from;
  bool is_signed;
  uint32_t count;
  uint64_t limit;
  uint64_t seen;   // unless 0, a cleared bit for each row, in 32-bit words
  uint64_t fault;  // a 32-bit word, set to 1 by an index that is out of bounds or `seen` before
};

// How the bits of a real type stand for its values.
struct Encoding {
  uint64_t sign;      // 0 if it has none
  uint64_t infinity;  // 0 unless it is a float
  uint32_t bytes;
  bool is_bool;
};

// The source's elements are aligned and in the machine's byte order, and the destination's are
// bool.
struct Comparison {
  Walk walk;
  Encoding encoding;
  uint64_t value;
  uint32_t outcomes;  // the pk_outcome bits that give true
  uint64_t found;     // unless 0, a byte that any true answer sets, in place of the destination
};

struct Filling {
  Walk walk;  // its source is ignored
  Parts to;   // 16 aligned bytes may be one part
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
