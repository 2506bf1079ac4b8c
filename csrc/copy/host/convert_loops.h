// The portable loops that runs are built from, whichever instructions the CPU has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "copy/host/run.h"
#include "kernels/cast.h"

namespace pk::loops {

template <class T>
constexpr auto kSize = static_cast<int64_t>(sizeof(T));

template <class T>
T load(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

template <class T>
void store(std::byte* at, T value) {
  std::memcpy(at, &value, sizeof(T));
}

template <class T>
T unchanged(T value) {
  return value;
}

// The plain element loop. It is always inlined, so that where its strides are constants the
// compiler can vectorize it.
template <auto kChange, class From>
[[gnu::always_inline]] inline void map(std::byte* __restrict dst, int64_t dst_stride,
                                       const std::byte* __restrict src, int64_t src_stride,
                                       size_t count) {
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
    store(dst + i * dst_stride, kChange(load<From>(src + i * src_stride)));
  }
}

// For changes so cheap that the loop's own counting would take as long.
template <auto kChange, class From>
[[gnu::always_inline]] inline void map_unrolled(std::byte* __restrict dst, int64_t dst_stride,
                                                const std::byte* __restrict src, int64_t src_stride,
                                                size_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
    store(dst + i * dst_stride, kChange(load<From>(src + i * src_stride)));
  }
}

// T is any type of the element's size.
template <class T>
[[gnu::noinline]] void move(std::byte* dst, int64_t dst_stride, const std::byte* src,
                            int64_t src_stride, size_t count, size_t /*item_bytes*/) {
  if (dst_stride == kSize<T> && src_stride == kSize<T>) {
    std::memcpy(dst, src, count * sizeof(T));
  } else if (dst_stride == kSize<T> && src_stride == 0) {
    map<unchanged<T>, T>(dst, kSize<T>, src, 0, count);
  } else if (dst_stride == kSize<T>) {
    map_unrolled<unchanged<T>, T>(dst, kSize<T>, src, src_stride, count);
  } else if (src_stride == kSize<T>) {
    map_unrolled<unchanged<T>, T>(dst, dst_stride, src, kSize<T>, count);
  } else {
    map_unrolled<unchanged<T>, T>(dst, dst_stride, src, src_stride, count);
  }
}

template <class T>
T byte_swapped(T value) {
  if constexpr (kIsComplex<T>) {
    return {byte_swapped(value.real), byte_swapped(value.imag)};
  } else if constexpr (sizeof(T) == 2) {
    return __builtin_bswap16(value);
  } else if constexpr (sizeof(T) == 4) {
    return __builtin_bswap32(value);
  } else {
    return __builtin_bswap64(value);
  }
}

// T is an unsigned integer, or a Complex of them.
template <class T>
[[gnu::noinline]] void swap(std::byte* dst, int64_t dst_stride, const std::byte* src,
                            int64_t src_stride, size_t count, size_t /*item_bytes*/) {
  if (dst_stride == kSize<T> && src_stride == kSize<T>) {
    map<byte_swapped<T>, T>(dst, kSize<T>, src, kSize<T>, count);
  } else {
    map_unrolled<byte_swapped<T>, T>(dst, dst_stride, src, src_stride, count);
  }
}

// A conversion in up to three passes over small dense blocks. Where `read` or `write` is null,
// `convert` works on that end itself.
struct Passes {
  RunFunction read;
  RunFunction convert;
  RunFunction write;
  size_t from_bytes;
  size_t to_bytes;
};

void run_in_blocks(std::byte* dst, int64_t dst_stride, const std::byte* src, int64_t src_stride,
                   size_t count, const Passes& passes);

}  // namespace pk::loops
