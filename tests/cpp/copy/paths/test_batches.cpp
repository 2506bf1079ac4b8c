// pk_copy_many.
#include "kernels/launch.h"
#include "support/array_support.h"

namespace pk::test {
namespace {

void add_one_of_each(Pairs& pairs, Memory to, Memory from) {
  const auto add = [&](const Form& dst, const Form& src) {
    pairs.add(Array(to, dst), Array(from, src));
  };
  add({kInt32, {7, 9}}, {kInt32, {7, 9}});
  add({kInt32, {7, 9}}, transposed(kInt32, 7, 9));
  add({kFloat64, {7, 9}, {-20, 2}, 1}, {swapped(kInt16), {9}});
  add({kFloat32, {40}}, {kUInt8, {}});
  add({record(5), {30}}, {record(5), {30}, {-2}});
  add({kInt32, {7, 9}, {4, 1}}, {kInt32, {7, 9}});
  add({kInt32, {0, 9}}, {kInt32, {0, 9}});
  add({record(300'001), {}}, {record(300'001), {}});
  add({kInt64, {190, 200}}, transposed(kInt32, 190, 200));
}

TEST(small_pieces_of_any_size_and_alignment_go_in_every_direction) {
  with_and_without_kernels([] {
    for_each_direction([](Memory to, Memory from) {
      for (const int64_t count : {1U, 3U, kernels::kMostSegments, 2 * kernels::kMostSegments + 1}) {
        const Note note(count, " pieces");
        Pairs pairs;
        pairs.add_pieces(to, from, count, count % 2 == 0 ? 100 : 1);
        pairs.check_copy();
      }
    });
  });
}

TEST(pieces_are_cut_between_chunks_and_between_thread_blocks) {
  for (const auto& [to, from] : {std::pair{Memory::device, Memory::heap},
                                 {Memory::heap, Memory::device},
                                 {Memory::device, Memory::device}}) {
    const Note note(name_of(from), " to ", name_of(to));
    Pairs pairs;
    pairs.add_pieces(to, from, 40, kernels::kSegmentBytesPerBlock - 8);
    pairs.add_pieces(to, from, 2, 300'000);
    pairs.add_pieces(to, from, 40, 5);
    pairs.check_copy();
  }
}

TEST(strided_and_converted_pieces_are_cut_between_chunks) {
  for (const bool upload : {true, false}) {
    Pairs pairs;
    for (int64_t i = 0; i < 48; ++i) {
      const Array host(Memory::heap, {i % 2 == 0 ? kInt16 : record(7), {3001 + i}, {-2}});
      const Array device(Memory::device, {i % 2 == 0 ? kComplex128 : record(7), {3001 + i}});
      upload ? pairs.add(device, host) : pairs.add(host, device);
    }
    pairs.check_copy();
  }
}

TEST(one_batch_may_mix_all_directions_and_layouts) {
  const OwnStream stream;
  with_and_without_kernels([&] {
    Pairs pairs;
    for_each_direction([&](Memory to, Memory from) {
      add_one_of_each(pairs, to, from);
      pairs.add_pieces(to, from, 40, 50);
    });
    pairs.check_copy(stream);
  });
}

TEST(an_async_batch_may_mix_all_directions_and_layouts) {
  const OwnStream stream;
  with_and_without_kernels([&] {
    for (const Memory host : {Memory::pinned, Memory::heap}) {
      const Note note(name_of(host));
      Pairs pairs;
      for (const Memory to : {host, Memory::device}) {
        for (const Memory from : {host, Memory::device}) {
          add_one_of_each(pairs, to, from);
          pairs.add_pieces(to, from, 40, 50);
        }
      }
      OwnTransfer transfer;
      pairs.expect();
      CHECK_OK(pairs.copy_async(stream, transfer.out()));
      CHECK_OK(transfer.wait());
      pairs.check();
    }
  });
}

TEST(a_batch_may_span_two_devices) {
  need_sim();
  const OwnStream first(0);
  const OwnStream second(1);
  for (pk_stream stream : std::array<pk_stream, 4>{nullptr, PK_STREAM_ANY, first, second}) {
    for (const Memory host : {Memory::heap, Memory::pinned}) {
      for (const bool async : {false, true}) {
        const Note note("stream ", stream, ", ", name_of(host), async ? ", async" : "");
        Pairs pairs;
        for (const int device : {1, 0}) {
          pairs.add_pieces(Memory::device, host, 40, 50, device);
          pairs.add_pieces(host, Memory::device, 40, 50, device);
          pairs.add_pieces(Memory::device, Memory::device, 40, 50, device);
          for (const Form& form : {Form{kInt32, {7, 9}}, transposed(kInt16, 7, 9)}) {
            pairs.add(Array(Memory::device, {kInt32, {7, 9}}, device),
                      Array(Memory::device, form, 1 - device));
          }
        }
        OwnTransfer transfer;
        pairs.expect();
        CHECK_OK(async ? pairs.copy_async(stream, transfer.out()) : pairs.copy(stream));
        CHECK_OK(transfer.wait());
        pairs.check(stream);
      }
    }
  }
}

TEST(a_thousand_small_arrays_take_few_transfers_and_kernels) {
  need_sim();
  for_each_direction([](Memory to, Memory from) {
    Pairs pairs;
    pairs.add_pieces(to, from, 1000, 500);
    uint64_t kernels = 0;
    const uint64_t transfers = rise_of(
        PK_SIM_COPIES, [&] { kernels = rise_of(PK_SIM_KERNELS, [&] { CHECK_OK(pairs.copy()); }); });
    CHECK(transfers <= 4);
    CHECK(kernels <= 10);
    pairs.expect();
    pairs.check();
  });
}

TEST(a_batch_follows_earlier_kernels_and_is_done_with_host_memory_on_return) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    const Array pinned(Memory::pinned, {kUInt8, {40, 100}});
    const Array device(Memory::device, {kUInt8, {40, 100}});
    Pairs pairs;
    for (int64_t row = 0; row < 40; ++row) {
      const Form form{kUInt8, {100}, {}, 100 * row};
      pairs.add(device.part(form), pinned.part(form));
    }
    const Bytes written = queue_fill(pinned.view().data, 4000, stream);
    CHECK_OK(pairs.copy(stream));
    randomize({static_cast<uint8_t*>(pinned.view().data), 4000});
    CHECK_BYTES(read_bytes(device.view().data, 4000, stream), written);
  });
}

TEST(interleaved_columns_do_not_overlap) {
  constexpr int64_t kColumns = 40;
  const auto column = [](int64_t i) { return Form{kInt32, {30}, {kColumns}, 4 * i}; };
  for (const Memory memory : kEveryMemory) {
    const Note note(name_of(memory));
    const Array matrix(memory, {kInt32, {30, kColumns}});
    Pairs pairs;
    for (int64_t i = 0; i < kColumns; i += 2)
      pairs.add(matrix.part(column(i)), matrix.part(column(kColumns - 1 - i)));
    pairs.check_copy();
  }
}

TEST(sources_may_overlap_each_other) {
  const Array src(Memory::device, {kInt32, {30}});
  Pairs pairs;
  for (const Memory to : kEveryMemory) pairs.add(Array(to, {kInt32, {30}}), src);
  pairs.check_copy();
}

TEST(a_destination_that_shares_one_byte_with_another_end_is_refused) {
  for (const Memory memory : kEveryMemory) {
    const Note note(name_of(memory));
    const Form form{kInt32, {30}, {4}};
    const Array matrix(memory, {kInt32, {30, 4}});
    const Array column = matrix.part(form);
    const Array touching = matrix.part({kInt32, {30}, {4}, 3});
    const Array first(Memory::heap, form);
    const Array second(Memory::device, form);
    for (const Pairs& pairs :
         {Pairs{{column, touching}, {first, second}}, Pairs{{column, first}, {second, touching}},
          Pairs{{second, touching}, {column, first}}, Pairs{{column}, {touching}}}) {
      CHECK_INVALID(pairs.copy());
      CHECK(last_error_mentions("overlap"));
      CHECK_INVALID(pairs.copy_async(nullptr));
      pairs.check();
    }
  }
}

TEST(one_bad_pair_is_named_and_nothing_is_copied) {
  Pairs pairs;
  pairs.add_pieces(Memory::device, Memory::heap, 5, 10);
  pairs.add(Array(Memory::device, {kInt32, {10}}), Array(Memory::pinned, {kInt32, {10}}));
  static constexpr int64_t kTooMany = 1000;
  const std::vector<void (*)(pk_view&)> flaws = {
      [](pk_view& view) { view.data = nullptr; },     [](pk_view& view) { view.struct_size = 0; },
      [](pk_view& view) { view.ndim = -1; },          [](pk_view& view) { view.dtype = 99; },
      [](pk_view& view) { view.dtype = PK_OPAQUE; },  [](pk_view& view) { view.shape = &kTooMany; },
      [](pk_view& view) { view.strides = &kTooMany; }};
  for (const auto& flaw : flaws) {
    for (const auto call : {pk_copy_many, pk_copy_many_async}) {
      for (const bool in_dst : {true, false}) {
        const Note note("flaw ", &flaw - flaws.data(), in_dst ? " in dsts" : " in srcs");
        std::vector<pk_view> dsts = views_of(pairs.dsts);
        std::vector<pk_view> srcs = views_of(pairs.srcs);
        flaw((in_dst ? dsts : srcs).back());
        OwnTransfer transfer;
        CHECK_INVALID(call(dsts.data(), srcs.data(), dsts.size(), nullptr, transfer.out()));
        CHECK(last_error_mentions("Pair 5") && transfer == nullptr);
      }
    }
  }
  CHECK_OK(pk_synchronize(-1));
  pairs.check();
}

TEST(missing_arrays_and_too_many_pairs_are_refused_but_no_pairs_are_fine) {
  const Array array(Memory::heap, {kInt32, {10}});
  const pk_view view = array.view();
  for (const auto call : {pk_copy_many, pk_copy_many_async}) {
    CHECK_OK(call(nullptr, nullptr, 0, nullptr, nullptr));
    CHECK_INVALID(call(nullptr, &view, 1, nullptr, nullptr));
    CHECK_INVALID(call(&view, nullptr, 1, nullptr, nullptr));
    CHECK_INVALID(call(&view, &view, PK_MAX_BATCH + 1, nullptr, nullptr));
  }
}

TEST(views_from_a_newer_header_lie_further_apart) {
  struct Newer {
    pk_view view;
    uint64_t added[3];
  };
  Pairs pairs;
  pairs.add_pieces(Memory::device, Memory::heap, 5, 10);
  std::vector<Newer> dsts;
  for (const pk_view& view : views_of(pairs.dsts))
    dsts.emplace_back(Newer{view, {}}).view.struct_size = sizeof(Newer);
  CHECK_OK(pk_copy_many(&dsts[0].view, views_of(pairs.srcs).data(), dsts.size(), nullptr, nullptr));
  pairs.expect();
  pairs.check();
}

TEST(a_short_batch_takes_one_launch_but_only_once_the_kernels_are_loaded) {
  need_sim();
  in_fresh_process({}, [] {
    constexpr int64_t kBytes = 100;
    const Buffer src(Memory::device, 32 * kBytes);
    const auto launches_for = [&](size_t count) {
      const Buffer dst(Memory::device, count * kBytes);
      std::vector<pk_view> dsts, srcs;
      for (size_t i = 0; i < count; ++i) {
        dsts.push_back(byte_view(dst.data() + i * kBytes, kBytes));
        srcs.push_back(byte_view(src.data() + i * kBytes, kBytes));
      }
      const uint64_t before = pk_sim_count(PK_SIM_KERNELS);
      CHECK_OK(pk_copy_many(dsts.data(), srcs.data(), count, nullptr, nullptr));
      CHECK_BYTES(dst.read(nullptr), ByteSpan(src.initial()).first(count * kBytes));
      return pk_sim_count(PK_SIM_KERNELS) - before;
    };
    CHECK_EQ(launches_for(7), 0U);
    CHECK_EQ(launches_for(32), 1U);
    CHECK_EQ(launches_for(7), 1U);
  });
}

}  // namespace
}  // namespace pk::test
