// The planner: which route a copy takes, and what crosses the link.
#include "copy/layout/plan.h"
#include "copy/layout/view.h"
#include "support/array_support.h"
#include "support/convert_support.h"

namespace pk::test {
namespace {

constexpr int64_t kSide = 8192;
// NOLINTBEGIN(bugprone-throwing-static-initialization)
const Extents kShape = {kSide, kSide};
const Form kDense{kFloat32, kShape};
const Form kLeftHalf{kFloat32, kShape, {2 * kSide, 1}};
const Form kUpsideDown{kFloat32, kShape, {-kSide, 1}};
const Form kEveryOther{kFloat32, kShape, {2 * kSide, 2}};
const Form kTransposed = transposed(kFloat32, kSide, kSide);
const Form kOverlapping{kFloat32, kShape, {kSide / 2, 1}};
// NOLINTEND(bugprone-throwing-static-initialization)
constexpr size_t kCount = kSide * kSide;

// The planner touches no memory, so the addresses are made up.
Layout layout_of(const Form& dst, const Form& src) {
  const Extents dst_strides = dst.strides();
  const Extents src_strides = src.strides();
  const auto view = [](uintptr_t at, const Form& form, const Extents& strides) {
    return pk_view{sizeof(pk_view),
                   reinterpret_cast<void*>(at),
                   form.shape.data(),
                   strides.data(),
                   static_cast<int32_t>(strides.size()),
                   form.element.dtype,
                   form.element.bytes,
                   form.element.swapped};
  };
  return make_layout(view(uintptr_t{1} << 40, dst, dst_strides),
                     view(uintptr_t{1} << 41, src, src_strides));
}

struct Facts {
  bool one_device = true;
  bool queued = false;
  bool kernels = true;
};

Route route_of(pk_space to, const Form& dst, pk_space from, const Form& src, Facts facts = {}) {
  return strided_route(layout_of(dst, src),
                       {to, from, facts.one_device, facts.queued, facts.kernels});
}

Wire wire_of(Direction direction, const Form& on_host, const Form& on_device, bool kernels = true) {
  const bool upload = direction == Direction::upload;
  return plan_wire(upload ? layout_of(on_device, on_host) : layout_of(on_host, on_device),
                   direction, kernels);
}

void for_both_directions(const std::function<void(Direction)>& body) {
  for (const Direction direction : {Direction::upload, Direction::download}) {
    const Note note(direction == Direction::upload ? "upload" : "download");
    body(direction);
  }
}

TEST(pageable_slices_are_staged_and_packed_by_the_host_alone) {
  for (const Form& slice : {kLeftHalf, kUpsideDown, kEveryOther}) {
    const Note note(slice);
    CHECK_EQ(route_of(PK_DEVICE, kDense, PK_PAGEABLE, slice), Route::staged);
    CHECK_EQ(route_of(PK_PAGEABLE, slice, PK_DEVICE, kDense), Route::staged);
    for_both_directions([&](Direction direction) {
      CHECK_EQ(wire_of(direction, slice, kDense).bytes(), kCount * sizeof(float));
    });
    CHECK(!wire_of(Direction::upload, slice, kDense).kernel);
  }
  CHECK(!wire_of(Direction::download, kLeftHalf, kDense).kernel);
  CHECK(!wire_of(Direction::download, kEveryOther, kDense).kernel);
}

TEST(the_device_transposes_and_the_host_only_streams) {
  for_both_directions([](Direction direction) {
    for (const Wire& wire :
         {wire_of(direction, kTransposed, kDense), wire_of(direction, kDense, kTransposed)}) {
      CHECK(wire.kernel && is_plain(wire.host));
    }
  });
}

TEST(wide_rows_and_large_planes_on_the_device_need_no_kernel) {
  const Form planes{kFloat32, {4, 64, 1024}};
  for_both_directions([&](Direction direction) {
    CHECK(!wire_of(direction, kDense, kLeftHalf).kernel);
    CHECK(!wire_of(direction, planes, {kFloat32, planes.shape, {70 * 1040, 1040, 1}}).kernel);
    CHECK(wire_of(direction, kDense, kEveryOther).kernel);
  });
}

TEST(the_narrower_type_crosses_the_link) {
  for_both_directions([](Direction direction) {
    for (const Element on_host : every_element()) {
      for (const Element on_device : every_element()) {
        const Note note("dtype ", on_host.dtype, " and on the device ", on_device.dtype);
        const Wire wire = wire_of(direction, {on_host, kShape}, {on_device, kShape});
        CHECK_EQ(wire.bytes(), kCount * std::min(on_host.bytes, on_device.bytes));
        CHECK_EQ(wire.kernel, on_host.bytes < on_device.bytes);
      }
    }
  });
}

TEST(a_broadcast_upload_sends_each_element_once) {
  for (const Extents& shape : {Extents{kSide}, Extents{kSide, 1}}) {
    const Wire wire = wire_of(Direction::upload, {kFloat32, shape}, kDense);
    CHECK_EQ(wire.bytes(), kSide * sizeof(float));
    CHECK(wire.kernel && wire.repeats.count() == kSide);
  }
}

TEST(records_cross_as_words_that_divide_a_chunk) {
  for_both_directions([](Direction direction) {
    for (const size_t bytes : {3, 12, 24, 1001}) {
      const Wire wire = wire_of(direction, {record(bytes), {kSide}, {2}}, {record(bytes), {kSide}});
      CHECK_EQ(wire.bytes(), kSide * bytes);
      CHECK_EQ(16 % wire.item_bytes(), 0);
    }
  });
}

TEST(a_small_copy_that_is_dense_on_the_device_needs_no_kernel) {
  for_both_directions([](Direction direction) {
    const Form dense{kFloat32, {32, 32}};
    for (const Form& form : {transposed(kFloat32, 32, 32), Form{kUInt8, {32, 32}},
                             Form{kFloat32, {32, 32}, {-64, 2}}}) {
      const Note note(form);
      const Wire wire = wire_of(direction, form, dense);
      CHECK(!wire.kernel && is_plain(wire.device));
    }
    CHECK(wire_of(direction, dense, {kFloat32, {32, 32}, {100, 3}}).kernel);
  });
}

TEST(a_small_copy_of_few_rows_on_the_device_needs_no_kernel) {
  for_both_directions([](Direction direction) {
    const auto needs_kernel = [&](int64_t rows) {
      return wire_of(direction, {kUInt8, {rows, 8}}, {kFloat32, {rows, 8}, {9, 1}}).kernel;
    };
    CHECK(!needs_kernel(100));
    CHECK(needs_kernel(4000));
  });
}

TEST(without_kernels_the_host_converts_and_no_way_needs_one) {
  for (const Form& form : {kEveryOther, kTransposed, Form{kUInt8, kShape}}) {
    const Note note(form);
    for_both_directions([&](Direction direction) {
      const Wire wire = wire_of(direction, form, kDense, false);
      CHECK(!wire.kernel && is_plain(wire.device));
    });
    const Facts facts{.queued = true, .kernels = false};
    CHECK_EQ(route_of(PK_DEVICE, kDense, PK_DEVICE, form, facts), Route::relay);
    CHECK_EQ(route_of(PK_DEVICE, kDense, PK_PINNED, form, facts), Route::staged);
    CHECK_EQ(route_of(PK_PINNED, kDense, PK_PINNED, form, facts), Route::host);
  }
}

TEST(a_kernel_copies_within_a_device_and_the_host_relays_between_two) {
  CHECK_EQ(route_of(PK_DEVICE, kDense, PK_DEVICE, kTransposed), Route::kernel);
  CHECK_EQ(route_of(PK_DEVICE, kDense, PK_DEVICE, kTransposed, {.one_device = false}),
           Route::relay);
}

TEST(one_pageable_value_fills_without_crossing_as_an_array) {
  CHECK_EQ(route_of(PK_DEVICE, kEveryOther, PK_PAGEABLE, {kInt16, {}}), Route::fill);
  CHECK_EQ(route_of(PK_DEVICE, {record(24), kShape}, PK_PAGEABLE, {record(24), {}}), Route::staged);
}

TEST(pinned_memory_crosses_as_it_is_where_it_can) {
  CHECK_EQ(route_of(PK_DEVICE, kDense, PK_PINNED, kLeftHalf), Route::rows);
  CHECK_EQ(route_of(PK_PINNED, kLeftHalf, PK_DEVICE, kDense), Route::rows);
  for (const Form& form : {kTransposed, Form{kUInt8, kShape}}) {
    CHECK_EQ(route_of(PK_DEVICE, kDense, PK_PINNED, form), Route::bounce);
    CHECK_EQ(route_of(PK_PINNED, form, PK_DEVICE, kDense), Route::bounce);
    CHECK(is_plain(plan_bounce(layout_of(kDense, form), Direction::upload).value().host));
    CHECK(is_plain(plan_bounce(layout_of(form, kDense), Direction::download).value().host));
  }
  CHECK(!plan_bounce(layout_of(kDense, kEveryOther), Direction::upload));
}

TEST(sparse_pinned_memory_is_left_to_a_kernel_only_by_an_async_call) {
  CHECK_EQ(route_of(PK_DEVICE, kDense, PK_PINNED, kEveryOther), Route::staged);
  CHECK_EQ(route_of(PK_PINNED, kDense, PK_PINNED, kEveryOther), Route::host);
  for (const pk_space to : {PK_DEVICE, PK_PINNED})
    CHECK_EQ(route_of(to, kDense, PK_PINNED, kEveryOther, {.queued = true}), Route::kernel);
  CHECK_EQ(route_of(PK_PAGEABLE, kDense, PK_PINNED, kEveryOther, {.queued = true}), Route::host);
}

TEST(no_kernel_writes_a_destination_that_overlaps_itself) {
  for (const pk_space to : kEverySpace) {
    for (const pk_space from : kEverySpace) {
      const Route route = route_of(to, kOverlapping, from, kDense, {.queued = true});
      CHECK(route == Route::host || route == Route::staged || route == Route::relay);
    }
  }
  CHECK(!wire_of(Direction::upload, kTransposed, kOverlapping).kernel);
}

}  // namespace
}  // namespace pk::test
