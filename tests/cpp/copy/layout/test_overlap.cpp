// Whether strided arrays share a byte, against the sets of their bytes.
#include <random>
#include <set>

#include "base/bytes.h"
#include "copy/layout/overlap.h"
#include "support/array_support.h"

namespace pk::test {
namespace {

constexpr uintptr_t kBase = uintptr_t{1} << 40;

Layout layout_of(int64_t distance, size_t dst_item, size_t src_item, const std::vector<Dim>& dims) {
  Layout layout(pointer_to(kBase), pointer_to(kBase + static_cast<uintptr_t>(distance)),
                record(dst_item), record(src_item));
  for (const Dim& dim : dims) layout.append(dim);
  return layout;
}

std::set<uintptr_t> bytes_of(const Layout& layout, const void* first, size_t item,
                             int64_t Dim::* end) {
  std::set<uintptr_t> bytes;
  for (size_t byte = 0; byte < item; ++byte) bytes.insert(address(first) + byte);
  for (const Dim& dim : std::span(layout.dims, static_cast<size_t>(layout.ndim))) {
    const std::set<uintptr_t> inner = bytes;
    for (int64_t i = 1; i < dim.extent; ++i) {
      for (const uintptr_t at : inner) bytes.insert(at + static_cast<uintptr_t>(i * (dim.*end)));
    }
  }
  return bytes;
}

TEST(random_arrays_meet_exactly_when_they_share_a_byte) {
  constexpr int kTrials = 5000;
  std::mt19937 random(4);  // NOLINT(bugprone-random-generator-seed): the same cases every time
  const auto between = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  int met = 0;
  int interleaved = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Note note("trial ", trial);
    std::vector<Dim> dims(static_cast<size_t>(between(0, 3)));
    for (Dim& dim : dims) {
      const int64_t stride = between(-60, 60);
      dim = {between(1, 4), stride, between(0, 1) == 0 ? stride : between(-60, 60)};
    }
    const int64_t distance = between(-50, 50);
    const auto dst_item = static_cast<size_t>(between(1, 6));
    const Layout layout = layout_of(distance, dst_item, static_cast<size_t>(between(1, 6)), dims);
    const auto written = bytes_of(layout, layout.dst, layout.to.bytes, &Dim::dst_stride);
    const auto read = bytes_of(layout, layout.src, layout.from.bytes, &Dim::src_stride);
    const bool shared = std::ranges::any_of(read, [&](auto at) { return written.contains(at); });

    int64_t budget = INT64_MAX;
    CHECK_EQ(Region::dst_of(layout).meets(Region::src_of(layout), budget), shared);
    CHECK_EQ(Region::src_of(layout).meets(Region::dst_of(layout), budget), shared);
    CHECK_EQ(ends_overlap(layout), shared);
    met += shared;
    interleaved +=
        !shared && *written.begin() < *read.rbegin() && *read.begin() < *written.rbegin();
  }
  CHECK(met > kTrials / 10 && interleaved > kTrials / 10);
}

TEST(slices_of_one_huge_array_are_told_apart_in_a_few_steps) {
  constexpr int64_t kSide = 10'000;
  constexpr int64_t kRow = 8 * kSide;
  constexpr int64_t kPlane = 2 * kRow * kSide;
  const std::vector<Dim> dims = {
      {kSide, kPlane, kPlane}, {kSide, 2 * kRow, 2 * kRow}, {kSide, 8, 8}};
  for (const auto& [distance, shared] :
       {std::pair{int64_t{4}, false}, {kRow, false}, {3, true}, {5, true}, {kPlane, true}}) {
    const Note note("distance ", distance);
    const Layout layout = layout_of(distance, 4, 4, dims);
    int64_t budget = 20;
    CHECK_EQ(Region::dst_of(layout).meets(Region::src_of(layout), budget), shared);
    CHECK(budget >= 0);
  }
}

TEST(when_the_budget_runs_out_arrays_count_as_overlapping) {
  const Layout even_and_odd = layout_of(1, 1, 1, {{1'000'000, 14, 22}});
  for (const int64_t given : {int64_t{10}, INT64_MAX}) {
    int64_t budget = given;
    const bool meets = Region::dst_of(even_and_odd).meets(Region::src_of(even_and_odd), budget);
    CHECK_EQ(meets, given == 10);
    CHECK_EQ(budget < 0, given == 10);
  }
  CHECK(ends_overlap(even_and_odd));
}

}  // namespace
}  // namespace pk::test
