#include "file/float_cast.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "copy/host/convert.h"

namespace pk {
namespace {

// The bits of the exponent, which are all set in an infinity and in a NaN. 0 for other types.
uint64_t exponent_of(int32_t dtype) {
  switch (dtype) {
    case PK_FLOAT16:
      return 0x7C00;
    case PK_BFLOAT16:
      return 0x7F80;
    case PK_FLOAT32:
      return 0x7F80'0000;
    case PK_FLOAT64:
      return 0x7FF0'0000'0000'0000;
    default:
      return 0;
  }
}

Element float_element(int32_t dtype) {
  if (exponent_of(dtype) == 0)
    fail(PK_ERROR_INVALID_VALUE, "The dtype %d is not a real floating type.", dtype);
  return {static_cast<pk_dtype>(dtype), dtype_bytes(dtype), false};
}

bool is_finite(const std::byte* value, Element element) {
  uint64_t bits = 0;
  std::memcpy(&bits, value, element.bytes);
  return (~bits & exponent_of(element.dtype)) != 0;
}

// Adding one to an exponent carries into the sign only if all its bits are set. That is tried for a
// whole word of floats at a time, in a loop that the compiler widens further.
bool are_finite(const std::byte* lines, size_t count, Element element) {
  uint64_t exponents = exponent_of(element.dtype);
  for (size_t width = 8 * element.bytes; width < 64; width *= 2) exponents |= exponents << width;
  const uint64_t ones = exponents & ~(exponents << 1);
  uint64_t sums[kCacheLine / sizeof(uint64_t)]{};
  for (size_t line = 0; line < count; ++line) {
    uint64_t words[std::size(sums)];
    std::memcpy(words, lines + line * kCacheLine, kCacheLine);
    for (size_t i = 0; i < std::size(sums); ++i) sums[i] |= (words[i] & exponents) + ones;
  }
  return std::ranges::none_of(sums, [&](uint64_t sum) { return (sum & ~exponents) != 0; });
}

}  // namespace

FloatCast::FloatCast(int32_t to, int32_t from)
    : to_(float_element(to)), from_(float_element(from)), run_(select_run(to_, from_)) {}

void FloatCast::convert(std::byte* dst, const std::byte* src, size_t file_bytes,
                        Store store) noexcept {
  const auto fill = [&](std::byte* block, size_t done, size_t bytes) {
    const std::byte* values = src + in_file(done);
    run_(block, static_cast<int64_t>(to_.bytes), values, static_cast<int64_t>(from_.bytes),
         bytes / to_.bytes, to_.bytes);
    if (to_.bytes <= from_.bytes) {
      const size_t lines = divide_up(bytes, kCacheLine);
      std::memset(block + bytes, 0, lines * kCacheLine - bytes);
      if (!are_finite(block, lines, to_) && has_overflow(block, values, bytes / to_.bytes))
        overflowed_ = true;
    }
  };
  assemble(dst, in_memory(file_bytes), fill, store);
}

bool FloatCast::has_overflow(const std::byte* results, const std::byte* src,
                             size_t count) const noexcept {
  for (size_t i = 0; i < count; ++i) {
    if (!is_finite(results + i * to_.bytes, to_) && is_finite(src + i * from_.bytes, from_))
      return true;
  }
  return false;
}

}  // namespace pk
