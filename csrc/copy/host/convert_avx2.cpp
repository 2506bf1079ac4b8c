#include "copy/host/convert_avx2.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>

#include <array>
#include <type_traits>

#include "copy/host/convert_loops.h"
#include "kernels/cast.h"

// Each function asks for the instructions itself. With -mavx2 on the file, the linker could give
// its copy of a header's inline function to the portable code.
#define PK_AVX2 [[gnu::target("avx2,f16c")]]
#define PK_AVX2_INLINE [[gnu::target("avx2,f16c"), gnu::always_inline]] inline

namespace pk {
namespace {

using loops::kSize;
using std::is_same_v;

bool cpu_has_avx2_and_f16c() noexcept {
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
         (ecx & bit_F16C) != 0;
}

const bool kUsable = cpu_has_avx2_and_f16c();

// ---- Vectors

constexpr int64_t kVectorBytes = 32;
constexpr int64_t kLineBytes = 64;

PK_AVX2_INLINE __m128i load_8(const std::byte* at) { return _mm_loadu_si64(at); }

PK_AVX2_INLINE __m128i load_16(const std::byte* at) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
}

PK_AVX2_INLINE __m256i load_32(const std::byte* at) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
}

PK_AVX2_INLINE void store_16(std::byte* at, __m128i value) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), value);
}

PK_AVX2_INLINE void store_32(std::byte* at, __m256i value) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), value);
}

// Packing works within each half of a vector, which leaves the middle quarters exchanged.
PK_AVX2_INLINE __m256i in_order(__m256i packed) { return _mm256_permute4x64_epi64(packed, 0xd8); }

// Items 0, 2, 4 and so on of two vectors.
template <size_t kBytes>
PK_AVX2_INLINE __m256i even_items(__m256i a, __m256i b) {
  if constexpr (kBytes == 1) {
    const __m256i low = _mm256_set1_epi16(0xff);
    return in_order(_mm256_packus_epi16(a & low, b & low));
  } else if constexpr (kBytes == 2) {
    const __m256i low = _mm256_set1_epi32(0xffff);
    return in_order(_mm256_packus_epi32(a & low, b & low));
  } else if constexpr (kBytes == 4) {
    return in_order(_mm256_castps_si256(
        _mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), 0x88)));
  } else {
    return in_order(_mm256_unpacklo_epi64(a, b));
  }
}

// Byte i of each half of the result is byte kSource(i) of that half, or 0 if that is not in it.
template <auto kSource>
PK_AVX2_INLINE __m256i shuffle_bytes(__m256i value) {
  static constexpr auto kOrder = [] {
    std::array<std::byte, kVectorBytes> order{};
    for (int i = 0; i < kVectorBytes; ++i) {
      const int source = kSource(i % 16);
      order[i] = static_cast<std::byte>(source >= 0 && source < 16 ? source : 0x80);
    }
    return order;
  }();
  return _mm256_shuffle_epi8(value, load_32(kOrder.data()));
}

// ---- The loop. A Step writes kItems dense elements of kToBytes, read kSrcStride bytes apart.

// Conversions to 16-bit floats read memory about 20% faster with this, and no faster with 2 KiB.
// Prefetching stops at the end of a run: what follows a row is often a gap.
constexpr int64_t kPrefetchBytes = 1024;

// `count` is at least one step. The last step overlaps the one before it, in place of a scalar
// tail.
template <class Step>
PK_AVX2_INLINE void run_steps(std::byte* dst, const std::byte* src, int64_t count) {
  constexpr int64_t kStride = Step::kSrcStride;
  constexpr int64_t kDirection = kStride < 0 ? -1 : 1;
  constexpr int64_t kItemBytes = kStride * kDirection;
  const int64_t last = count - Step::kItems;
  int64_t i = 0;
  for (; i < last - kPrefetchBytes / kItemBytes - 1; i += Step::kItems) {
    const std::byte* from = src + i * kStride;
    for (int64_t line = 0; line < Step::kItems * kItemBytes; line += kLineBytes) {
      __builtin_prefetch(from + (kPrefetchBytes + line) * kDirection);
    }
    Step::run(dst + i * Step::kToBytes, from);
  }
  for (; i < last; i += Step::kItems) Step::run(dst + i * Step::kToBytes, src + i * kStride);
  Step::run(dst + last * Step::kToBytes, src + last * kStride);
}

// ---- The same type at both ends

template <class T, int64_t kEvery>
struct MoveStep {
  static constexpr int64_t kItems = kVectorBytes / kSize<T>;
  static constexpr int64_t kToBytes = kSize<T>;
  static constexpr int64_t kSrcStride = kEvery * kSize<T>;

  static constexpr int backward(int i) { return i ^ (16 - kSize<T>); }
  template <int kOffset>
  static constexpr int third(int i) {
    return 3 * i - kOffset;
  }

  // Each half of the result comes from 48 bytes. This is the share of the 16 at kOffset.
  template <int kOffset>
  PK_AVX2_INLINE static __m256i thirds(const std::byte* src) {
    return shuffle_bytes<third<kOffset>>(
        _mm256_set_m128i(load_16(src + 48 + kOffset), load_16(src + kOffset)));
  }

  PK_AVX2_INLINE static void run(std::byte* dst, const std::byte* src) {
    if constexpr (kEvery == -1) {
      const __m256i items = load_32(src + kSize<T> - kVectorBytes);
      store_32(dst, _mm256_permute4x64_epi64(shuffle_bytes<backward>(items), 0x4e));
    } else if constexpr (kEvery == 2) {
      store_32(dst, even_items<sizeof(T)>(load_32(src), load_32(src + 32)));
    } else if constexpr (kEvery == 3) {
      static_assert(sizeof(T) == 1);
      store_32(dst, thirds<0>(src) | thirds<16>(src) | thirds<32>(src));
    } else {
      static_assert(kEvery == 4 && sizeof(T) == 1);
      store_32(dst, even_items<1>(even_items<2>(load_32(src), load_32(src + 32)),
                                  even_items<2>(load_32(src + 64), load_32(src + 96))));
    }
  }
};

// A step also reads the gap after each of its elements, so the last element must move alone.
template <class T, int64_t kEvery>
PK_AVX2_INLINE void move_every(std::byte* dst, const std::byte* src, int64_t count) {
  const int64_t last = count - 1;
  run_steps<MoveStep<T, kEvery>>(dst, src, last);
  loops::store(dst + last * kSize<T>, loops::load<T>(src + last * kEvery * kSize<T>));
}

template <class T>
PK_AVX2 void move(std::byte* dst, int64_t dst_stride, const std::byte* src, int64_t src_stride,
                  size_t count, size_t item_bytes) {
  const auto items = static_cast<int64_t>(count);
  if (dst_stride == kSize<T> && items > kVectorBytes / kSize<T>) {
    if (src_stride == -kSize<T>) return run_steps<MoveStep<T, -1>>(dst, src, items);
    if (src_stride == 2 * kSize<T>) return move_every<T, 2>(dst, src, items);
    if constexpr (sizeof(T) == 1) {
      if (src_stride == 3) return move_every<T, 3>(dst, src, items);
      if (src_stride == 4) return move_every<T, 4>(dst, src, items);
    }
  }
  loops::move<T>(dst, dst_stride, src, src_stride, count, item_bytes);
}

constexpr RunFunction select_move(size_t bytes) {
  if (bytes == 1) return move<uint8_t>;
  if (bytes == 2) return move<uint16_t>;
  if (bytes == 4) return move<uint32_t>;
  return bytes == 8 ? move<uint64_t> : nullptr;
}

// ---- The same type in the other byte order

template <class T, int kPartBytes>
struct SwapStep {
  static constexpr int64_t kItems = kLineBytes / kSize<T>;
  static constexpr int64_t kToBytes = kSize<T>;
  static constexpr int64_t kSrcStride = kSize<T>;

  static constexpr int mirrored(int i) { return i ^ (kPartBytes - 1); }

  PK_AVX2_INLINE static void run(std::byte* dst, const std::byte* src) {
    store_32(dst, shuffle_bytes<mirrored>(load_32(src)));
    store_32(dst + 32, shuffle_bytes<mirrored>(load_32(src + 32)));
  }
};

template <class T>
PK_AVX2 void swap(std::byte* dst, int64_t dst_stride, const std::byte* src, int64_t src_stride,
                  size_t count, size_t item_bytes) {
  using Step = SwapStep<T, sizeof(T) / (kIsComplex<T> ? 2 : 1)>;
  if (dst_stride == kSize<T> && src_stride == kSize<T> && count >= Step::kItems) {
    run_steps<Step>(dst, src, static_cast<int64_t>(count));
  } else {
    loops::swap<T>(dst, dst_stride, src, src_stride, count, item_bytes);
  }
}

RunFunction select_swap(Element element) {
  if (element.dtype == PK_COMPLEX64) return swap<Complex<uint32_t>>;
  if (element.dtype == PK_COMPLEX128) return swap<Complex<uint64_t>>;
  if (element.bytes == 2) return swap<uint16_t>;
  return element.bytes == 4 ? swap<uint32_t> : swap<uint64_t>;
}

// ---- Different types, in the machine's byte order

// The bits of eight doubles, as floats.
PK_AVX2_INLINE __m256 to_floats(__m256i a, __m256i b) {
  return _mm256_set_m128(_mm256_cvtpd_ps(_mm256_castsi256_pd(b)),
                         _mm256_cvtpd_ps(_mm256_castsi256_pd(a)));
}

// Eight elements as floats.
template <class From>
PK_AVX2_INLINE __m256 load_floats(const std::byte* src) {
  if constexpr (is_same_v<From, uint8_t>) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(load_8(src)));
  } else if constexpr (is_same_v<From, int8_t>) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(load_8(src)));
  } else if constexpr (is_same_v<From, uint16_t>) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(load_16(src)));
  } else if constexpr (is_same_v<From, int16_t>) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(load_16(src)));
  } else if constexpr (is_same_v<From, int32_t>) {
    return _mm256_cvtepi32_ps(load_32(src));
  } else if constexpr (is_same_v<From, Float16>) {
    return _mm256_cvtph_ps(load_16(src));
  } else if constexpr (is_same_v<From, BFloat16>) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16(src)), 16));
  } else if constexpr (is_same_v<From, float>) {
    return _mm256_castsi256_ps(load_32(src));
  } else {
    static_assert(is_same_v<From, double>);
    return to_floats(load_32(src), load_32(src + 32));
  }
}

// Four doubles with their low words reduced to one sticky bit. They then fit floats exactly, and
// those round to 16 bits as the doubles themselves do.
PK_AVX2_INLINE __m256i load_sticky(const std::byte* src) {
  const __m256i low_word = _mm256_set1_epi64x(0xffffffff);
  const __m256i bits = load_32(src);
  return (bits | _mm256_add_epi64(bits & low_word, low_word)) & ~low_word;
}

// Each float as a bfloat16, in the low half of its word.
PK_AVX2_INLINE __m256i round_to_bfloat16(__m256 floats) {
  const __m256i bits = _mm256_castps_si256(floats);
  const __m256i top = _mm256_srli_epi32(bits, 16);
  const __m256i half_step = _mm256_add_epi32(top & _mm256_set1_epi32(1), _mm256_set1_epi32(0x7fff));
  const __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, half_step), 16);
  const __m256i nan = (top & _mm256_set1_epi32(0x8000)) | _mm256_set1_epi32(0x7fc0);
  const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(floats, floats, _CMP_UNORD_Q));
  return _mm256_blendv_epi8(rounded, nan, is_nan);
}

// Sixteen floats as elements.
template <class To>
PK_AVX2_INLINE void store_floats(std::byte* dst, __m256 a, __m256 b) {
  if constexpr (is_same_v<To, uint8_t>) {
    const __m256i words = even_items<2>(_mm256_cvttps_epi32(a), _mm256_cvttps_epi32(b));
    store_16(dst, _mm256_castsi256_si128(even_items<1>(words, words)));
  } else if constexpr (is_same_v<To, int32_t>) {
    store_32(dst, _mm256_cvttps_epi32(a));
    store_32(dst + 32, _mm256_cvttps_epi32(b));
  } else if constexpr (is_same_v<To, Float16>) {
    store_16(dst, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
    store_16(dst + 16, _mm256_cvtps_ph(b, _MM_FROUND_TO_NEAREST_INT));
  } else if constexpr (is_same_v<To, BFloat16>) {
    store_32(dst, in_order(_mm256_packus_epi32(round_to_bfloat16(a), round_to_bfloat16(b))));
  } else {
    static_assert(is_same_v<To, float>);
    store_32(dst, _mm256_castps_si256(a));
    store_32(dst + 32, _mm256_castps_si256(b));
  }
}

// Whether any word of `a` or `b`, without its sign, is at least `low` and less than `high`.
PK_AVX2_INLINE bool any_within(__m256i a, __m256i b, int32_t low, int32_t high) {
  const __m256i magnitude = _mm256_set1_epi32(INT32_MAX);
  const __m256i start = _mm256_set1_epi32(low);
  const __m256i least = _mm256_min_epi32(_mm256_sub_epi32(a, start) & magnitude,
                                         _mm256_sub_epi32(b, start) & magnitude);
  return _mm256_movemask_epi8(_mm256_cmpgt_epi32(_mm256_set1_epi32(high - low), least)) != 0;
}

// The high words of eight doubles, in no particular order.
PK_AVX2_INLINE __m256i high_words(__m256i a, __m256i b) {
  return _mm256_castps_si256(
      _mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), 0xdd));
}

// Converts sixteen elements, unless one is a value that the instructions would get wrong. Mostly
// that is a signaling NaN, which F16C makes quiet. Quiet NaNs are common in data, and stay fast.
template <class To, class From>
PK_AVX2_INLINE bool try_convert_16(std::byte* dst, const std::byte* src) {
  if constexpr (is_same_v<From, int64_t>) {
    static_assert(is_same_v<To, int32_t>);
    store_32(dst, even_items<4>(load_32(src), load_32(src + 32)));
    store_32(dst + 32, even_items<4>(load_32(src + 64), load_32(src + 96)));
  } else if constexpr (is_same_v<To, int64_t>) {
    static_assert(is_same_v<From, int32_t>);
    for (int i = 0; i < 4; ++i) {
      store_32(dst + 32 * i, _mm256_cvtepi32_epi64(load_16(src + 16 * i)));
    }
  } else if constexpr (is_same_v<To, double>) {
    static_assert(is_same_v<From, float>);
    for (int i = 0; i < 4; ++i) {
      const __m128 floats = _mm_castsi128_ps(load_16(src + 16 * i));
      store_32(dst + 32 * i, _mm256_castpd_si256(_mm256_cvtps_pd(floats)));
    }
  } else if constexpr (is_same_v<From, double> && sizeof(To) == 2) {
    const __m256i a = load_sticky(src), b = load_sticky(src + 32);
    const __m256i c = load_sticky(src + 64), d = load_sticky(src + 96);
    // A subnormal bfloat16 would pass through a subnormal float, which is too short to be exact.
    constexpr int32_t kLow = is_same_v<To, Float16> ? 0x7ff00001 : (1023 - 135) << 20;
    constexpr int32_t kHigh = is_same_v<To, Float16> ? 0x7ff80000 : (1023 - 126) << 20;
    if (any_within(high_words(a, b), high_words(c, d), kLow, kHigh)) return false;
    store_floats<To>(dst, to_floats(a, b), to_floats(c, d));
  } else {
    if constexpr (is_same_v<From, float> && is_same_v<To, Float16>) {
      if (any_within(load_32(src), load_32(src + 32), 0x7f800001, 0x7fc00000)) return false;
    } else if constexpr (is_same_v<From, Float16>) {
      const __m256i payload = _mm256_sub_epi16(load_32(src), _mm256_set1_epi16(0x7c01));
      const __m256i signals =
          _mm256_cmpgt_epi16(_mm256_set1_epi16(0x1ff), payload & _mm256_set1_epi16(INT16_MAX));
      if (_mm256_movemask_epi8(signals) != 0) return false;
    }
    store_floats<To>(dst, load_floats<From>(src), load_floats<From>(src + 8 * kSize<From>));
  }
  return true;
}

template <class To, class From>
[[gnu::noinline, gnu::flatten]] void convert_scalars(std::byte* dst, int64_t dst_stride,
                                                     const std::byte* src, int64_t src_stride,
                                                     size_t count) {
  loops::map<cast<To, From>, From>(dst, dst_stride, src, src_stride, count);
}

template <class To, class From>
struct ConvertStep {
  static constexpr int64_t kItems = 16;
  static constexpr int64_t kToBytes = kSize<To>;
  static constexpr int64_t kSrcStride = kSize<From>;

  PK_AVX2_INLINE static void run(std::byte* dst, const std::byte* src) {
    if (!try_convert_16<To, From>(dst, src)) [[unlikely]] {
      convert_scalars<To, From>(dst, kToBytes, src, kSrcStride, kItems);
    }
  }
};

// Such a cast is one instruction, which hides behind the stores to a strided destination.
template <class To, class From>
constexpr bool kScalarIsCheap =
    std::is_arithmetic_v<From> &&
    (std::is_floating_point_v<To> || (std::is_integral_v<To> && std::is_integral_v<From>));

// Scalar casts to 16-bit floats take up to 4 ns each, so from this many a padded step is faster.
constexpr size_t kFewestToPad = 5;

template <class To, class From>
PK_AVX2_INLINE void convert_padded(std::byte* dst, int64_t dst_stride, const std::byte* src,
                                   int64_t src_stride, size_t count) {
  using Step = ConvertStep<To, From>;
  std::byte before[Step::kItems * sizeof(From)] = {};
  std::byte after[Step::kItems * sizeof(To)];
  select_move(sizeof(From))(before, kSize<From>, src, src_stride, count, sizeof(From));
  Step::run(after, before);
  select_move(sizeof(To))(dst, dst_stride, after, kSize<To>, count, sizeof(To));
}

template <class To, class From>
PK_AVX2 void convert(std::byte* dst, int64_t dst_stride, const std::byte* src, int64_t src_stride,
                     size_t count, size_t /*item_bytes*/) {
  using Step = ConvertStep<To, From>;
  if (count < Step::kItems) {
    if constexpr (is_same_v<To, Float16> || (is_same_v<To, BFloat16> && is_same_v<From, double>)) {
      if (count >= kFewestToPad)
        return convert_padded<To, From>(dst, dst_stride, src, src_stride, count);
    }
    convert_scalars<To, From>(dst, dst_stride, src, src_stride, count);
  } else if (dst_stride == kSize<To> && src_stride == kSize<From>) {
    run_steps<Step>(dst, src, static_cast<int64_t>(count));
  } else if (kScalarIsCheap<To, From> && dst_stride != kSize<To>) {
    convert_scalars<To, From>(dst, dst_stride, src, src_stride, count);
  } else {
    loops::run_in_blocks(dst, dst_stride, src, src_stride, count,
                         {.read = src_stride == kSize<From> ? nullptr : select_move(sizeof(From)),
                          .convert = convert<To, From>,
                          .write = dst_stride == kSize<To> ? nullptr : select_move(sizeof(To)),
                          .from_bytes = sizeof(From),
                          .to_bytes = sizeof(To)});
  }
}

// The run from `from`, if that is one of Froms.
template <class To, class... Froms>
RunFunction select_among(pk_dtype from) {
  return visit_dtype(from, []<class From>(From) -> RunFunction {
    if constexpr ((is_same_v<From, Froms> || ...)) return convert<To, From>;
    return nullptr;
  });
}

RunFunction select_convert(pk_dtype to, pk_dtype from) {
  switch (to) {
    case PK_UINT8:
      return select_among<uint8_t, float>(from);
    case PK_INT32:
      return select_among<int32_t, int64_t, float>(from);
    case PK_INT64:
      return select_among<int64_t, int32_t>(from);
    case PK_FLOAT16:
      return select_among<Float16, uint8_t, float, double>(from);
    case PK_BFLOAT16:
      return select_among<BFloat16, uint8_t, float, double>(from);
    case PK_FLOAT32:
      return select_among<float, uint8_t, int8_t, uint16_t, int16_t, int32_t, Float16, BFloat16,
                          double>(from);
    case PK_FLOAT64:
      return select_among<double, float>(from);
    default:
      return nullptr;
  }
}

}  // namespace

RunFunction select_avx2_run(Element to, Element from) {
  if (!kUsable) return nullptr;
  if (to == from) return select_move(to.bytes);
  if (to.dtype == from.dtype) return select_swap(to);
  return to.swapped || from.swapped ? nullptr : select_convert(to.dtype, from.dtype);
}

}  // namespace pk

#else

pk::RunFunction pk::select_avx2_run(Element /*to*/, Element /*from*/) { return nullptr; }

#endif
