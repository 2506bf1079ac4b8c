// The kernels, through copies within one device.
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/launch.h"
#include "support/array_support.h"
#include "support/convert_support.h"

namespace pk::test {
namespace {

void check_on_device(const Form& dst, const Form& src) {
  check_copy(Memory::device, dst, Memory::device, src);
}

// The limits of every type, ties for every precision, and NaNs with payloads, as `element` has
// them.
Bytes special_values(Element element) {
  Bytes bytes;
  const auto add = [&](auto value, Element as) {
    bytes.resize(bytes.size() + element.bytes);
    cast_one(reinterpret_cast<std::byte*>(&bytes[bytes.size() - element.bytes]), element,
             reinterpret_cast<const std::byte*>(&value), as);
  };
  const auto add_real = [&](double value) {
    for (const double either : {value, -value}) add(either, kFloat64);
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const double value : {0.0, 0.5, 1.5, 2.5, 65504.0, 65519.99, 65520.0, 1e300, kInfinity})
    add_real(value);
  for (const int exponent : {-1074, -150, -149, -134, -133, -126, -25, -24, -14, 0,
                             7,     8,    15,   16,   31,   32,   63,  64,  127, 128}) {
    const double power = std::ldexp(1.0, exponent);
    for (const double value : {power, std::nextafter(power, 0), std::nextafter(power, kInfinity)})
      add_real(value);
    for (const int precision : {8, 11, 24}) {
      for (const int halves : {-1, 1, 3}) add_real(power + halves * std::ldexp(power, -precision));
    }
  }
  for (const int top : {7, 8, 15, 16, 24, 31, 32, 53, 62, 63}) {
    const uint64_t power = uint64_t{1} << top;
    for (const uint64_t tie : {power, power + (power >> 8), power + (power >> 24)}) {
      for (const uint64_t value : {tie - 1, tie, tie + 1, 0 - tie, ~tie}) add(value, kInt64);
    }
  }
  for (const uint64_t nan : {0x7ff0000000000001U, 0x7ff4000000000000U, 0x7ff8000020000000U})
    add_real(std::bit_cast<double>(nan));
  for (const uint32_t nan : {0x7f800001U, 0xffa00000U, 0x7fffffffU}) add(nan, kFloat32);
  for (const int nan : {0x7c01, 0xfd00}) add(static_cast<uint16_t>(nan), kFloat16);
  for (const int nan : {0x7f81, 0xffa0}) add(static_cast<uint16_t>(nan), {PK_BFLOAT16, 2, false});
  for (const double imag : {-0.0, 1e-320, 1.0, std::nan("")})
    add(Complex<double>{0, imag}, kComplex128);
  return bytes;
}

void check_every_conversion(int64_t dst_skew, int64_t src_skew) {
  constexpr int64_t kRandomValues = 200;
  with_and_without_kernels([&] {
    for (const Element from : every_element()) {
      const Bytes special = special_values(from);
      const auto count = static_cast<int64_t>(special.size() / from.bytes) + kRandomValues;
      const Form source{from, {count}, {}, src_skew};
      const Array src(Memory::device, source);
      src.write(special);
      for (const Element to : every_element()) {
        const Form target{to, {count}, {}, dst_skew};
        const Note note(source, " to ", target);
        check_copy(Array(Memory::device, target), src);
      }
    }
  });
}

TEST(every_pair_of_types_and_byte_orders_converts_as_on_the_host) { check_every_conversion(0, 0); }

TEST(unaligned_elements_convert_as_aligned_ones_do) { check_every_conversion(1, 3); }

TEST(casts_are_right_at_every_alignment_and_with_elements_left_over) {
  constexpr Element kBFloat16{PK_BFLOAT16, 2, false};
  for (const Element to : {kUInt8, kFloat16, kBFloat16, kFloat32, kFloat64}) {
    for (const Element from : {kUInt8, kInt16, kFloat16, kBFloat16, kFloat32, kInt64}) {
      for (const int64_t count : {1, 3, 4, 7, 2048, 2051})
        check_on_device({to, {count}}, {from, {count}});
      for (const int64_t skew : {1, 2}) {
        check_on_device({to, {64}, {}, skew * static_cast<int64_t>(to.bytes)}, {from, {64}});
        check_on_device({to, {64}}, {from, {64}, {}, skew * static_cast<int64_t>(from.bytes)});
      }
      for (const int64_t pitch : {12, 13, 14}) {
        check_on_device({to, {200, 8}, {pitch, 1}}, {from, {200, 8}});
        check_on_device({to, {200, 9}, {12, 1}}, {from, {200, 9}, {pitch, 1}});
      }
    }
  }
}

TEST(a_long_cast_has_its_last_elements_too) {
  constexpr int64_t kCount = (4 << 20) + 3;
  check_on_device({kInt16, {kCount}}, {kUInt8, {kCount}});
}

TEST(every_short_float_converts_as_on_the_host) {
  constexpr Element kBFloat16{PK_BFLOAT16, 2, false};
  constexpr int64_t kCount = 1 << 16;
  Bytes patterns(2 * kCount);
  for (int64_t i = 0; i < kCount; ++i) std::memcpy(&patterns[2 * i], &i, 2);
  for (const Element from : {kFloat16, kBFloat16}) {
    const Array src(Memory::device, {from, {kCount}});
    src.write(patterns);
    for (const Element to : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
      for (const int64_t step : {1, -1})
        check_copy(Array(Memory::device, {to, {kCount}, {step}}), src);
    }
  }
}

TEST(complex_numbers_need_only_the_alignment_of_their_parts) {
  constexpr Element kComplex64{PK_COMPLEX64, 8, false};
  check_on_device({kComplex128, {300}, {}, 8}, {kComplex64, {300}, {-1}, 4});
  check_on_device({kComplex64, {300}, {2}, 4}, {kComplex128, {300}, {}, 8});
}

TEST(transposes_of_each_word_size_are_right_around_the_edges_of_tiles) {
  constexpr int64_t kSide = kernels::kTileSide;
  const Extents sides = {2, 15, 16, kSide - 1, kSide, kSide + 1, 2 * kSide + 1};
  with_and_without_kernels([&] {
    for (const size_t bytes : {1, 2, 4, 8, 16}) {
      for (const int64_t rows : sides) {
        for (const int64_t columns : sides)
          check_on_device({record(bytes), {rows, columns}},
                          transposed(record(bytes), rows, columns));
      }
    }
  });
}

TEST(transposes_may_be_stacked_padded_reversed_skewed_and_converted) {
  with_and_without_kernels([] {
    for (const Element element : {kUInt8, kInt16, kFloat32, kFloat64, record(3), record(12)}) {
      const Form dense{element, {3, 68, 72}};
      check_on_device(dense, {element, dense.shape, {68 * 72, 1, 68}});
      check_on_device(dense, {element, dense.shape, {1, 3, 3 * 68}});
      check_on_device(dense, {element, dense.shape, {68, -1, -3 * 68}});
      check_on_device(dense, {element, dense.shape, {0, 2, 141}});
      check_on_device({element, dense.shape, {-10'000, 145, 2}, 1},
                      {element, dense.shape, {68 * 72, 1, 68}, 2});
    }
    check_on_device({kFloat16, {70, 130}}, transposed(swapped(kFloat64), 70, 130));
  });
}

TEST(rows_move_in_whatever_words_their_alignment_allows) {
  with_and_without_kernels([] {
    for (const int64_t width : {1, 2, 4, 8, 16, 48, 1000}) {
      for (const int64_t skew : {0, 1, 2, 4, 8}) {
        check_on_device({kUInt8, {65, width}, {width + 16, 1}, skew}, {kUInt8, {65, width}});
        check_on_device({kUInt8, {65, width}}, {kUInt8, {65, width}, {-width - 16, 1}, skew});
      }
    }
  });
}

TEST(every_item_is_reached_around_the_edges_of_thread_blocks) {
  constexpr int64_t kThreads = kernels::kBlockThreads;
  for (const int64_t edge : {kThreads, kThreads * kernels::kMovesPerThread}) {
    for (const int64_t count : {edge - 1, edge, edge + 1, 3 * edge + 1}) {
      check_on_device({kInt32, {count}}, {kInt32, {count}, {-2}});
      check_on_device({kInt64, {count}}, {kInt32, {count}, {-2}});
      check_copy(Memory::device, {kInt64, {count}, {2}}, Memory::heap, {kInt32, {}});
    }
  }
}

TEST(twenty_dimensions_that_cannot_merge_are_walked) {
  const Extents shape(20, 2);
  Extents reversed;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    reversed.push_back((dim % 3 == 0 ? -1 : 1) * (int64_t{1} << dim));
  with_and_without_kernels([&] { check_on_device({kUInt8, shape}, {kUInt8, shape, reversed}); });
  check_on_device({kInt16, shape}, {kUInt8, shape, reversed});
}

TEST(the_most_dimensions_that_a_view_may_have_are_copied) {
  Form dst{kFloat32, Extents(PK_MAX_DIMS, 1)};
  Form src{record(0), dst.shape, Extents(PK_MAX_DIMS, 7)};
  for (size_t dim = 0; dim < PK_MAX_DIMS; dim += 6) {
    dst.shape[dim] = src.shape[dim] = 2;
    src.steps[dim] = int64_t{1} << (dim / 6);
  }
  with_and_without_kernels([&] {
    for (const Element element : {kFloat32, kInt16}) {
      src.element = element;
      for_each_direction([&](Memory to, Memory from) { check_copy(to, dst, from, src); });
    }
  });
}

TEST(strided_fills_write_their_elements_and_nothing_else) {
  std::vector<Element> elements = every_element();
  for (const size_t bytes : {1, 3, 16, 24}) elements.push_back(record(bytes));
  with_and_without_kernels([&] {
    for (const Element element : elements) {
      for (const Memory from : {Memory::heap, Memory::device}) {
        for (const int64_t skew : {0, 1}) {
          check_copy(Memory::device, {element, {9, 31}, {-70, 2}, skew}, from, {element, {}});
          check_copy(Memory::device, {element, {300}, {}, skew}, from, {element, {}});
          check_copy(Memory::device, {element, {9, 48}, {64, 1}, 4 * skew}, from, {element, {}});
        }
      }
    }
  });
}

TEST(a_source_on_the_device_is_broadcast) {
  with_and_without_kernels([] {
    for (const Element element : {kFloat32, kInt16}) {
      for (const Extents& shape : {Extents{70}, Extents{33, 1}, Extents{5, 1, 70}})
        check_on_device({kFloat32, {5, 33, 70}}, {element, shape});
    }
  });
}

TEST(overlapping_ends_copy_as_if_through_a_temporary) {
  const OwnStream stream;
  with_and_without_kernels([&] {
    const Array square(Memory::device, {kInt32, {130, 130}});
    check_copy(square, square.part(transposed(kInt32, 130, 130)), stream);
    check_copy(square, square.part({kInt32, {130, 130}, {-130, -1}}), stream);
    check_copy(square, square.part({kInt16, {130, 130}}), stream);
    check_copy(square.part({kInt16, {130, 130}}), square, stream);
    check_copy(square, square.part({swapped(kInt32), {130, 130}}), stream);
    check_copy(square, square.part({kInt32, {130, 1}, {130, 1}, 8}), stream);
  });
}

TEST(where_a_destination_overlaps_itself_the_last_write_wins) {
  with_and_without_kernels([] {
    for_each_direction([](Memory to, Memory from) {
      for (const Element element : {kInt32, kInt16}) {
        check_copy(to, {kInt32, {40, 50}, {7, 1}}, from, {element, {40, 50}});
        check_copy(to, {kInt32, {40, 50}, {7, 2}}, from, transposed(element, 40, 50));
        check_copy(to, {kInt32, {40, 50}, {0, 1}}, from, {element, {40, 50}});
      }
      check_copy(to, {kInt64, {100, 1500}, {700, 1}}, from, {kInt64, {100, 1500}});
    });
  });
}

}  // namespace
}  // namespace pk::test
