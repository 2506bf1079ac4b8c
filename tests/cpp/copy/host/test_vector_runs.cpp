// The runs that have vector code, and the portable ones that stand in for them, against scalar
// casts.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "copy/host/convert.h"
#include "copy/host/convert_avx2.h"
#include "support/convert_support.h"
#include "support/harness.h"

namespace pk {
namespace {

using Bytes = std::vector<std::byte>;

struct Pair {
  Element to, from;
};

Element native(pk_dtype dtype) { return {dtype, dtype_bytes(dtype), false}; }

std::vector<Pair> conversions() {
  std::vector<Pair> pairs;
  const auto add = [&](pk_dtype to, std::initializer_list<pk_dtype> froms) {
    for (const pk_dtype from : froms) pairs.push_back({native(to), native(from)});
  };
  add(PK_UINT8, {PK_FLOAT32});
  add(PK_INT32, {PK_INT64, PK_FLOAT32});
  add(PK_INT64, {PK_INT32});
  add(PK_FLOAT16, {PK_UINT8, PK_FLOAT32, PK_FLOAT64});
  add(PK_BFLOAT16, {PK_UINT8, PK_FLOAT32, PK_FLOAT64});
  add(PK_FLOAT32,
      {PK_UINT8, PK_INT8, PK_UINT16, PK_INT16, PK_INT32, PK_FLOAT16, PK_BFLOAT16, PK_FLOAT64});
  add(PK_FLOAT64, {PK_FLOAT32});
  return pairs;
}

std::vector<Pair> every_pair() {
  std::vector<Pair> pairs = conversions();
  for (const size_t bytes : {1, 2, 4, 8}) {
    pairs.push_back({{PK_OPAQUE, bytes, false}, {PK_OPAQUE, bytes, false}});
  }
  for (const pk_dtype dtype : {PK_INT16, PK_FLOAT32, PK_FLOAT64, PK_COMPLEX64, PK_COMPLEX128}) {
    pairs.push_back({native(dtype), {dtype, dtype_bytes(dtype), true}});
  }
  return pairs;
}

// The destination is `offset` bytes past an aligned address, with sentinels around each element.
void check_run(const Pair& pair, int64_t dst_stride, const std::byte* src, int64_t src_stride,
               int64_t count, int64_t offset = 0) {
  const auto& [to, from] = pair;
  const test::Note note(count, " of dtype ", from.dtype, " by ", src_stride, " to dtype ", to.dtype,
                        " by ", dst_stride);
  constexpr int64_t kMargin = 128;
  const int64_t start = kMargin + offset;
  const Bytes blank(static_cast<size_t>(start + count * dst_stride + kMargin), std::byte{0xa5});
  Bytes expected = blank;
  for (int64_t i = 0; i < count; ++i) {
    test::cast_one(expected.data() + start + i * dst_stride, to, src + i * src_stride, from);
  }
  for (const auto select : {select_portable_run, select_run}) {
    const test::Note which(select == select_run ? "fastest" : "portable");
    Bytes actual = blank;
    select(to, from)(actual.data() + start, dst_stride, src, src_stride, static_cast<size_t>(count),
                     to.bytes);
    CHECK(std::memcmp(actual.data(), expected.data(), actual.size()) == 0);
  }
}

TEST(a_cpu_with_avx2_gets_vector_runs) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) SKIP("this CPU has no AVX2");
  for (const auto& [to, from] : every_pair()) {
    CHECK(select_run(to, from) == select_avx2_run(to, from));
    CHECK(select_run(to, from) != select_portable_run(to, from));
  }
#else
  SKIP("this CPU is not x86-64");
#endif
}

// ---- Values

template <class Word>
void check_values(const std::vector<Word>& values) {
  for (const Pair& pair : conversions()) {
    if (pair.from.bytes != sizeof(Word)) continue;
    check_run(pair, static_cast<int64_t>(pair.to.bytes),
              reinterpret_cast<const std::byte*>(values.data()), sizeof(Word),
              static_cast<int64_t>(values.size()));
  }
}

// An unusual value sends its whole vector through the scalar cast, which would hide the errors of
// its neighbours. So each value gets a vector to itself, in a lane that changes.
template <class Word>
void check_each_alone(const std::vector<Word>& values) {
  constexpr size_t kLanes = 16;
  std::minstd_rand random(1);
  std::vector<Word> spread(values.size() * kLanes);
  for (size_t i = 0; i < values.size(); ++i) spread[i * kLanes + random() % kLanes] = values[i];
  check_values(spread);
}

template <class Word>
std::vector<Word> every_value() {
  std::vector<Word> values(size_t{1} << 8 * sizeof(Word));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Word>(i);
  return values;
}

TEST(every_pattern_of_8_and_16_bits_converts_as_a_scalar_does) {
  check_values(every_value<uint8_t>());
  check_values(every_value<uint16_t>());
  check_each_alone(every_value<uint16_t>());
}

// Ties at every place of the fraction, toward odd and even, and their neighbours. With the extreme
// exponents these are also the zeros, subnormals, infinities and both kinds of NaN.
template <class Word>
void check_ties(int fraction_bits, const std::vector<Word>& exponents) {
  constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  std::vector<Word> values;
  for (const Word exponent : exponents) {
    for (int place = 0; place < fraction_bits; ++place) {
      const Word base = exponent << fraction_bits;
      const Word half = Word{1} << place;
      for (const Word tie : {base + half, base + 3 * half, base - half}) {
        for (const Word value : {tie - 1, tie, tie + 1}) {
          values.insert(values.end(), {value, value ^ kSign});
        }
      }
    }
  }
  check_each_alone(values);
}

TEST(ties_and_special_floats_convert_as_scalars_do) {
  std::vector<uint32_t> exponents = {0, 1, 2, 254, 255};
  for (int power = -27; power <= 33; ++power) exponents.push_back(127 + power);
  check_ties(23, exponents);
}

TEST(ties_and_special_doubles_convert_as_scalars_do) {
  std::vector<uint64_t> exponents = {0, 1, 2046, 2047};
  for (int power = -137; power <= -124; ++power) exponents.push_back(1023 + power);
  for (int power = -27; power <= -13; ++power) exponents.push_back(1023 + power);
  for (const int power : {-151, -150, -149, 0, 15, 16, 127, 128, 129}) {
    exponents.push_back(1023 + power);
  }
  check_ties(52, exponents);
}

TEST(random_bits_convert_as_scalars_do) {
  std::mt19937_64 random(2);
  std::vector<uint64_t> wide(100'000);
  for (uint64_t& value : wide) value = random();
  check_values(wide);
  check_values(std::vector<uint32_t>(wide.begin(), wide.end()));
  // Few random doubles are in the range of a float16.
  for (uint64_t& value : wide) value = (value & 0x800fffffffffffff) | (995 + random() % 46) << 52;
  check_values(wide);
}

// ---- Lengths, strides and edges

// Random bytes between two pages that fault.
class Guarded {
 public:
  Guarded() {
    void* pages = mmap(nullptr, kBytes + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    begin_ = static_cast<std::byte*>(pages) + page_;
    CHECK_EQ(mprotect(begin_, kBytes, PROT_READ | PROT_WRITE), 0);
    std::minstd_rand random(3);
    std::generate_n(begin_, kBytes, [&] { return static_cast<std::byte>(random()); });
  }
  ~Guarded() { munmap(begin_ - page_, kBytes + 2 * page_); }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;

  const std::byte* begin() const { return begin_; }
  const std::byte* end() const { return begin_ + kBytes; }

 private:
  static constexpr size_t kBytes = size_t{512} << 10;
  size_t page_ = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::byte* begin_;
};

// With the source against each guard page, and then unaligned.
void check_at_edges(const Guarded& memory, const Pair& pair, int64_t count) {
  const auto out = static_cast<int64_t>(pair.to.bytes);
  const auto in = static_cast<int64_t>(pair.from.bytes);
  const int64_t strides[][2] = {{out, in},     {out, -in},     {out, 2 * in},    {out, 3 * in},
                                {out, 4 * in}, {out, 0},       {out, -2 * in},   {out, in + 1},
                                {2 * out, in}, {out + 1, -in}, {3 * out, 2 * in}};
  for (const auto& [dst_stride, src_stride] : strides) {
    const int64_t reach = std::max<int64_t>(count - 1, 0) * std::abs(src_stride);
    const int64_t first = src_stride < 0 ? reach : 0;
    const int64_t span = count > 0 ? reach + in : 0;
    check_run(pair, dst_stride, memory.begin() + first, src_stride, count);
    check_run(pair, dst_stride, memory.end() - span + first, src_stride, count, 1);
    check_run(pair, dst_stride, memory.begin() + 1 + count % 31 + first, src_stride, count,
              count % 29);
  }
}

TEST(runs_of_any_length_stay_within_their_elements) {
  const Guarded memory;
  for (const Pair& pair : every_pair()) {
    for (int64_t count = 0; count <= 70; ++count) check_at_edges(memory, pair, count);
    check_at_edges(memory, pair, 4096 + 7);  // whole blocks, and then less than a vector
  }
}

}  // namespace
}  // namespace pk
