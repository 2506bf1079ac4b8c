// Scalar casts and the runs built from them. tests/python/copy/test_casts.py compares values with
// NumPy.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "copy/host/convert.h"
#include "kernels/cast.h"
#include "support/convert_support.h"
#include "support/harness.h"

namespace pk {
namespace {

using test::cast_one;
using test::every_element;
using Bytes = std::vector<std::byte>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Checks each finite value of a 16-bit float, and the halfway point to the next.
template <class Small, class Wide>
void check_rounding(uint16_t infinity) {
  const auto value = [](int bits) { return cast<Wide>(Small{static_cast<uint16_t>(bits)}); };
  for (int bits = 0; bits < infinity; ++bits) {
    const Wide low = value(bits);
    const Wide step = bits + 1 < infinity ? value(bits + 1) - low : low - value(bits - 1);
    const Wide tie = low + step / 2;
    CHECK_EQ(cast<Small>(low).bits, bits);
    CHECK_EQ(cast<Small>(-low).bits, bits | 0x8000);
    CHECK_EQ(cast<Small>(std::nextafter(tie, Wide{0})).bits, bits);
    CHECK_EQ(cast<Small>(tie).bits, bits + bits % 2);
    CHECK_EQ(cast<Small>(std::nextafter(tie, static_cast<Wide>(kInfinity))).bits, bits + 1);
  }
  CHECK_EQ(cast<Small>(std::numeric_limits<Wide>::max()).bits, infinity);
}

TEST(small_floats_round_once_to_nearest_even) {
  CHECK_EQ(cast<double>(Float16{0x3c00}), 1.0);
  CHECK_EQ(cast<double>(Float16{0x0001}), 0x1p-24);
  CHECK_EQ(cast<double>(BFloat16{0x0001}), 0x1p-133);
  check_rounding<Float16, float>(0x7c00);
  check_rounding<Float16, double>(0x7c00);
  check_rounding<BFloat16, float>(0x7f80);
  check_rounding<BFloat16, double>(0x7f80);
}

TEST(wide_integers_round_once_to_bfloat16) {
  constexpr int64_t kTie = (int64_t{1} << 60) + (int64_t{1} << 52);
  CHECK_EQ(cast<BFloat16>(kTie).bits, 0x5d80);
  CHECK_EQ(cast<BFloat16>(kTie + 1).bits, 0x5d81);
  CHECK_EQ(cast<BFloat16>(-kTie - 1).bits, 0xdd81);
  CHECK_EQ(cast<BFloat16>(-kTie + 1).bits, 0xdd80);
  CHECK_EQ(cast<BFloat16>(UINT64_MAX).bits, 0x5f80);
  CHECK_EQ(cast<BFloat16>((1 << 30) + (1 << 22) + 1).bits, 0x4e81);
}

TEST(a_nan_stays_one_however_little_of_its_payload_fits) {
  const auto nan = std::bit_cast<float>(0xff800001U);
  CHECK_EQ(cast<Float16>(nan).bits, 0xfc01);
  CHECK_EQ(cast<BFloat16>(nan).bits, 0xffc0);
  CHECK_EQ(std::bit_cast<uint32_t>(cast<float>(Float16{0xfc01})), 0xff802000U);
}

TEST(the_nan_conversion_of_kernels_matches_the_hosts) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 1000; ++i) {
    const auto wide = std::bit_cast<double>(random() | 0x7ff0000000000001U);
    const auto small = std::bit_cast<float>(static_cast<uint32_t>(random()) | 0x7f800001U);
    CHECK_EQ(std::bit_cast<uint32_t>(cast_detail::convert_nan<float>(wide)),
             std::bit_cast<uint32_t>(cast<float>(wide)));
    CHECK_EQ(std::bit_cast<uint64_t>(cast_detail::convert_nan<double>(small)),
             std::bit_cast<uint64_t>(cast<double>(small)));
  }
}

TEST(floats_that_fit_no_integer_follow_the_documented_rule) {
  for (const double value : {kNan, -kInfinity, -1e30}) {
    CHECK_EQ(cast<int64_t>(value), INT64_MIN);
    CHECK_EQ(cast<int32_t>(value), INT32_MIN);
    CHECK_EQ(cast<uint64_t>(value), uint64_t{1} << 63);
    CHECK_EQ(cast<uint32_t>(value), uint32_t{1} << 31);
    CHECK_EQ(cast<int16_t>(value), 0);
  }
  CHECK_EQ(cast<int32_t>(0x1p31 - 0.5), INT32_MAX);
  CHECK_EQ(cast<int32_t>(0x1p31), INT32_MIN);
  CHECK_EQ(cast<uint32_t>(0x1p32 - 0.5), UINT32_MAX);
  CHECK_EQ(cast<uint32_t>(0x1p32), 0);
  CHECK_EQ(cast<uint64_t>(kInfinity), 0);
  CHECK_EQ(cast<uint64_t>(-1.5F), UINT64_MAX);
  CHECK_EQ(cast<uint8_t>(300.0F), 44);
}

TEST(any_set_bit_of_a_bool_and_either_part_of_a_complex_is_true) {
  CHECK_EQ(cast<float>(Bool{0x80}), 1.0F);
  CHECK_EQ(cast<Bool>(Complex<float>{0, 2}).byte, 1);
  CHECK_EQ(cast<Bool>(Complex<float>{-0.0F, 0}).byte, 0);
  CHECK_EQ(cast<Bool>(kNan).byte, 1);
}

// ---- Runs

// `count` items at an odd address, among random bytes.
struct Run {
  Run(Element element, int64_t stride, int64_t count) : stride(stride) {
    const int64_t reach = (count - 1) * std::abs(stride);
    bytes.resize(1 + static_cast<size_t>(reach) + element.bytes);
    std::minstd_rand random(static_cast<uint32_t>(bytes.size()));
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    start = 1 + (stride < 0 ? reach : 0);
  }
  std::byte* at(int64_t i) { return bytes.data() + start + i * stride; }

  Bytes bytes;
  int64_t start;
  int64_t stride;
};

void check_runs(Element to, Element from, int64_t count) {
  const auto out = static_cast<int64_t>(to.bytes);
  const auto in = static_cast<int64_t>(from.bytes);
  const int64_t strides[][2] = {{out, in}, {out, 0}, {out, -in}, {out + 3, in}, {-out - 1, in + 1}};
  for (const auto& [dst_stride, src_stride] : strides) {
    const test::Note note("dtype ", from.dtype, from.swapped ? " swapped" : "", " by ", src_stride,
                          " to dtype ", to.dtype, to.swapped ? " swapped" : "", " by ", dst_stride);
    Run src(from, src_stride, count);
    Run dst(to, dst_stride, count + 1);
    Run expected = dst;
    for (int64_t i = 0; i < count; ++i) cast_one(expected.at(i), to, src.at(i), from);
    for (const auto select : {select_portable_run, select_run}) {
      Run actual = dst;
      select(to, from)(actual.at(0), dst_stride, src.at(0), src_stride, static_cast<size_t>(count),
                       to.bytes);
      CHECK(actual.bytes == expected.bytes);
    }
  }
}

TEST(runs_match_scalar_casts_for_every_pair_stride_and_byte_order) {
  const std::vector<Element> elements = every_element();
  CHECK_EQ(elements.size(), 2 * 15 - 3);
  for (const Element to : elements) {
    for (const Element from : elements) {
      const auto block_items = static_cast<int64_t>(4096 / std::max(to.bytes, from.bytes));
      check_runs(to, from, block_items + 43);
    }
  }
}

TEST(opaque_items_of_any_size_move_whole) {
  for (size_t bytes = 1; bytes <= 70; ++bytes) {
    const Element element{PK_OPAQUE, bytes, false};
    check_runs(element, element, 37);
  }
}

TEST(only_real_dtypes_have_a_size) {
  CHECK_EQ(dtype_bytes(PK_BFLOAT16), 2);
  CHECK_EQ(dtype_bytes(PK_COMPLEX128), 16);
  for (const int32_t dtype : {int32_t{PK_OPAQUE}, -1, 5, 27}) CHECK_EQ(dtype_bytes(dtype), 0);
}

}  // namespace
}  // namespace pk
