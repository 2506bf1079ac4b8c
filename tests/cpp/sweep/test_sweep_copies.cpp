// The fault sweep over each way to copy.
#include "support/array_support.h"
#include "support/pool_support.h"
#include "sweep/sweep.h"

namespace pk::test {
namespace {

// NOLINTBEGIN(bugprone-throwing-static-initialization)
const Form kForm{kInt32, {6, 10}};
const Form kTurned = transposed(kInt16, 6, 10);
// Two chunks, in few enough elements for sim to move them some hundred times.
const Form kChunks{kComplex128, {130, 130}};
const Form kTurnedChunks = transposed(kComplex128, 130, 130);
// NOLINTEND(bugprone-throwing-static-initialization)

void check_nothing_is_queued() { CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0); }

// A failure leaves no work in the stream, so both ends are the caller's again.
void sweep_copy(const Pairs& pairs, const std::function<pk_status()>& copy,
                const std::function<void()>& expect = {}) {
  sweep([&] {
    attempt(copy, check_nothing_is_queued);
    pk_sim_drain();
    expect ? expect() : pairs.expect();
    pairs.check();
    const uint8_t* last = nullptr;
    for (const Array& dst : pairs.dsts) {
      if (std::exchange(last, dst.block()) != dst.block()) dst.scramble();
    }
  });
}

void sweep_memcpy(Memory to, Memory from, size_t bytes, pk_stream stream, int dst_device = 0) {
  const Note note(bytes, " bytes, stream ", stream);
  const Array dst(to, {record(bytes), {}}, dst_device);
  const Array src(from, {record(bytes), {}});
  sweep_copy({{dst}, {src}},
             [&] { return CALL(pk_memcpy, dst.view().data, src.view().data, bytes, stream); });
}

void sweep_views(const Array& dst, const Array& src, pk_stream stream) {
  const pk_view to = dst.view();
  const pk_view from = src.view();
  sweep_copy({{dst}, {src}}, [&] { return CALL(pk_copy, &to, &from, stream, nullptr); });
}

void sweep_forms(Memory to, const Form& target, Memory from, const Form& source,
                 int dst_device = 0) {
  const Note note(name_of(from), " (", source, ") to ", name_of(to), " (", target, ")");
  sweep_views(Array(to, target, dst_device), Array(from, source), OwnStream());
}

SWEEP(small_plain_copies_in_every_direction) {
  const ForeignStream foreign;
  for_each_direction([&](Memory to, Memory from) {
    for (pk_stream stream : std::array<pk_stream, 2>{nullptr, foreign}) {
      sweep_memcpy(to, from, kSmall, stream);
    }
  });
  sweep_memcpy(Memory::device, Memory::device, kSmall, foreign, 1);
}

SWEEP(a_complete_upload_behind_another) {
  constexpr size_t kStaged = 2 * kMiB + 1;
  const Buffer dst(Memory::device, kStaged);
  const Bytes data = random_bytes(kStaged + 1);
  const OwnStream stream;
  sweep([&] {
    TRY(pk_memcpy, dst.data(), data.data(), kStaged, stream);
    TRY(pk_memcpy, dst.data(), data.data(), kStaged, stream);
    TRY(pk_memcpy_with, dst.data(), data.data() + 1, kStaged, stream, PK_COPY_COMPLETE);
    CHECK_BYTES(peek(dst.data(), kStaged), ByteSpan(data).subspan(1));
  });
}

SWEEP(staged_and_threaded_plain_copies) {
  constexpr size_t kStaged = 2 * kMiB + 1;
  sweep_memcpy(Memory::device, Memory::heap, kStaged, OwnStream());
  sweep_memcpy(Memory::heap, Memory::device, kStaged, nullptr);
  sweep_memcpy(Memory::heap, Memory::heap, kStaged, nullptr);
}

// A repeat after a failure would move the bytes again, so they are all the same.
SWEEP(an_overlapping_copy_on_the_device) {
  const ForeignStream stream;
  const Buffer buffer(Memory::device, kSmall);
  sweep([&] {
    const Bytes expected = queue_fill(buffer.data() + 1, kSmall - 1, stream);
    TRY(pk_memcpy, buffer.data(), buffer.data() + 1, kSmall - 1, stream);
    CHECK_BYTES(read_bytes(buffer.data(), kSmall - 1, stream), expected);
  });
}

SWEEP(the_source_of_a_queued_copy_may_be_freed_at_once) {
  const OwnPool pool({.space = PK_PINNED, .limit = kSmallPage});
  const Buffer dst(Memory::device, kSmall);
  const ForeignStream stream;
  sweep([&] {
    uint8_t* src = pool.allocate(kSmallPage);
    const Bytes data = random_bytes(kSmall);
    std::ranges::copy(data, src);
    attempt([&] { return CALL(pk_memcpy_async, dst.data(), src, kSmall, stream); },
            check_nothing_is_queued);
    TRY(pk_free, src, nullptr);
    uint8_t* next = pool.allocate(kSmallPage);
    randomize({next, kSmall});
    CHECK_BYTES(dst.read(stream), data);
    CHECK_OK(pk_free(next, nullptr));
  });
}

SWEEP(small_strided_copies_in_every_direction) {
  with_and_without_kernels([] {
    for_each_direction([](Memory to, Memory from) {
      if (to != Memory::pageable && from != Memory::pageable) sweep_forms(to, kForm, from, kTurned);
    });
  });
}

SWEEP(staged_and_bounced_copies_with_kernels) {
  for (const Memory host : {Memory::heap, Memory::pinned}) {
    sweep_forms(Memory::device, kChunks, host, kTurnedChunks);
    sweep_forms(host, kChunks, Memory::device, kTurnedChunks);
  }
}

TEST(the_first_staged_copy_with_kernels) {
  const Bytes data = random_bytes(130 * 130 * kComplex128.bytes);
  sweep_first_use({kFourThreads}, [&] {
    const Extents strides = kTurnedChunks.strides();
    void* device = pk_sim_alloc_device(0, data.size());
    const pk_view dst{sizeof dst, device, kChunks.shape.data(), nullptr, 2, PK_COMPLEX128, 0, 0};
    pk_view src = dst;
    src.data = const_cast<uint8_t*>(data.data());
    src.strides = strides.data();
    TRY(pk_copy, &dst, &src, nullptr, nullptr);
    CHECK_BYTES(ByteSpan(peek(device, data.size())).last(kComplex128.bytes),
                ByteSpan(data).last(kComplex128.bytes));
  });
}

SWEEP(fills_wide_rows_and_relays) {
  sweep_forms(Memory::device, {kInt32, {30}, {2}}, Memory::heap, {kInt32, {}});
  sweep_forms(Memory::pinned, {kInt32, {3, 2000}}, Memory::device, {kInt32, {3, 2000}, {2001, 1}});
  sweep_forms(Memory::device, kForm, Memory::device, kTurned, 1);
}

SWEEP(a_copy_through_a_temporary_on_the_device) {
  const Array whole(Memory::device, {kInt32, {2, 600}});
  // The one element that both ends share is copied to itself, so a repeat changes nothing.
  sweep_views(whole.part({kInt32, {600}, {-1}}),
              whole.part({kInt32, {600}, {}, 599 * sizeof(int32_t)}), OwnStream());
}

SWEEP(a_comparison_of_each_element_and_of_any) {
  const OwnStream stream;
  const Array src(Memory::device, kTurned);
  const Array yes(Memory::heap, {{PK_BOOL, 1, false}, {}});
  yes.write(Bytes{1});
  const int16_t value = 7;
  for (const Extents& shape : {kTurned.shape, Extents{}}) {
    const Array dst(Memory::heap, {{PK_BOOL, 1, false}, shape});
    const std::array views = {dst.view(), src.view()};
    const uint32_t outcomes = PK_OUTCOME_LESS | PK_OUTCOME_EQUAL | PK_OUTCOME_GREATER;
    sweep_copy({{dst}, {yes}},
               [&] { return CALL(pk_compare, &views[0], &views[1], &value, outcomes, stream); });
  }
}

SWEEP(gathers_in_every_direction) {
  const OwnStream stream;
  const Extents rows = random_rows(6, 6);
  for_each_direction([&](Memory to, Memory from) {
    if (to == Memory::pageable || from == Memory::pageable) return;
    const Array dst(to, kForm);
    const Array src(from, kTurned);
    const Array picks = indices(to, rows);
    const std::array views = {dst.view(), src.view(), picks.view()};
    sweep_copy(
        {{dst}, {src}},
        [&] { return CALL(pk_gather, &views[0], &views[1], &views[2], stream, nullptr); },
        [&] { dst.expect_rows(src, rows); });
  });
}

SWEEP(scatters_and_the_async_forms_of_both) {
  const OwnStream stream;
  const Extents rows{4, 0, 4, 2, -1, 1};
  const Extents sources = random_rows(6, 6);
  for (const Memory from : {Memory::heap, Memory::pinned, Memory::device}) {
    const Note note(name_of(from));
    const Array dst(Memory::device, kForm);
    const Array src(from, kTurned);
    const Array to = indices(Memory::heap, rows);
    const Array picks = indices(Memory::heap, sources);
    const std::array views = {dst.view(), src.view(), to.view(), picks.view()};
    const auto awaited = [&](pk_status status, const OwnTransfer& transfer) {
      if (status != PK_SUCCESS || from != Memory::heap) return status;
      return CALL(pk_transfer_wait, transfer, PK_STREAM_ANY);
    };
    sweep_copy(
        {{dst}, {src}},
        [&] { return CALL(pk_scatter, &views[0], &views[1], &views[2], nullptr, stream, nullptr); },
        [&] { dst.expect_rows(src, {}, rows); });
    sweep_copy(
        {{dst}, {src}},
        [&] {
          OwnTransfer transfer;
          return awaited(CALL(pk_scatter_async, &views[0], &views[1], &views[2], &views[3], stream,
                              transfer.out()),
                         transfer);
        },
        [&] { dst.expect_rows(src, sources, rows); });
    sweep_copy(
        {{dst}, {src}},
        [&] {
          OwnTransfer transfer;
          return awaited(
              CALL(pk_gather_async, &views[0], &views[1], &views[3], stream, transfer.out()),
              transfer);
        },
        [&] { dst.expect_rows(src, sources); });
  }
}

Pairs mixed_batch(Memory host) {
  Pairs pairs;
  for (const Memory to : {host, Memory::device}) {
    for (const Memory from : {host, Memory::device}) {
      pairs.add_pieces(to, from, 40, 10);
      pairs.add(Array(to, kForm), Array(from, kTurned));
    }
  }
  return pairs;
}

SWEEP(a_mixed_batch_on_two_devices) {
  const OwnStream stream;
  Pairs pairs = mixed_batch(Memory::heap);
  pairs.add_pieces(Memory::pinned, Memory::device, 2, 10, 1);
  const std::vector<pk_view> dsts = views_of(pairs.dsts);
  const std::vector<pk_view> srcs = views_of(pairs.srcs);
  sweep_copy(pairs, [&] {
    return CALL(pk_copy_many, dsts.data(), srcs.data(), dsts.size(), stream, nullptr);
  });
}

SWEEP(async_batches_in_the_stream_and_in_the_background) {
  const OwnStream stream;
  for (const Memory host : {Memory::pinned, Memory::heap}) {
    const Note note(name_of(host));
    const Pairs pairs = mixed_batch(host);
    const std::vector<pk_view> dsts = views_of(pairs.dsts);
    const std::vector<pk_view> srcs = views_of(pairs.srcs);
    sweep_copy(pairs, [&] {
      OwnTransfer transfer;
      const pk_status status =
          CALL(pk_copy_many_async, dsts.data(), srcs.data(), dsts.size(), stream, transfer.out());
      CHECK_EQ(transfer != nullptr, status == PK_SUCCESS);
      if (status != PK_SUCCESS || host == Memory::pinned) return status;
      return CALL(pk_transfer_wait, transfer, PK_STREAM_ANY);
    });
  }
}

// The second copy makes the library look at the first again, which is then still to be followed.
SWEEP(queued_copies_on_foreign_memory_are_followed_and_awaited) {
  constexpr int64_t kCount = kSmall;
  const ForeignStream stream;
  const OwnStream other;
  auto* memory = static_cast<uint8_t*>(pk_sim_alloc_device(0, 3 * kSmall));
  const std::array views = {byte_view(memory, kCount), byte_view(memory + kSmall, kCount),
                            byte_view(memory + 2 * kSmall, kCount)};
  sweep([&] {
    const Bytes expected = queue_fill(memory, kSmall, stream);
    pk_transfer* first = nullptr;
    OwnTransfer second;
    TRY(pk_copy_async, &views[1], &views[0], stream, &first);
    TRY(pk_copy_async, &views[2], &views[0], stream, second.out());
    TRY(pk_follow, views[1].data, kSmall, PK_STREAM_ANY);
    CHECK_BYTES(peek(views[1].data, kSmall), expected);
    TRY(pk_transfer_query, first);
    attempt([&] { return CALL(pk_transfer_destroy, first), PK_SUCCESS; });
    TRY(pk_transfer_wait, second, other);
    CHECK_EQ(pk_sim_stream_synchronize(other), 0);
    CHECK_BYTES(peek(views[2].data, kSmall), expected);
    CHECK_OK(pk_follow(memory, kSmall, other));  // it forgets both, so every run starts alike
  });
  CHECK_EQ(pk_sim_free(memory), 0);
}

}  // namespace
}  // namespace pk::test
