// Telling the arrays of a batch apart, against a comparison of every two.
#include <random>

#include "copy/layout/disjoint.h"
#include "support/harness.h"

namespace pk::test {
namespace {

struct Arrays {
  void add(int64_t offset, std::initializer_list<std::pair<int64_t, int64_t>> dims, bool written) {
    constexpr Element kByte{PK_OPAQUE, 1, false};
    Layout layout(pointer_to(GiB + offset), nullptr, kByte, kByte);
    for (const auto& [extent, stride] : dims) layout.append({extent, stride, 0});
    operands.push_back({layout.dst_span(), written});
    regions.push_back(Region::dst_of(layout));
  }
  std::optional<Clash> search() const {
    return find_clash(operands, [&](size_t i) { return regions[i]; });
  }
  bool clash(size_t a, size_t b) const {
    int64_t budget = INT64_MAX;
    return a != b && (operands[a].written || operands[b].written) &&
           regions[a].meets(regions[b], budget);
  }

  std::vector<Operand> operands;
  std::vector<Region> regions;
};

TEST(a_clash_is_found_whenever_some_two_arrays_have_one) {
  std::mt19937 random(3);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  int clashes = 0;
  constexpr int kRounds = 2000;
  for (int round = 0; round < kRounds; ++round) {
    Arrays arrays;
    const int64_t row = 200 + below(200);
    for (int64_t count = 10 + below(15); count > 0; --count) {
      arrays.add(
          below(3 * row),
          {{1 + below(6), row * (1 + below(2)) + below(40) / 39}, {1 + below(3), 1 + below(3)}},
          below(3) == 0);
    }
    bool expected = false;
    for (size_t a = 0; a < arrays.operands.size(); ++a) {
      for (size_t b = 0; b < a; ++b) expected |= arrays.clash(a, b);
    }
    const Note note("round ", round);
    const auto found = arrays.search();
    CHECK_EQ(found.has_value(), expected);
    CHECK(!found || (found->certain && arrays.clash(found->first, found->second)));
    clashes += expected;
  }
  CHECK(clashes > kRounds / 10 && clashes < kRounds * 9 / 10);
}

// Comparing each two of these would use up the budget.
TEST(any_number_of_columns_tiles_or_channels_of_one_array_are_told_apart) {
  constexpr int64_t kCount = 40'000;
  Arrays columns;
  Arrays tiles;
  Arrays channels;
  for (int64_t i = 0; i < kCount; ++i) {
    columns.add(4 * i, {{10 + i % 7, 4 * kCount}, {4, 1}}, i % 5 != 0);
    tiles.add(i / 20'000 * 8 * 60'000 + i % 20'000 * 3, {{8, 60'000}, {3, 1}}, true);
    channels.add(i, {{3, 7 * kCount}, {5, kCount}}, true);
  }
  for (Arrays* arrays : {&columns, &tiles, &channels}) {
    CHECK(!arrays->search());
    arrays->add(5, {{1, 1}}, false);
    const auto found = arrays->search();
    CHECK(found && found->certain && std::max(found->first, found->second) == kCount);
  }
}

}  // namespace
}  // namespace pk::test
