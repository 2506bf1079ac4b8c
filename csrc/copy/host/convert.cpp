#include "copy/host/convert.h"

#include <cstring>
#include <type_traits>

#include "copy/host/convert_avx2.h"
#include "copy/host/convert_loops.h"
#include "kernels/cast.h"

namespace pk {
namespace {

using loops::kSize;
using loops::map;
using loops::move;
using loops::swap;

// ---- The same type at both ends

template <size_t kBytes>
struct Item {
  std::byte bytes[kBytes];
};

// Items of kPiece to 2 * kPiece bytes move as two pieces that overlap, which saves a call for each.
// A kPiece of 0 takes any size.
template <size_t kPiece>
void move_odd(std::byte* dst, int64_t dst_stride, const std::byte* src, int64_t src_stride,
              size_t count, size_t item_bytes) {
  if (dst_stride == static_cast<int64_t>(item_bytes) && src_stride == dst_stride) {
    std::memcpy(dst, src, count * item_bytes);
    return;
  }
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
    std::byte* to = dst + i * dst_stride;
    const std::byte* from = src + i * src_stride;
    if constexpr (kPiece == 0) {
      std::memcpy(to, from, item_bytes);
    } else {
      std::memcpy(to, from, kPiece);
      std::memcpy(to + (item_bytes - kPiece), from + (item_bytes - kPiece), kPiece);
    }
  }
}

RunFunction select_move(size_t bytes) {
  if (bytes == 1) return move<uint8_t>;
  if (bytes == 2) return move<uint16_t>;
  if (bytes == 4) return move<uint32_t>;
  if (bytes == 8) return move<uint64_t>;
  if (bytes == 16) return move<Item<16>>;
  if (bytes < 4) return move_odd<2>;
  if (bytes < 8) return move_odd<4>;
  if (bytes < 16) return move_odd<8>;
  if (bytes <= 32) return move_odd<16>;
  if (bytes <= 64) return move_odd<32>;
  return move_odd<0>;
}

// ---- The same type in the other byte order

RunFunction select_swap(Element element) {
  if (element.dtype == PK_COMPLEX64) return swap<Complex<uint32_t>>;
  if (element.dtype == PK_COMPLEX128) return swap<Complex<uint64_t>>;
  if (element.bytes == 2) return swap<uint16_t>;
  return element.bytes == 4 ? swap<uint32_t> : swap<uint64_t>;
}

// ---- Different types, in the machine's byte order

template <class To, class From>
[[gnu::flatten]] void convert(std::byte* dst, int64_t dst_stride, const std::byte* src,
                              int64_t src_stride, size_t count, size_t /*item_bytes*/) {
  if (dst_stride == kSize<To> && src_stride == kSize<From>) {
    map<cast<To, From>, From>(dst, kSize<To>, src, kSize<From>, count);
  } else {
    map<cast<To, From>, From>(dst, dst_stride, src, src_stride, count);
  }
}

template <class To, class From>
RunFunction select_convert() {
  if constexpr (std::is_same_v<To, From>) {
    return select_move(sizeof(To));
  } else if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    return convert<std::make_unsigned_t<To>, From>;  // the bits are the same for either sign
  } else {
    return convert<To, From>;
  }
}

RunFunction select_convert(pk_dtype to, pk_dtype from) {
  return visit_dtype(to, [from]<class To>(To) {
    return visit_dtype(from, []<class From>(From) { return select_convert<To, From>(); });
  });
}

// ---- Different types, with either end in the other byte order

loops::Passes select_passes(Element to, Element from) {
  const Element native_to{to.dtype, to.bytes, false};
  const Element native_from{from.dtype, from.bytes, false};
  return {.read = from.swapped ? select_run(native_from, from) : nullptr,
          .convert = select_run(native_to, native_from),
          .write = to.swapped ? select_run(to, native_to) : nullptr,
          .from_bytes = from.bytes,
          .to_bytes = to.bytes};
}

[[gnu::noinline]] void convert_through_blocks(std::byte* dst, int64_t dst_stride,
                                              const std::byte* src, int64_t src_stride,
                                              size_t count, const Element (&pair)[2]) {
  // Selecting takes twice as long as a short run.
  thread_local struct {
    const Element* pair;
    loops::Passes passes;
  } last;
  if (last.pair != pair) last = {pair, select_passes(pair[0], pair[1])};
  loops::run_in_blocks(dst, dst_stride, src, src_stride, count, last.passes);
}

// A RunFunction has no state, so each pair gets an entry point that only names its elements.
template <Element kTo, Element kFrom>
void convert_swapped(std::byte* dst, int64_t dst_stride, const std::byte* src, int64_t src_stride,
                     size_t count, size_t /*item_bytes*/) {
  static constexpr Element kPair[2] = {kTo, kFrom};
  convert_through_blocks(dst, dst_stride, src, src_stride, count, kPair);
}

template <class T, bool kSwapped>
constexpr Element kElement{static_cast<pk_dtype>(kDtypeOf<T>), sizeof(T),
                           kSwapped && sizeof(T) > 1};

RunFunction select_convert_swapped(Element to, Element from) {
  return visit_dtype(to.dtype, [&]<class To>(To) {
    return visit_dtype(from.dtype, [&]<class From>(From) -> RunFunction {
      if (!from.swapped) return convert_swapped<kElement<To, true>, kElement<From, false>>;
      if (!to.swapped) return convert_swapped<kElement<To, false>, kElement<From, true>>;
      return convert_swapped<kElement<To, true>, kElement<From, true>>;
    });
  });
}

}  // namespace

RunFunction select_portable_run(Element to, Element from) {
  if (to == from) return select_move(to.bytes);
  if (to.dtype == from.dtype) return select_swap(to);
  if (to.swapped || from.swapped) return select_convert_swapped(to, from);
  return select_convert(to.dtype, from.dtype);
}

RunFunction select_run(Element to, Element from) {
  const RunFunction vector_run = select_avx2_run(to, from);
  return vector_run ? vector_run : select_portable_run(to, from);
}

}  // namespace pk
