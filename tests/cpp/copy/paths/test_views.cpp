// pk_copy between every two kinds of memory, against an element-by-element reference.
#include <algorithm>
#include <cstring>

#include "support/support.h"

namespace pk::test {
namespace {

using Extents = std::vector<int64_t>;

// An array within a buffer. Its strides count elements.
struct Array {
  pk_dtype dtype;
  Extents shape;
  Extents strides;
  bool swapped = false;
};

// Odd, so that no element is aligned.
constexpr int64_t kGuard = 67;

int64_t item_bytes(pk_dtype dtype) { return dtype == PK_INT16 ? 2 : (dtype == PK_FLOAT64 ? 8 : 4); }

class Placed {
 public:
  explicit Placed(Array array) : array_(std::move(array)) {
    for (size_t dim = 0; dim < array_.shape.size(); ++dim) {
      strides_.push_back(array_.strides[dim] * item_bytes(array_.dtype));
      const int64_t reach = (array_.shape[dim] - 1) * strides_.back();
      first_ -= std::min<int64_t>(reach, 0);
      bytes_ += std::abs(reach);
    }
  }

  size_t bytes() const { return static_cast<size_t>(bytes_ + item_bytes(array_.dtype)); }

  pk_view view(uint8_t* buffer) const {
    return {sizeof(pk_view),
            buffer + first_,
            array_.shape.data(),
            strides_.data(),
            static_cast<int32_t>(strides_.size()),
            array_.dtype,
            0,
            array_.swapped};
  }

  // The index may have more dimensions than the array, as in broadcasting.
  int64_t offset(const Extents& index) const {
    int64_t at = first_;
    for (size_t dim = 0; dim < strides_.size(); ++dim) {
      if (array_.shape[dim] > 1) at += index[index.size() - strides_.size() + dim] * strides_[dim];
    }
    return at;
  }

  // Every 16-bit integer is exact in all the types used here.
  void store(Bytes& buffer, const Extents& index, int16_t value) const {
    uint8_t* at = buffer.data() + offset(index);
    const auto put = [&](auto typed) { std::memcpy(at, &typed, sizeof typed); };
    if (array_.dtype == PK_INT16) put(value);
    if (array_.dtype == PK_INT32) put(int32_t{value});
    if (array_.dtype == PK_FLOAT32) put(static_cast<float>(value));
    if (array_.dtype == PK_FLOAT64) put(static_cast<double>(value));
    if (array_.swapped) std::reverse(at, at + item_bytes(array_.dtype));
  }

 private:
  Array array_;
  Extents strides_;
  int64_t first_ = kGuard;
  int64_t bytes_ = 2 * kGuard;
};

void for_each_index(const Extents& shape, const std::function<void(const Extents&)>& body) {
  for (Extents index(shape.size());;) {
    body(index);
    size_t dim = shape.size();
    while (dim > 0 && ++index[dim - 1] == shape[dim - 1]) index[--dim] = 0;
    if (dim == 0) return;
  }
}

// A value that depends on where the source element lies.
int16_t value_at(int64_t offset) { return static_cast<int16_t>(offset * 40503 >> 4); }

void check_copy(const Array& dst_array, const Array& src_array) {
  const Placed to(dst_array);
  const Placed from(src_array);
  const Bytes before = random_bytes(to.bytes());
  Bytes source = random_bytes(from.bytes());
  Bytes expected = before;
  for_each_index(dst_array.shape, [&](const Extents& index) {
    from.store(source, index, value_at(from.offset(index)));
    to.store(expected, index, value_at(from.offset(index)));
  });
  const OwnStream stream;
  for_each_direction([&](Memory dst_memory, Memory src_memory) {
    if (dst_memory == Memory::pageable || src_memory == Memory::pageable) return;
    const Buffer dst(dst_memory, to.bytes());
    const Buffer src(src_memory, from.bytes());
    CHECK_OK(pk_memcpy(dst.data(), before.data(), before.size(), stream));
    CHECK_OK(pk_memcpy(src.data(), source.data(), source.size(), stream));
    const pk_view dst_view = to.view(dst.data());
    const pk_view src_view = from.view(src.data());
    CHECK_OK(pk_copy(&dst_view, &src_view, stream, nullptr));
    CHECK_BYTES(dst.read(stream), expected);
    CHECK_BYTES(src.read(stream), source);
  });
}

TEST(strided_copies_write_only_their_elements) {
  const Extents shape = {3, 5, 7};
  const std::vector<Extents> layouts = {{35, 7, 1}, {60, 11, 1}, {1, 3, 15}, {-100, 16, -2}};
  for (const Extents& to : layouts) {
    for (const Extents& from : layouts) {
      const Note note("outer strides ", from[0], " to ", to[0]);
      check_copy({PK_FLOAT32, shape, to}, {PK_FLOAT32, shape, from});
    }
  }
}

TEST(types_and_byte_orders_are_converted) {
  check_copy({PK_FLOAT32, {101}, {1}}, {PK_FLOAT64, {101}, {1}});
  check_copy({PK_FLOAT64, {101}, {-3}}, {PK_INT16, {101}, {2}});
  check_copy({PK_INT32, {101}, {1}}, {PK_FLOAT32, {101}, {1}});
  check_copy({PK_INT32, {101}, {1}}, {PK_INT32, {101}, {1}, true});
  check_copy({PK_FLOAT64, {9, 4}, {1, 10}, true}, {PK_INT16, {9, 4}, {4, 1}, true});
}

TEST(a_source_is_broadcast) {
  check_copy({PK_INT32, {4, 6}, {6, 1}}, {PK_INT32, {6}, {1}});
  check_copy({PK_INT32, {4, 6}, {8, 1}}, {PK_INT16, {4, 1}, {1, 1}});
  check_copy({PK_INT32, {4, 6}, {6, 1}}, {PK_INT32, {4, 6}, {0, 1}});
}

TEST(a_zero_dimensional_source_fills) {
  for (const pk_dtype dtype : {PK_INT16, PK_FLOAT32, PK_FLOAT64}) {
    check_copy({dtype, {33}, {1}}, {PK_INT32, {}, {}});
    check_copy({dtype, {5, 3}, {-9, 2}}, {dtype, {}, {}});
    check_copy({dtype, {}, {}}, {PK_INT16, {}, {}});
  }
}

TEST(an_aligned_device_fill_sets_every_element_and_no_more) {
  const auto check_fill = [](auto value) {
    constexpr int64_t kCount = 101;
    const Buffer dst(Memory::device, (kCount + 2) * sizeof value);
    Bytes expected = dst.initial();
    for (int64_t i = 1; i <= kCount; ++i)
      std::memcpy(&expected[i * sizeof value], &value, sizeof value);
    const pk_view to = {
        sizeof to, dst.data() + sizeof value, &kCount, nullptr, 1, PK_OPAQUE, sizeof value, 0};
    const pk_view from = {sizeof from, &value, nullptr, nullptr, 0, PK_OPAQUE, sizeof value, 0};
    CHECK_OK(pk_copy(&to, &from, nullptr, nullptr));
    CHECK_BYTES(dst.read(), expected);
  };
  check_fill(uint8_t{0x12});
  check_fill(uint16_t{0x1234});
  check_fill(uint32_t{0x12345678});
  check_fill(uint64_t{0x1234567812345678});
  check_fill(uint64_t{0x123456789abcdef0});
  check_fill(std::array<uint8_t, 3>{1, 2, 3});
}

TEST(arrays_large_enough_for_threads_and_staging_are_copied) {
  check_copy({PK_FLOAT32, {601, 503}, {511, 1}}, {PK_FLOAT64, {601, 503}, {1, 601}});
  check_copy({PK_FLOAT64, {300001}, {1}}, {PK_INT16, {300001}, {-2}});
}

TEST(overlapping_views_copy_as_if_through_a_temporary) {
  constexpr int64_t kCount = 501;
  constexpr int64_t kBackwards = -1;
  for (const Memory memory : kEveryMemory) {
    const Buffer buffer(memory, kCount);
    const pk_view to = byte_view(buffer.data(), kCount);
    pk_view from = byte_view(buffer.data() + kCount - 1, kCount);
    from.strides = &kBackwards;
    CHECK_OK(pk_copy(&to, &from, nullptr, nullptr));
    CHECK_BYTES(buffer.read(), Bytes(buffer.initial().rbegin(), buffer.initial().rend()));
  }
}

TEST(an_empty_copy_needs_no_memory) { CHECK_OK(copy_views(nullptr, nullptr, 0, nullptr)); }

TEST(a_bad_view_at_either_end_changes_nothing) {
  static constexpr int64_t kCount = 100;
  static constexpr std::array<int64_t, 5> kOdd = {-1, kCount - 1, 2, INT64_MAX, INT64_MIN};
  const std::vector<void (*)(pk_view&)> spoilers = {
      [](pk_view& view) { view.struct_size = 0; },
      [](pk_view& view) { view.data = nullptr; },
      [](pk_view& view) { view.data = static_cast<char*>(view.data) + 1; },
      [](pk_view& view) { view.ndim = -1; },
      [](pk_view& view) { view.ndim = PK_MAX_DIMS + 1; },
      [](pk_view& view) { view.dtype = 5; },
      [](pk_view& view) { view.dtype = PK_OPAQUE; },
      [](pk_view& view) { view.dtype = PK_INT16; },
      [](pk_view& view) { view.shape = nullptr; },
      [](pk_view& view) { view.shape = &kOdd[0]; },
      [](pk_view& view) { view.shape = &kOdd[1]; },
      [](pk_view& view) { view.strides = &kOdd[2]; },
      [](pk_view& view) { view.strides = &kOdd[3]; },
      [](pk_view& view) { view.strides = &kOdd[4]; }};
  const Buffer dst(Memory::device, kCount);
  const Buffer src(Memory::pinned, kCount);
  const std::array good = {byte_view(dst.data(), kCount), byte_view(src.data(), kCount)};
  CHECK_INVALID(pk_copy(nullptr, &good[1], nullptr, nullptr));
  CHECK_INVALID(pk_copy(&good[0], nullptr, nullptr, nullptr));
  for (const auto& spoil : spoilers) {
    for (const size_t end : {0, 1}) {
      const Note note("spoiler ", &spoil - spoilers.data(), ", end ", end);
      std::array views = good;
      spoil(views[end]);
      CHECK_INVALID(pk_copy(&views[0], &views[1], nullptr, nullptr));
    }
  }
  CHECK_BYTES(dst.read(), dst.initial());
}

void check_views_below_their_blocks() {
  constexpr int64_t kCount = 100;
  constexpr int64_t kBackwards = -1;
  const Bytes src(kCount);
  for (const Memory memory : {Memory::device, Memory::pinned, Memory::pageable}) {
    const Note note(name_of(memory));
    const Buffer dst(memory, kCount);
    pk_view to = byte_view(dst.data() + kCount - 2, kCount);
    to.strides = &kBackwards;
    const pk_view from = byte_view(src.data(), kCount);
    CHECK_INVALID(pk_copy(&to, &from, nullptr, nullptr));
    CHECK_BYTES(dst.read(), dst.initial());
  }
}

// Unless it is refused, this copy faults.
TEST(a_view_that_reaches_below_its_block_changes_nothing) {
  in_fresh_process({}, check_views_below_their_blocks);
}

}  // namespace
}  // namespace pk::test
