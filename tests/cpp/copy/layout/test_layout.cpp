// Layouts, and the host walk over them.
#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "copy/host/convert.h"
#include "copy/host/walk.h"
#include "copy/layout/layout.h"
#include "copy/layout/view.h"
#include "support/harness.h"

namespace pk {
namespace {

using Bytes = std::vector<std::byte>;
using Numbers = std::vector<int64_t>;
using Dims = std::vector<Dim>;

constexpr Element kByte{PK_UINT8, 1, false};
constexpr Element kFloat{PK_FLOAT32, 4, false};
constexpr Element kDouble{PK_FLOAT64, 8, false};

// Addresses for the tests that look only at geometry.
std::byte memory[4096];
std::byte* const kDst = memory + 1024;
std::byte* const kSrc = memory + 3072;

struct Array {
  std::byte* data;
  Numbers shape;
  Numbers strides = {};  // empty for C order
  Element element = kFloat;

  pk_view view() const {
    return {sizeof(pk_view),
            data,
            shape.data(),
            strides.empty() ? nullptr : strides.data(),
            static_cast<int32_t>(shape.size()),
            element.dtype,
            element.bytes,
            element.swapped};
  }
};

Layout layout_of(const Array& dst, const Array& src) { return make_layout(dst.view(), src.view()); }

Dims dims_of(const Layout& layout) { return {layout.dims, layout.dims + layout.ndim}; }

bool is_refused(const pk_view& dst, const pk_view& src, const std::string& words) {
  try {
    make_layout(dst, src);
  } catch (const Error& error) {
    const std::string message = error.what();
    return error.code() == PK_ERROR_INVALID_VALUE && message.ends_with('.') &&
           message.find(words) != std::string::npos;
  }
  return false;
}

bool is_refused(const Array& dst, const Array& src, const std::string& words) {
  return is_refused(dst.view(), src.view(), words);
}

TEST(dense_arrays_become_one_plain_run) {
  const Layout layout = layout_of({kDst, {2, 1, 3, 4}}, {kSrc, {2, 1, 3, 4}});
  CHECK_EQ(dims_of(layout), (Dims{{24, 4, 4}}));
  CHECK(is_plain(layout));
}

TEST(ends_that_are_transposed_and_reversed_alike_are_plain) {
  const Layout layout = layout_of({kDst, {3, 5}, {-4, 12}}, {kSrc, {3, 5}, {-4, 12}});
  CHECK(is_plain(layout));
  CHECK(layout.dst == kDst - 8 && layout.src == kSrc - 8);
}

TEST(gaps_conversion_and_byte_order_are_not_plain) {
  CHECK(!is_plain(layout_of({kDst, {4}, {8}}, {kSrc, {4}, {8}})));
  CHECK(!is_plain(layout_of({kDst, {4}}, {kSrc, {4}, {-4}})));
  CHECK(!is_plain(layout_of({kDst, {4}}, {kSrc, {4}, {}, {PK_INT32, 4, false}})));
  CHECK(!is_plain(layout_of({kDst, {4}}, {kSrc, {4}, {}, {PK_FLOAT32, 4, true}})));
}

TEST(byte_order_means_nothing_for_single_bytes_and_opaque_items) {
  CHECK(is_plain(layout_of({kDst, {4}, {}, kByte}, {kSrc, {4}, {}, {PK_UINT8, 1, true}})));
  CHECK(is_plain(
      layout_of({kDst, {4}, {}, {PK_OPAQUE, 6, false}}, {kSrc, {4}, {}, {PK_OPAQUE, 6, true}})));
}

TEST(a_single_element_is_a_plain_run_whatever_its_strides) {
  const Layout layout = layout_of({kDst, {}}, {kSrc, {1, 1}, {INT64_MIN, INT64_MAX}});
  CHECK_EQ(dims_of(layout), (Dims{{1, 4, 4}}));
  CHECK(is_plain(layout));
}

TEST(empty_arrays_need_no_data) {
  const Numbers shape = {INT64_MAX, 0, INT64_MAX};
  const Layout layout = layout_of({nullptr, shape}, {nullptr, shape});
  CHECK_EQ(layout.ndim, 1);
  CHECK_EQ(layout.count(), 0);
  CHECK_EQ(layout.dst_span().bytes + layout.src_span().bytes, 0);
  CHECK_EQ(layout_of({nullptr, {0, 3}}, {kSrc, {1, 3}}).count(), 0);
  copy_range(layout, 0, 0);
}

TEST(sources_broadcast_as_in_numpy) {
  CHECK_EQ(dims_of(layout_of({kDst, {2, 3}}, {kSrc, {}})), (Dims{{6, 4, 0}}));
  CHECK_EQ(dims_of(layout_of({kDst, {2, 3}}, {kSrc, {3}})), (Dims{{2, 12, 0}, {3, 4, 4}}));
  CHECK_EQ(dims_of(layout_of({kDst, {2, 3}}, {kSrc, {1, 1, 2, 1}})), (Dims{{2, 12, 4}, {3, 4, 0}}));
}

TEST(spans_run_from_the_lowest_byte_to_the_highest) {
  const Layout layout = layout_of({kDst, {3, 2}, {-40, 8}}, {kSrc, {3, 2}, {16, -8}, kDouble});
  CHECK(layout.dst_span().begin == kDst - 80);
  CHECK_EQ(layout.dst_span().bytes, 92);
  CHECK(layout.src_span().begin == kSrc - 8);
  CHECK_EQ(layout.src_span().bytes, 48);
}

TEST(a_destination_stride_of_zero_keeps_the_last_index) {
  const Layout layout = layout_of({kDst, {5, 3}, {0, 4}}, {kSrc, {5, 3}});
  CHECK_EQ(dims_of(layout), (Dims{{3, 4, 4}}));
  CHECK(layout.src == kSrc + 48);
}

TEST(a_destination_that_overlaps_itself_is_noticed) {
  const auto overlaps = [](const Numbers& strides) {
    return dst_overlaps_itself(layout_of({kDst, {3, 4}, strides}, {kSrc, {3, 4}}));
  };
  CHECK(!overlaps({16, 4}) && !overlaps({-4, 12}) && !overlaps({28, 8}));
  CHECK(overlaps({15, 4}) && overlaps({4, 4}) && overlaps({100, 3}));
}

TEST(the_last_write_to_a_shared_destination_element_wins) {
  constexpr int64_t kRows = 30000;  // many tiles, had the order been free
  Bytes source(3 * kRows);
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i % 251);
  Bytes result(kRows + 2);
  Bytes expected = result;
  for (size_t i = 0; i < source.size(); ++i)
    expected[i / 3 + i % 3] = source[i / 3 + i % 3 * kRows];
  const Layout layout = layout_of({result.data(), {kRows, 3}, {1, 1}, kByte},
                                  {source.data(), {kRows, 3}, {1, kRows}, kByte});
  copy_range(layout, 0, layout.count());
  CHECK(result == expected);
}

TEST(each_side_merges_what_its_own_end_allows) {
  const Layout layout = layout_of({kDst, {3, 4}, {32, 4}}, {kSrc, {3, 4}, {-32, -8}, kDouble});
  CHECK_EQ(dims_of(gather_side(layout, memory, kFloat)), (Dims{{12, 4, -8}}));
  CHECK_EQ(dims_of(scatter_side(layout, memory, kFloat)), (Dims{{3, 32, 16}, {4, 4, 4}}));
}

TEST(the_most_dimensions_are_accepted) {
  Numbers shape(PK_MAX_DIMS, 1);
  shape.front() = shape.back() = 2;
  CHECK_EQ(layout_of({kDst, shape}, {kSrc, shape}).count(), 4);
  shape.push_back(1);
  CHECK(is_refused({kDst, shape}, {kSrc, {}}, "destination has 65 dimensions"));
}

TEST(shapes_that_do_not_broadcast_are_both_shown) {
  CHECK(is_refused({kDst, {2, 3}}, {kSrc, {2}}, "shape (2,) to a destination of shape (2, 3)"));
  CHECK(is_refused({kDst, {3}}, {kSrc, {2, 3}}, "shape (2, 3) to a destination of shape (3,)"));
  CHECK(is_refused({kDst, {}}, {kSrc, {0}}, "shape (0,) to a destination of shape ()"));
  CHECK(is_refused({kDst, {1}}, {kSrc, {3}}, "broadcast"));
  CHECK(is_refused({kDst, {0}}, {kSrc, {3}}, "broadcast"));
}

TEST(malformed_views_are_refused_at_either_end) {
  const Array good{kDst, {2, 3}};
  const auto check = [&](auto spoil, const std::string& words) {
    const test::Note note(words);
    pk_view bad = good.view();
    spoil(bad);
    CHECK(is_refused(bad, good.view(), "destination" + words));
    CHECK(is_refused(good.view(), bad, "source" + words));
  };
  const Numbers negative = {0, -3};
  check([](pk_view& view) { view.struct_size = 0; }, "'s struct_size is 0");
  check([](pk_view& view) { view.ndim = -1; }, " has -1 dimensions");
  check([](pk_view& view) { view.shape = nullptr; }, "'s ndim is 2, but its shape is NULL");
  check([](pk_view& view) { view.data = nullptr; }, " has shape (2, 3), but its data is NULL");
  check([](pk_view& view) { view.dtype = 5; }, "'s dtype is 5");
  check([&](pk_view& view) { view.shape = negative.data(); }, "'s shape (0, -3) has a negative");
}

TEST(opaque_items_copy_only_to_their_like) {
  const auto opaque = [](size_t bytes) { return Array{kSrc, {2}, {}, {PK_OPAQUE, bytes, false}}; };
  CHECK(is_refused({kDst, {2}}, opaque(4), "4-byte opaque items to 4-byte numbers"));
  CHECK(is_refused(opaque(4), {kDst, {2}}, "4-byte numbers to 4-byte opaque items"));
  CHECK(is_refused(opaque(3), opaque(5), "5-byte opaque items to 3-byte opaque items"));
  CHECK(is_refused(opaque(0), opaque(0), "item_bytes"));
  CHECK(is_refused(opaque(SIZE_MAX), opaque(SIZE_MAX), "item_bytes"));
}

TEST(sizes_and_addresses_that_overflow_are_refused) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  const Array scalar{kSrc, {}};
  CHECK(is_refused({kDst, {kHuge}}, scalar, "too large"));
  CHECK(is_refused({kDst, {kHuge, 4}, {0, 0}, kByte}, scalar, "too large"));
  CHECK(is_refused({kDst, {kHuge}, {}, kByte}, scalar, "too large"));
  for (const Numbers& strides :
       {Numbers{INT64_MAX, 4}, {4, INT64_MIN}, {kHuge / 2, kHuge}, {4, -kHuge}}) {
    CHECK(is_refused({kDst, {3, 2}, strides}, scalar, "address space"));
    CHECK(is_refused({kDst, {3, 2}}, {kSrc, {3, 2}, strides}, "address space"));
  }
  CHECK(is_refused({reinterpret_cast<std::byte*>(UINTPTR_MAX - 7), {4}}, scalar, "address space"));
}

// ---- Random copies, against a loop over every index

class RandomCopy {
 public:
  explicit RandomCopy(uint32_t seed) : note_("seed ", seed), random_(seed) {
    dst.element = src.element = any_element();
    while (src.element.dtype != PK_OPAQUE && below(2) == 0) {
      const Element other = any_element();
      if (other.dtype != PK_OPAQUE) src.element = other;
    }
    // One copy in sixteen spans several tiles.
    int64_t room = seed % 16 == 0 ? 20000 : 300;
    for (int64_t ndim = below(6); ndim > 0; --ndim) {
      dst.shape.push_back(1 + below(below(3) == 0 ? room : std::min<int64_t>(room, 12)));
      room /= dst.shape.back();
    }
    std::shuffle(dst.shape.begin(), dst.shape.end(), random_);
    src.shape.assign(dst.shape.begin() + (!dst.shape.empty() && below(6) == 0), dst.shape.end());
    for (int64_t& extent : src.shape) extent = below(8) == 0 ? 1 : extent;
    place(dst, result);
    place(src, source_);
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  Bytes expected() const {
    Bytes bytes = result;
    copy_each_index(0, bytes.data() + (dst.data - result.data()), src.data);
    return bytes;
  }

  Array dst{}, src{};
  Bytes result;

 private:
  Element any_element() {
    constexpr pk_dtype kDtypes[] = {PK_UINT8, PK_INT16, PK_FLOAT32, PK_INT64, PK_COMPLEX128};
    if (below(6) == 0) return {PK_OPAQUE, static_cast<size_t>(1 + below(70)), false};
    const pk_dtype dtype = kDtypes[below(std::ssize(kDtypes))];
    return {dtype, dtype_bytes(dtype), dtype != PK_UINT8 && below(5) == 0};
  }

  // Strides in any order and direction, with some gaps, over random bytes with none to spare.
  void place(Array& array, Bytes& bytes) {
    std::vector<size_t> order;
    for (size_t d = array.shape.size(); d-- > 0;) order.push_back(d);
    if (below(2) == 0) std::shuffle(order.begin(), order.end(), random_);
    array.strides.resize(order.size());
    auto size = static_cast<int64_t>(array.element.bytes);
    int64_t offset = 0;
    for (const size_t d : order) {
      const int64_t step = size + (below(4) == 0 ? below(9) : 0);
      const int64_t reach = (array.shape[d] - 1) * step;
      array.strides[d] = below(4) == 0 ? -step : step;
      if (array.strides[d] < 0) offset += reach;
      size += reach;
    }
    bytes.resize(static_cast<size_t>(size));
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_());
    array.data = bytes.data() + offset;
  }

  void copy_each_index(size_t d, std::byte* to, const std::byte* from) const {
    if (d == dst.shape.size()) {
      select_run(dst.element, src.element)(to, 0, from, 0, 1, dst.element.bytes);
      return;
    }
    const size_t missing = dst.shape.size() - src.shape.size();
    const bool repeats = d < missing || src.shape[d - missing] == 1;
    for (int64_t i = 0; i < dst.shape[d]; ++i) {
      copy_each_index(d + 1, to + i * dst.strides[d],
                      repeats ? from : from + i * src.strides[d - missing]);
    }
  }

  test::Note note_;
  std::minstd_rand random_;
  Bytes source_;
};

constexpr uint32_t kSeeds = 1500;

TEST(random_copies_match_an_index_loop) {
  for (uint32_t seed = 1; seed <= kSeeds; ++seed) {
    RandomCopy copy(seed);
    const Bytes expected = copy.expected();
    const Layout layout = layout_of(copy.dst, copy.src);
    CHECK(!dst_overlaps_itself(layout));
    CHECK(layout.dst_span().begin == copy.result.data());
    CHECK_EQ(layout.dst_span().bytes, copy.result.size());
    copy_range(layout, 0, layout.count());
    CHECK(copy.result == expected);
  }
}

TEST(random_copies_can_pass_through_a_packed_buffer_in_pieces) {
  for (uint32_t seed = 1; seed <= kSeeds; ++seed) {
    RandomCopy copy(seed);
    const Bytes expected = copy.expected();
    const Layout layout = layout_of(copy.dst, copy.src);
    const Element as = seed % 3 == 0 ? layout.from : layout.to;
    Bytes packed(layout.count() * as.bytes);
    for (size_t end = layout.count(); end > 0;) {
      const auto first = static_cast<size_t>(copy.below(static_cast<int64_t>(end)));
      copy_range(gather_side(layout, packed.data(), as), first, end - first);
      copy_range(scatter_side(layout, packed.data(), as), first, end - first);
      std::fill(packed.begin(), packed.end(), std::byte{0});
      end = first;
    }
    CHECK(copy.result == expected);
  }
}

TEST(a_random_range_writes_its_own_elements_and_nothing_else) {
  for (uint32_t seed = 1; seed <= kSeeds; ++seed) {
    RandomCopy copy(seed);
    const Bytes whole = copy.expected();
    const Layout layout = layout_of(copy.dst, copy.src);
    const auto total = static_cast<int64_t>(layout.count());
    const int64_t first = copy.below(total);
    const int64_t count = copy.below(total - first + 1);

    Bytes expected = copy.result;
    for (int64_t i = first; i < first + count; ++i) {
      int64_t offset = layout.dst - copy.result.data();
      for (int64_t d = layout.ndim - 1, rest = i; d >= 0; rest /= layout.dims[d--].extent) {
        offset += rest % layout.dims[d].extent * layout.dims[d].dst_stride;
      }
      std::copy_n(whole.begin() + offset, layout.to.bytes, expected.begin() + offset);
    }
    copy_range(layout, static_cast<size_t>(first), static_cast<size_t>(count));
    CHECK(copy.result == expected);
  }
}

}  // namespace
}  // namespace pk
