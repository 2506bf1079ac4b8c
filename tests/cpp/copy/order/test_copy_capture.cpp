// Strided copies, batches and gathers on a stream that is capturing a graph.
#include "support/array_support.h"

namespace pk::test {
namespace {

// NOLINTBEGIN(bugprone-throwing-static-initialization)
const Form kForm{kInt32, {20, 30}};
const Form kTurned = transposed(kInt16, 20, 30);
// NOLINTEND(bugprone-throwing-static-initialization)

// A graph's blocks are held for as long as it may live, so these tests get a process each.
void with_a_stream_to_capture(const std::function<void(pk_stream)>& body) {
  need_sim();
  in_fresh_process({}, [&] {
    body(OwnStream());
    body(ForeignStream(Blocking::yes));
  });
}

// Nothing runs until a replay, and each replay reads the sources afresh.
void check_captured(pk_stream stream, const Pairs& pairs, const std::function<pk_status()>& call,
                    const std::function<void()>& expect) {
  capture(stream, [&] { CHECK_OK(call()); });
  pk_sim_drain();
  pairs.check();
  for (int launch = 0; launch < 2; ++launch) {
    trim_pools();
    for (const Array& src : pairs.srcs) src.scramble();
    replay(stream);
    expect();
    pairs.check();
  }
}

void check_refused(pk_stream stream, const Pairs& pairs, const std::function<pk_status()>& call) {
  capture(stream, [&] { CHECK_STATUS(PK_ERROR_CAPTURING, call()); });
  replay(stream);
  CHECK_OK(pk_synchronize(-1));
  pairs.check();
}

TEST(strided_converting_and_overlapping_device_copies_are_captured) {
  with_a_stream_to_capture([](pk_stream stream) {
    const Array dst(Memory::device, kForm);
    for (const Array& src :
         {Array(Memory::device, kTurned), Array(Memory::device, transposed(kInt32, 20, 30)),
          Array(Memory::device, {kInt32, {30}}), dst.part(kTurned)}) {
      check_captured(
          stream, {{dst}, {src}}, [&] { return copy(dst, src, stream); }, [&] { dst.expect(src); });
    }
  });
}

TEST(a_captured_fill_keeps_the_value_of_that_moment) {
  with_a_stream_to_capture([](pk_stream stream) {
    const Array dst(Memory::device, {kFloat64, {20, 30}, {70, 2}});
    const Array value(Memory::heap, {kInt16, {}});
    capture(stream, [&] { CHECK_OK(copy(dst, value, stream)); });
    dst.expect(value);
    value.scramble();
    replay(stream);
    dst.check();
  });
}

TEST(async_copies_with_pinned_ends_are_captured_in_any_layout) {
  with_a_stream_to_capture([](pk_stream stream) {
    const Form dense{kInt32, {40, 2000}};
    for (const auto& [to, from] : {std::pair{Memory::device, Memory::pinned},
                                   {Memory::pinned, Memory::device},
                                   {Memory::pinned, Memory::pinned}}) {
      for (const Form& form :
           {dense, Form{kInt32, dense.shape, {2001, 1}}, transposed(kInt32, 40, 2000),
            Form{kInt16, dense.shape, {4000, 2}}}) {
        const Note note(name_of(from), " (", form, ") to ", name_of(to));
        const Array dst(to, dense);
        const Array src(from, form);
        OwnTransfer transfer;
        check_captured(
            stream, {{dst}, {src}}, [&] { return copy_async(dst, src, stream, transfer.out()); },
            [&] { dst.expect(src); });
        CHECK(transfer == nullptr);
      }
    }
  });
}

TEST(device_batches_and_async_pinned_ones_are_captured) {
  with_a_stream_to_capture([](pk_stream stream) {
    for (const int64_t count : {3, 200}) {
      Pairs pairs;
      const auto expect = [&] { pairs.expect(); };
      pairs.add_pieces(Memory::device, Memory::device, count, 10);
      pairs.add(Array(Memory::device, kForm), Array(Memory::device, kTurned));
      check_captured(stream, pairs, [&] { return pairs.copy(stream); }, expect);
      pairs.add_pieces(Memory::device, Memory::pinned, count, 10);
      pairs.add_pieces(Memory::pinned, Memory::device, count, 10);
      pairs.add(Array(Memory::pinned, kForm), Array(Memory::device, kTurned));
      check_captured(stream, pairs, [&] { return pairs.copy_async(stream); }, expect);
    }
  });
}

TEST(a_captured_gather_keeps_the_indices_of_that_moment) {
  with_a_stream_to_capture([](pk_stream stream) {
    const Array dst(Memory::device, kForm);
    const Array src(Memory::device, kTurned);
    const Extents rows = random_rows(20, 20);
    const Array picks = indices(Memory::heap, rows);
    check_captured(
        stream, {{dst}, {src, picks}}, [&] { return gather(dst, src, picks, stream); },
        [&] { dst.expect_rows(src, rows); });
  });
}

TEST(a_gather_whose_indices_the_stream_could_write_is_refused) {
  with_a_stream_to_capture([](pk_stream stream) {
    const Array dst(Memory::device, kForm);
    const Array src(Memory::device, kForm);
    for (const Memory memory : {Memory::device, Memory::pinned}) {
      const Array rows = indices(memory, random_rows(20, 20));
      check_refused(stream, {{dst}, {src}}, [&] { return gather(dst, src, rows, stream); });
    }
  });
}

TEST(what_needs_the_host_is_refused_and_none_of_its_batch_is_in_the_graph) {
  with_a_stream_to_capture([](pk_stream stream) {
    const Array rows = indices(Memory::heap, random_rows(20, 20));
    for_each_direction([&](Memory to, Memory from) {
      if (to == Memory::device && from == Memory::device) return;
      const Array dst(to, kForm);
      const Array src(from, kTurned);
      Pairs pairs;
      pairs.add_pieces(Memory::device, Memory::device, 40, 10);
      pairs.add(dst, src);
      check_refused(stream, pairs, [&] { return copy(dst, src, stream); });
      check_refused(stream, pairs, [&] { return gather(dst, src, rows, stream); });
      check_refused(stream, pairs, [&] { return pairs.copy(stream); });
      if (std::min(to, from) >= Memory::pinned) return;
      check_refused(stream, pairs, [&] { return copy_async(dst, src, stream); });
      check_refused(stream, pairs, [&] { return pairs.copy_async(stream); });
    });
  });
}

void check_batch_refused(pk_stream stream, const Array& dst, const Array& src) {
  Pairs pairs;
  for (const int64_t bytes : {10, 300'000})
    pairs.add_pieces(Memory::device, Memory::device, 1, bytes);
  pairs.add(dst, src);
  check_refused(stream, pairs, [&] { return copy(dst, src, stream); });
  check_refused(stream, pairs, [&] { return pairs.copy(stream); });
}

TEST(device_copies_that_the_host_must_relay_are_refused_with_their_batch) {
  with_a_stream_to_capture([](pk_stream stream) {
    const Array src(Memory::device, kTurned);
    check_batch_refused(stream, Array(Memory::device, kForm, 1), src);
    check_batch_refused(stream, Array(Memory::device, {kInt32, kForm.shape, {7, 1}}), src);
  });
}

TEST(without_kernels_a_strided_device_copy_is_refused_with_its_batch) {
  with_a_stream_to_capture([](pk_stream stream) {
    pk_sim_set_kernels(0);
    check_batch_refused(stream, Array(Memory::device, kForm), Array(Memory::device, kTurned));
  });
}

TEST(a_background_copy_on_another_stream_leaves_a_capture_intact) {
  with_a_stream_to_capture([](pk_stream stream) {
    const OwnStream other;
    const Array dst(Memory::device, {kInt32, {400, 400}});
    const Array src(Memory::heap, transposed(kInt32, 400, 400));
    capture(stream, [&] {
      OwnTransfer transfer;
      CHECK_OK(copy_async(dst, src, other, transfer.out()));
      CHECK_OK(transfer.wait());
    });
    dst.expect(src);
    dst.check();
  });
}

TEST(a_fill_of_one_element_is_captured) {
  need_sim();
  const OwnStream stream;
  const Buffer device(Memory::device, 1);
  const auto value = static_cast<uint8_t>(~device.initial()[0]);
  capture(stream, [&] { CHECK_OK(fill_bytes(device.data(), value, 1, stream)); });
  replay(stream);
  CHECK_EQ(device.read()[0], value);
}

}  // namespace
}  // namespace pk::test
