// Scalar casts among all dtypes, bit for bit as NumPy 2 makes them on x86-64, and as ml_dtypes does
// for bfloat16. Host loops and kernels share these, so nothing here calls a library.
//
//  - Every result is rounded once, to nearest, ties to even.
//  - Complex to real drops the imaginary part. Complex to bool asks whether either part is nonzero.
//  - Any bool byte but 0 is true.
//  - A NaN keeps its sign and the top of its payload. It becomes quiet between float32 and float64,
//    and loses its payload on the way to bfloat16, or from there to float16.
//  - A float becomes an integer by truncation toward zero. NumPy leaves NaN and values out of range
//    to the CPU; here they follow x86-64's vector instructions, on every machine:
//      int32, int64    the type's minimum.
//      uint32, uint64  0 from 2^N up. NaN and negative values give the bits of the signed type's
//                      result, so -1.0 gives the maximum and NaN gives 2^(N-1).
//      8 and 16 bits   the low bits of the int32 result: wrapped if that fits, else 0.
#pragma once

#include <cstdint>
#include <type_traits>

#include "pykernels.h"

#ifdef __CUDACC__
#define PK_HOST_DEVICE __host__ __device__
#else
#define PK_HOST_DEVICE
#endif

namespace pk {

struct Bool {
  uint8_t byte;
};
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
template <class Part>
struct Complex {
  Part real, imag;
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class Part>
inline constexpr bool kIsComplex<Complex<Part>> = true;

// Returns visit(T{}) for the scalar type T of `dtype`, or a value-initialized result if it has
// none.
template <class Visitor>
PK_HOST_DEVICE constexpr auto visit_dtype(int32_t dtype, Visitor visit) {
  // clang-format off
  switch (dtype) {
    case PK_BOOL:       return visit(Bool{});
    case PK_INT8:       return visit(int8_t{});
    case PK_INT16:      return visit(int16_t{});
    case PK_INT32:      return visit(int32_t{});
    case PK_INT64:      return visit(int64_t{});
    case PK_UINT8:      return visit(uint8_t{});
    case PK_UINT16:     return visit(uint16_t{});
    case PK_UINT32:     return visit(uint32_t{});
    case PK_UINT64:     return visit(uint64_t{});
    case PK_FLOAT16:    return visit(Float16{});
    case PK_BFLOAT16:   return visit(BFloat16{});
    case PK_FLOAT32:    return visit(float{});
    case PK_FLOAT64:    return visit(double{});
    case PK_COMPLEX64:  return visit(Complex<float>{});
    case PK_COMPLEX128: return visit(Complex<double>{});
    default:            return decltype(visit(Bool{})){};
  }
  // clang-format on
}

template <class T>
struct IsScalar {
  template <class U>
  PK_HOST_DEVICE constexpr bool operator()(U /*scalar*/) const {
    return std::is_same_v<T, U>;
  }
};

// The reverse: the dtype of a scalar type.
template <class T>
inline constexpr int32_t kDtypeOf = [] {
  int32_t dtype = 0;
  while (!visit_dtype(dtype, IsScalar<T>{})) ++dtype;
  return dtype;
}();

namespace cast_detail {

template <class To, class From>
PK_HOST_DEVICE inline To same_bits(From value) {
  return __builtin_bit_cast(To, value);
}

// An IEEE 754 binary format, with its constants in a word of at least 32 bits.
template <class WordType, int kExponentBits, int kFractionBits>
struct Ieee {
  using Word = WordType;
  static constexpr int kFraction = kFractionBits;
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr int kSignPosition = kExponentBits + kFractionBits;
  static constexpr Word kSign = Word{1} << kSignPosition;
  static constexpr Word kMinNormal = Word{1} << kFractionBits;
  static constexpr Word kInfinity = kSign - kMinNormal;
  static constexpr Word kQuietNan = kInfinity | kMinNormal >> 1;

  PK_HOST_DEVICE static constexpr Word power_of_two(int exponent) {
    return static_cast<Word>(exponent + kBias) << kFractionBits;
  }
};

template <class T>
struct Format;
template <>
struct Format<Float16> : Ieee<uint32_t, 5, 10> {};
template <>
struct Format<BFloat16> : Ieee<uint32_t, 8, 7> {};
template <>
struct Format<float> : Ieee<uint32_t, 8, 23> {};
template <>
struct Format<double> : Ieee<uint64_t, 11, 52> {};

// A choice made without a branch. GCC vectorizes no loop with float arithmetic under a condition.
template <class Word>
PK_HOST_DEVICE inline Word pick(bool condition, Word yes, Word no) {
  const Word mask = Word{0} - static_cast<Word>(condition);
  return (yes & mask) | (no & ~mask);
}

// Float16 to float or double. Exact, and a signaling NaN stays one.
template <class To>
PK_HOST_DEVICE inline To widen(Float16 value) {
  using Small = Format<Float16>;
  using Wide = Format<To>;
  using Word = typename Wide::Word;
  const uint32_t magnitude = value.bits & (Small::kSign - 1);
  const Word sign = static_cast<Word>(value.bits >> Small::kSignPosition) << Wide::kSignPosition;
  const Word shifted = static_cast<Word>(magnitude) << (Wide::kFraction - Small::kFraction);
#ifdef __CUDA_ARCH__
  // The arithmetic below would make a cast slower than memory. The instruction changes only NaNs.
  if constexpr (std::is_same_v<To, float>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide == wide ? wide : same_bits<float>(sign | shifted | Wide::kInfinity);
  }
#endif
  const To least = same_bits<To>(Wide::power_of_two(1 - Small::kBias - Small::kFraction));
  const Word subnormal = same_bits<Word>(static_cast<To>(static_cast<int32_t>(magnitude)) * least);

  Word bits = shifted + Wide::power_of_two(-Small::kBias);
  bits = pick(magnitude < Small::kMinNormal, subnormal, bits);
  bits = pick(magnitude >= Small::kInfinity, shifted | Wide::kInfinity, bits);
  return same_bits<To>(sign | bits);
}

// Float or double to Float16 or BFloat16.
template <class To, class From>
PK_HOST_DEVICE inline To narrow(From value) {
  using Small = Format<To>;
  using Wide = Format<From>;
  using Word = typename Wide::Word;
  constexpr int kDropped = Wide::kFraction - Small::kFraction;
  const Word magnitude = same_bits<Word>(value) & (Wide::kSign - 1);
  const Word sign = same_bits<Word>(value) >> Wide::kSignPosition << Small::kSignPosition;

  // Just under half a step, and one more if that would leave an odd result. A carry out of the
  // fraction correctly raises the exponent.
  const Word half_step = (Word{1} << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1);
  Word bits = (magnitude - Wide::power_of_two(-Small::kBias) + half_step) >> kDropped;

  if constexpr (Small::kBias != Wide::kBias) {
    // The last place of `anchor` is worth the least subnormal, so the addition does the rounding.
    const Word anchor = Wide::power_of_two(1 - Small::kBias + kDropped);
    const Word sum = same_bits<Word>(same_bits<From>(magnitude) + same_bits<From>(anchor));
    bits = pick(magnitude < Wide::power_of_two(1 - Small::kBias), sum - anchor, bits);
    bits = pick<Word>(magnitude >= Wide::power_of_two(Small::kBias + 1), Small::kInfinity, bits);
  }

  Word nan = Small::kQuietNan;
  if constexpr (std::is_same_v<To, Float16>) {
    const Word payload = magnitude >> kDropped & (Small::kMinNormal - 1);
    nan = Small::kInfinity | payload | static_cast<Word>(payload == 0);
  }
#ifdef __CUDA_ARCH__
  // As in `widen`, the device's instruction is right for all but NaNs.
  if constexpr (std::is_same_v<To, Float16>) {
    uint16_t rounded;
    if constexpr (std::is_same_v<From, float>) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    } else {
      asm("cvt.rn.f16.f64 %0, %1;" : "=h"(rounded) : "d"(value));
    }
    return {value == value ? rounded : static_cast<uint16_t>(sign | nan)};
  }
#endif
  return {static_cast<uint16_t>(sign | pick(magnitude > Wide::kInfinity, nan, bits))};
}

// A NaN from float to double or back, as CPUs convert it.
template <class To, class From>
PK_HOST_DEVICE inline To convert_nan(From value) {
  using Source = Format<From>;
  using Target = Format<To>;
  const uint64_t bits = same_bits<typename Source::Word>(value);
  const uint64_t sign = bits >> Source::kSignPosition << Target::kSignPosition;
  const uint64_t payload = bits << (64 - Source::kFraction) >> (64 - Target::kFraction);
  return same_bits<To>(static_cast<typename Target::Word>(sign | Target::kQuietNan | payload));
}

// Float or double to an integer, by the rule at the top of this file.
template <class To, class From>
PK_HOST_DEVICE inline To truncate(From value) {
  using Signed = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
  using Word = typename Format<From>::Word;
  constexpr auto kTopBit = std::make_unsigned_t<Signed>{1} << (8 * sizeof(Signed) - 1);
  constexpr auto kLimit = static_cast<From>(kTopBit);
  if constexpr (std::is_same_v<To, std::make_unsigned_t<Signed>>) {
    const bool high = value >= kLimit;
    const From lowered = value - same_bits<From>(pick<Word>(high, same_bits<Word>(kLimit), 0));
    return static_cast<To>(truncate<Signed>(lowered)) ^ pick<To>(high, kTopBit, 0);
  } else {
    const From magnitude = same_bits<From>(same_bits<Word>(value) & (Format<From>::kSign - 1));
    const Word safe = pick(magnitude < kLimit, same_bits<Word>(value), same_bits<Word>(-kLimit));
    return static_cast<To>(static_cast<Signed>(same_bits<From>(safe)));
  }
}

// A double that rounds to bfloat16 as `value` itself does. Low bits that a double cannot hold
// matter only in whether any is set, so they become one bit that it can.
template <class Integer>
PK_HOST_DEVICE inline double with_sticky_bit(Integer value) {
  constexpr Integer kLowBits = (1 << 11) - 1;
  const bool exact = value >> 53 == 0 || value >> 53 == static_cast<Integer>(-1);
  if (exact || (value & kLowBits) == 0) return static_cast<double>(value);
  return static_cast<double>((value & ~kLowBits) | (kLowBits + 1));
}

}  // namespace cast_detail

template <class To, class From>
PK_HOST_DEVICE inline To cast(From value) {
  using namespace cast_detail;
  using std::is_same_v;
  constexpr bool kToSmallFloat = is_same_v<To, Float16> || is_same_v<To, BFloat16>;

  if constexpr (is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsComplex<To>) {
    using Part = decltype(To::real);
    if constexpr (kIsComplex<From>) {
      return {cast<Part>(value.real), cast<Part>(value.imag)};
    } else {
      return {cast<Part>(value), 0};
    }
  } else if constexpr (kIsComplex<From>) {
    if constexpr (is_same_v<To, Bool>) {
      return {static_cast<uint8_t>(cast<Bool>(value.real).byte | cast<Bool>(value.imag).byte)};
    } else {
      return cast<To>(value.real);
    }
  } else if constexpr (is_same_v<From, Bool>) {
    return cast<To>(static_cast<uint8_t>(value.byte != 0));
  } else if constexpr (is_same_v<From, Float16>) {
    return cast<To>(widen<std::conditional_t<is_same_v<To, double>, double, float>>(value));
  } else if constexpr (is_same_v<From, BFloat16>) {
    uint32_t bits = uint32_t{value.bits} << 16;
    if constexpr (is_same_v<To, Float16>) {
      const uint32_t sign = bits & Format<float>::kSign;
      bits = pick((bits ^ sign) > Format<float>::kInfinity, sign | Format<float>::kQuietNan, bits);
    }
    return cast<To>(same_bits<float>(bits));
  } else if constexpr (is_same_v<To, Bool>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (std::is_floating_point_v<From>) {
    if constexpr (kToSmallFloat) {
      return narrow<To>(value);
    } else if constexpr (std::is_integral_v<To>) {
      return truncate<To>(value);
    } else {
#ifdef __CUDA_ARCH__
      if (value != value) return convert_nan<To>(value);  // PTX promises no particular NaN
#endif
      return static_cast<To>(value);
    }
  } else if constexpr (!kToSmallFloat) {
    return static_cast<To>(value);
  } else if constexpr (is_same_v<To, Float16> || sizeof(From) <= 2) {
    return narrow<To>(static_cast<float>(value));  // exact, or far beyond the range of a float16
  } else if constexpr (sizeof(From) == 4) {
    return narrow<To>(static_cast<double>(value));
  } else {
    return narrow<To>(with_sticky_bit(value));
  }
}

}  // namespace pk
