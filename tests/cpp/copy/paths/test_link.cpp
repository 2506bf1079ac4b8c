// Strided and converting copies that cross the link, in each way that they can.
#include "copy/staging/slots.h"
#include "support/array_support.h"

namespace pk::test {
namespace {

// Arrays of this shape take several chunks, none of which ends at the end of a row.
constexpr int64_t kRows = kSanitized ? 271 : 601;
constexpr int64_t kColumns = 503;

void check_both_ways(Memory host, const Form& on_host, const Form& on_device) {
  check_copy(Memory::device, on_device, host, on_host);
  check_copy(host, on_host, Memory::device, on_device);
}

void check_layouts(Memory host) {
  const Extents shape = {kRows, kColumns};
  const Form dense{kFloat32, shape};
  for (const Form& form :
       {Form{kFloat32, shape, {2 * kColumns, 1}}, Form{kFloat32, shape, {-kColumns, 1}, 1},
        Form{kFloat32, shape, {2 * kColumns + 1, 2}}, transposed(kFloat32, kRows, kColumns),
        Form{kFloat64, shape}, Form{swapped(kInt16), shape, {1, -kRows}, 1}}) {
    check_both_ways(host, form, dense);
    check_both_ways(host, dense, form);
  }
}

TEST(pageable_arrays_cross_in_any_layout) {
  with_and_without_kernels([] { check_layouts(Memory::heap); });
}

TEST(pinned_arrays_cross_in_any_layout) {
  with_and_without_kernels([] { check_layouts(Memory::pinned); });
}

TEST(records_of_odd_sizes_are_cut_between_chunks) {
  with_and_without_kernels([] {
    for (const Memory host : {Memory::heap, Memory::pinned}) {
      for (const int64_t bytes : {3, 24, 1001, 70'001}) {
        const Element element = record(static_cast<size_t>(bytes));
        const int64_t rows = 600'000 / (5 * bytes) + 1;
        check_both_ways(host, {element, {rows, 5}, {-11, 2}}, {element, {rows, 5}});
        check_both_ways(host, {element, {rows, 5}}, transposed(element, rows, 5));
      }
    }
  });
}

void check_broadcasts(int64_t side) {
  const int64_t count = 3 * side * side;
  for (const Memory host : {Memory::heap, Memory::pinned}) {
    for (const auto& [to, from] : {std::pair{Memory::device, host}, {host, Memory::device}}) {
      check_copy(to, {kInt32, {3, count}}, from, {kInt32, {count}});
      check_copy(to, {kFloat64, {count, 2}}, from, {kInt32, {count, 1}, {-1, 1}});
      check_copy(to, {record(6), {2, side, 2, side}}, from,
                 {record(6), {side, 1, side}, {1, 0, side}});
    }
  }
}

TEST(a_small_source_is_broadcast) {
  with_and_without_kernels([] { check_broadcasts(21); });
}

TEST(a_source_of_several_chunks_is_broadcast) { check_broadcasts(221); }

TEST(wide_pinned_rows_cross_with_their_pitches) {
  with_and_without_kernels([] {
    check_both_ways(Memory::pinned, {kUInt8, {9, 5001}, {6000, 1}, 1},
                    {kUInt8, {9, 5001}, {5003, 1}});
  });
}

TEST(pinned_copies_that_are_left_to_the_stream_take_any_layout) {
  const OwnStream stream;
  with_and_without_kernels([&] {
    for (const auto& [to, from] : {std::pair{Memory::device, Memory::pinned},
                                   {Memory::pinned, Memory::device},
                                   {Memory::pinned, Memory::pinned}}) {
      for (const int64_t rows : {3, 300}) {
        const Form dense{kFloat32, {rows, 301}};
        const Form sparse{kInt16, dense.shape, {-700, 2}, 1};
        for (const auto& [target, source] : {std::pair{dense, dense},
                                             {dense, sparse},
                                             {sparse, dense},
                                             {dense, transposed(kFloat32, rows, 301)}}) {
          const Note note(name_of(from), " (", source, ") to ", name_of(to), " (", target, ")");
          const Array dst(to, target);
          const Array src(from, source);
          OwnTransfer transfer;
          dst.expect(src);
          CHECK_OK(copy_async(dst, src, stream, transfer.out()));
          CHECK_OK(transfer.wait());
          dst.check();
        }
      }
    }
  });
}

TEST(an_array_larger_than_all_slots_and_a_bounce_buffer_crosses) {
  need_gpu();
  if (kSanitized) SKIP("too slow under a sanitizer");
  constexpr Element kRecord = record(4112);
  constexpr auto kCount = static_cast<int64_t>(kSlotCount * kSlotBytes / kRecord.bytes / 10);
  const Array device(Memory::device, transposed(kRecord, kCount, 11));
  for (const Memory memory : {Memory::heap, Memory::pinned}) {
    const Note note(name_of(memory));
    const Array host(memory, {kRecord, {kCount, 11}});
    check_copy(host, device);
    host.scramble();
    check_copy(device, host);
  }
}

TEST(strided_arrays_go_from_one_device_to_another) {
  need_sim();
  const OwnStream first(0);
  const OwnStream second(1);
  with_and_without_kernels([&] {
    for (const int to : {0, 1}) {
      for (pk_stream stream : std::array<pk_stream, 3>{nullptr, first, second}) {
        const int64_t rows = stream == nullptr ? kRows : 5;
        const Note note("to device ", to, " on stream ", stream);
        const Array dst(Memory::device, {kInt32, {rows, kColumns}, {kColumns + 1, 1}}, to);
        for (const Form& form : {transposed(kInt32, rows, kColumns), Form{kInt16, {kColumns}}})
          check_copy(dst, Array(Memory::device, form, 1 - to), stream);
      }
    }
  });
}

TEST(a_full_device_still_takes_strided_uploads_and_downloads) {
  need_sim();
  in_fresh_process({kFourThreads}, [] {
    const Array device(Memory::device, {kFloat32, {kRows, kColumns}});
    const Array pinned(Memory::pinned, transposed(kInt16, kRows, kColumns));
    const Array heap(Memory::heap, transposed(kInt16, kRows, kColumns));
    Pairs pieces;
    pieces.add_pieces(Memory::device, Memory::heap, 200, 3000);
    pieces.add_pieces(Memory::heap, Memory::device, 200, 3000);
    pk_sim_set_capacity(0, pk_sim_count(PK_SIM_DEVICE_BYTES));
    for (const size_t bytes : {kMiB, 64 * kKiB}) {
      void* block = nullptr;
      while (pk_alloc(nullptr, bytes, nullptr, &block) == PK_SUCCESS) continue;
    }
    for (const Array& host : {pinned, heap}) {
      check_copy(device, host);
      device.scramble();
      check_copy(host, device);
    }
    pieces.check_copy();

    const Array reversed = device.part({kFloat32, {kRows, kColumns}, {-kColumns, 1}});
    CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, copy(device, reversed));
    device.check();
  });
}

TEST(copies_that_are_plain_on_the_device_launch_no_kernel) {
  need_sim();
  const uint64_t kernels = rise_of(PK_SIM_KERNELS, [] {
    for (const int64_t rows : {int64_t{3}, kRows}) {
      const Form dense{kInt32, {rows, kColumns}};
      const Form reversed{kInt32, dense.shape, {-kColumns, -1}};
      for_each_direction([&](Memory to, Memory from) {
        for (const Form& form : {dense, reversed, transposed(kInt32, rows, kColumns)})
          check_copy(to, form, from, form);
      });
      check_both_ways(Memory::heap, {kInt64, dense.shape, {3 * kColumns, 2}}, dense);
      check_copy(Memory::device, dense, Memory::heap, {kInt16, {}});
    }
  });
  CHECK_EQ(kernels, 0);
}

TEST(a_transpose_within_a_device_is_one_kernel_that_nobody_waits_for) {
  need_sim();
  const OwnStream stream;
  const Array dst(Memory::device, {kInt32, {200, 300}});
  const Array src(Memory::device, transposed(kInt32, 200, 300));
  {
    const Stall stall(stream);
    CHECK_EQ(rise_of(PK_SIM_KERNELS, [&] { CHECK_OK(copy(dst, src, stream)); }), 1);
  }
  dst.expect(src);
  dst.check(stream);
}

TEST(a_kernel_never_runs_past_a_foreign_allocation) {
  need_sim();
  const Array ours(Memory::device, {kUInt8, {4096}});
  const std::unique_ptr<void, int (*)(void*)> foreign(pk_sim_alloc_device(0, 4096), pk_sim_free);
  const int64_t stride = 2;
  const pk_view inside = ours.view();
  pk_view beyond = inside;
  beyond.data = foreign.get();
  beyond.strides = &stride;
  CHECK_INVALID(pk_copy(&beyond, &inside, nullptr, nullptr));
  CHECK_INVALID(pk_copy(&inside, &beyond, nullptr, nullptr));
  CHECK_INVALID(pk_copy_async(&inside, &beyond, nullptr, nullptr));
  ours.check();
}

}  // namespace
}  // namespace pk::test
