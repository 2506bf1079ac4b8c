// Where copies stand among a caller's streams. On sim, work that nobody waits for has not run.
#include <cstring>

#include "support/array_support.h"

namespace pk::test {
namespace {

bool kernels_reach(Memory memory) { return memory == Memory::pinned || memory == Memory::device; }

// Calls body(dst, src, bytes) with new buffers, small and large, in the wanted directions.
void for_each_copy(bool (*wanted)(Memory to, Memory from),
                   const std::function<void(const Buffer&, const Buffer&, size_t)>& body) {
  for_each_direction([&](Memory to, Memory from) {
    if (to == Memory::pageable || from == Memory::pageable || !wanted(to, from)) return;
    for (const size_t bytes : {kSmall, kLarge}) {
      const Note note(bytes, " bytes");
      body(Buffer(to, bytes), Buffer(from, bytes), bytes);
    }
  });
}

TEST(a_copy_reads_what_earlier_kernels_in_its_stream_wrote) {
  need_sim();
  for_each_copy([](Memory, Memory from) { return kernels_reach(from); },
                [](const Buffer& dst, const Buffer& src, size_t bytes) {
                  for_each_stream([&](pk_stream stream) {
                    const Bytes written = queue_fill(src.data(), bytes, stream);
                    CHECK_OK(pk_memcpy(dst.data(), src.data(), bytes, stream));
                    CHECK_BYTES(dst.read(stream), written);
                  });
                });
}

TEST(a_copy_overwrites_earlier_kernels_and_later_ones_see_it) {
  need_sim();
  for_each_copy([](Memory to, Memory) { return kernels_reach(to); },
                [](const Buffer& dst, const Buffer& src, size_t bytes) {
                  const Buffer seen(Memory::pinned, bytes);
                  for_each_stream([&](pk_stream stream) {
                    queue_fill(dst.data(), bytes, stream);
                    CHECK_OK(pk_memcpy(dst.data(), src.data(), bytes, stream));
                    CHECK_EQ(pk_sim_copy(seen.data(), dst.data(), bytes, stream), 0);
                    CHECK_OK(pk_stream_synchronize(stream));
                    CHECK_BYTES(seen.read(), src.initial());
                  });
                });
}

TEST(a_copy_on_a_blocking_stream_follows_the_legacy_stream) {
  need_sim();
  const ForeignStream blocking(Blocking::yes);
  for_each_copy([](Memory, Memory from) { return kernels_reach(from); },
                [&](const Buffer& dst, const Buffer& src, size_t bytes) {
                  for (pk_stream stream : std::array<pk_stream, 2>{blocking, kPerThread}) {
                    const Bytes written = queue_fill(src.data(), bytes, nullptr);
                    CHECK_OK(pk_memcpy(dst.data(), src.data(), bytes, stream));
                    CHECK_BYTES(dst.read(stream), written);
                  }
                });
}

TEST(a_host_source_is_the_callers_again_on_return) {
  const OwnStream ours;
  for_each_copy([](Memory to, Memory from) { return to == Memory::device && from != to; },
                [&](const Buffer& dst, const Buffer& src, size_t bytes) {
                  for (pk_stream stream : std::array<pk_stream, 3>{nullptr, kPerThread, ours}) {
                    randomize({src.data(), bytes});
                    const Bytes sent = src.read();
                    CHECK_OK(pk_memcpy(dst.data(), src.data(), bytes, stream));
                    std::memset(src.data(), 0, bytes);
                    CHECK_BYTES(dst.read(stream), sent);
                  }
                });
}

TEST(a_copy_on_any_stream_is_complete_on_return) {
  need_sim();
  for_each_copy([](Memory to, Memory) { return to == Memory::device; },
                [](const Buffer& dst, const Buffer& src, size_t bytes) {
                  CHECK_OK(pk_memcpy_async(dst.data(), src.data(), bytes, PK_STREAM_ANY));
                  CHECK_BYTES(peek(dst.data(), bytes), src.initial());
                  CHECK_OK(fill_bytes(dst.data(), 7, bytes, PK_STREAM_ANY));
                  CHECK_BYTES(peek(dst.data(), bytes), Bytes(bytes, 7));
                });
}

TEST(a_copy_does_not_wait_for_unrelated_streams) {
  need_sim();
  const OwnStream stream;
  const ForeignStream other;
  for_each_copy([](Memory, Memory) { return true; },
                [&](const Buffer& dst, const Buffer& src, size_t bytes) {
                  const Stall legacy_stall(nullptr);
                  const Stall other_stall(other);
                  CHECK_OK(pk_memcpy(dst.data(), src.data(), bytes, stream));
                  CHECK_BYTES(dst.read(stream), src.initial());
                });
}

TEST(async_copies_between_device_and_pinned_memory_are_only_queued) {
  need_sim();
  const Buffer first(Memory::device, kLarge);
  const Buffer second(Memory::device, kLarge);
  const Buffer in(Memory::pinned, kLarge);
  const Buffer out(Memory::pinned, kLarge);
  for_each_stream([&](pk_stream stream) {
    const Bytes written = queue_fill(in.data(), kLarge, stream);
    {
      const Stall stall(stream);
      CHECK_OK(pk_memcpy_async(first.data(), in.data(), kLarge, stream));
      CHECK_OK(pk_memcpy(second.data(), first.data(), kLarge, stream));
      CHECK_OK(pk_memcpy_async(out.data(), second.data(), kLarge, stream));
    }
    CHECK_OK(pk_stream_synchronize(stream));
    CHECK_BYTES(out.read(), written);
  });
}

TEST(an_async_copy_with_a_pageable_end_is_done_with_it_on_return) {
  const OwnStream stream;
  for (const size_t bytes : {kSmall, kLarge}) {
    const Buffer device(Memory::device, bytes);
    const Buffer host(Memory::heap, bytes);
    CHECK_OK(pk_memcpy_async(device.data(), host.data(), bytes, stream));
    std::memset(host.data(), 0, bytes);
    CHECK_OK(pk_memcpy_async(host.data(), device.data(), bytes, stream));
    CHECK_BYTES(host.read(), host.initial());
  }
}

TEST(a_stream_waits_for_the_work_now_in_another_and_the_host_does_not) {
  need_sim();
  const OwnStream waiter;
  const Buffer buffer(Memory::device, kSmall);
  for_each_stream([&](pk_stream stream) {
    const Bytes written = queue_fill(buffer.data(), kSmall, stream);
    {
      const Stall stall(stream);
      CHECK_OK(pk_stream_wait(waiter, stream, -1));
    }
    const Stall later_work(stream);
    CHECK_BYTES(buffer.read(waiter), written);
  });
}

TEST(follow_orders_a_stream_or_the_host_after_our_copies) {
  need_sim();
  const OwnStream follower;
  for_each_stream([&](pk_stream stream) {
    const Buffer src(Memory::device, kSmall);
    const Buffer device(Memory::device, kSmall);
    const Buffer pinned(Memory::pinned, kSmall);
    CHECK_OK(pk_memcpy(device.data(), src.data(), kSmall, stream));
    {
      const Stall stall(stream);
      CHECK_OK(pk_follow(device.data() + 1, 1, follower));
    }
    CHECK_BYTES(device.read(follower), src.initial());
    CHECK_OK(pk_memcpy_async(pinned.data(), src.data(), kSmall, stream));
    CHECK_OK(pk_follow(pinned.data(), 1, PK_STREAM_ANY));
    CHECK_BYTES(pinned.read(), src.initial());
  });
}

TEST(follow_covers_the_home_stream_and_recorded_streams) {
  need_sim();
  const OwnStream home;
  const OwnStream follower;
  for_each_stream([&](pk_stream recorded) {
    uint8_t* block = allocate(PK_DEVICE, 2 * kSmall, home);
    CHECK_OK(pk_record_stream(block + kSmall, recorded));
    const Bytes first = queue_fill(block, kSmall, home);
    const Bytes second = queue_fill(block + kSmall, kSmall, recorded);
    CHECK_OK(pk_follow(block, 1, follower));
    CHECK_BYTES(read_bytes(block, kSmall, follower), first);
    CHECK_BYTES(read_bytes(block + kSmall, kSmall, follower), second);
    CHECK_OK(pk_free(block, follower));
  });
}

TEST(pk_copy_first_follows_the_pending_work_of_both_ends) {
  need_sim();
  const OwnStream reader;
  const OwnStream writer;
  const OwnStream stream;
  for_each_copy([](Memory to, Memory from) { return kernels_reach(to) && kernels_reach(from); },
                [&](const Buffer& dst, const Buffer& src, size_t bytes) {
                  CHECK_OK(pk_record_stream(dst.data(), reader));
                  CHECK_OK(pk_record_stream(src.data(), writer));
                  queue_fill(dst.data(), bytes, reader);
                  const Bytes written = queue_fill(src.data(), bytes, writer);
                  CHECK_OK(copy_views(dst.data(), src.data(), bytes, stream));
                  CHECK_OK(pk_synchronize(-1));
                  CHECK_BYTES(dst.read(), written);
                });
}

TEST(a_transfer_is_not_ready_until_its_stream_runs_and_can_be_waited_for) {
  need_sim();
  const OwnStream waiter;
  for_each_stream([&](pk_stream stream) {
    for (pk_stream wait_on : std::array<pk_stream, 2>{waiter, PK_STREAM_ANY}) {
      const Buffer dst(Memory::device, kSmall);
      const Buffer src(Memory::device, kSmall);
      pk_transfer* transfer = nullptr;
      {
        const Stall stall(stream);
        CHECK_OK(copy_views(dst.data(), src.data(), kSmall, stream, &transfer));
        const std::string message = pk_last_error();
        for (int i = 0; i < 10; ++i) CHECK_STATUS(PK_ERROR_NOT_READY, pk_transfer_query(transfer));
        CHECK_EQ(pk_last_error(), message);
      }
      CHECK_OK(pk_transfer_wait(transfer, wait_on));
      CHECK_OK(pk_stream_synchronize(waiter));
      CHECK_BYTES(peek(dst.data(), kSmall), src.initial());
      CHECK_OK(pk_transfer_query(transfer));
      pk_transfer_destroy(transfer);
    }
  });
}

TEST(a_copy_completes_whether_its_transfer_is_polled_or_dropped) {
  const OwnStream stream;
  const OwnStream reader;
  for (const bool polled : {true, false}) {
    const Buffer dst(Memory::device, kLarge);
    const Buffer src(Memory::device, kLarge);
    pk_transfer* transfer = nullptr;
    CHECK_OK(copy_views(dst.data(), src.data(), kLarge, stream, &transfer));
    if (polled && transfer != nullptr)
      await([&] { return pk_transfer_query(transfer) != PK_ERROR_NOT_READY; });
    pk_transfer_destroy(transfer);
    CHECK_BYTES(dst.read(polled ? reader : stream), src.initial());
  }
}

TEST(a_copy_that_ends_on_the_host_leaves_no_transfer) {
  const Buffer src(Memory::device, kSmall);
  Bytes dst(kSmall);
  auto* transfer = reinterpret_cast<pk_transfer*>(dst.data());
  CHECK_OK(copy_views(dst.data(), src.data(), kSmall, nullptr, &transfer));
  CHECK(transfer == nullptr);
  CHECK_BYTES(dst, src.initial());
}

TEST(a_strided_copy_through_the_host_reads_what_earlier_kernels_wrote) {
  need_sim();
  const ForeignStream stream;
  for (const Memory from : {Memory::device, Memory::pinned}) {
    const Array dst(Memory::heap, {kUInt8, {20, 50}});
    const Array src(from, transposed(kUInt8, 20, 50));
    const Bytes written = queue_fill(src.view().data, kSmall, stream);
    CHECK_OK(copy(dst, src, stream));
    CHECK_BYTES(read_bytes(dst.view().data, kSmall), written);
  }
}

TEST(a_strided_copy_of_pinned_memory_to_itself_still_gives_it_back_to_the_host) {
  need_sim();
  const ForeignStream stream;
  const Array array(Memory::pinned, {kUInt8, {kSmall}, {2}});
  const auto* first = static_cast<uint8_t*>(array.view().data);
  const Bytes written = queue_fill(array.view().data, kSmall, stream);
  CHECK_OK(copy(array, array, stream));
  CHECK_BYTES(ByteSpan(first, kSmall), written);
}

TEST(a_batch_of_large_downloads_to_pinned_memory_is_complete_on_return) {
  need_sim();
  constexpr int64_t kBytes = 256 * kKiB;  // smaller pieces are staged
  const ForeignStream stream;
  Pairs pairs;
  pairs.add_pieces(Memory::pinned, Memory::device, 2, kBytes);
  const Bytes written = queue_fill(pairs.srcs[1].view().data, kBytes, stream);
  CHECK_OK(pairs.copy(stream));
  CHECK_BYTES(ByteSpan(static_cast<uint8_t*>(pairs.dsts[1].view().data), kBytes), written);
}

TEST(a_batch_follows_the_pending_work_of_its_pairs_on_every_device) {
  need_sim();
  const std::array<OwnStream, 2> writers{OwnStream(0), OwnStream(1)};
  const Form form{kUInt8, {kSmall}};
  const Pairs pairs{{Array(Memory::heap, form), Array(Memory::heap, form)},
                    {Array(Memory::device, form, 0), Array(Memory::device, form, 1)}};
  for (size_t i = 0; i < writers.size(); ++i) {
    CHECK_OK(pk_record_stream(pairs.srcs[i].block(), writers[i]));
    const Bytes written = queue_fill(pairs.srcs[i].view().data, kSmall, writers[i]);
    CHECK_OK(pairs.copy(nullptr));
    CHECK_BYTES(read_bytes(pairs.dsts[i].view().data, kSmall), written);
  }
}

TEST(a_host_copy_follows_pending_work_though_the_current_device_is_unused) {
  need_sim();
  in_fresh_process({}, [] {
    CHECK_OK(pk_set_device(1));
    const OwnStream writer;
    const Buffer src(Memory::pinned, kSmall);
    Bytes dst(kSmall);
    CHECK_OK(pk_record_stream(src.data(), writer));
    const Bytes written = queue_fill(src.data(), kSmall, writer);
    run_threads(1, [&](int) { CHECK_OK(copy_views(dst.data(), src.data(), kSmall, nullptr)); });
    CHECK_BYTES(dst, written);
  });
}

TEST(a_captured_copy_waits_on_the_host_for_the_pending_work_of_its_ends) {
  need_sim();
  const OwnStream writer;
  const ForeignStream capturing;
  const Buffer dst(Memory::device, kSmall);
  const Buffer src(Memory::device, kSmall);
  CHECK_OK(pk_record_stream(src.data(), writer));
  const Bytes written = queue_fill(src.data(), kSmall, writer);
  capture(capturing, [&] { CHECK_OK(copy_views(dst.data(), src.data(), kSmall, capturing)); });
  replay(capturing);
  CHECK_BYTES(peek(dst.data(), kSmall), written);
}

TEST(follow_covers_a_transfer_to_foreign_memory) {
  need_sim();
  const OwnStream stream;
  const OwnStream follower;
  void* foreign = pk_sim_alloc_device(0, kSmall);
  for (pk_stream follow_on : std::array<pk_stream, 2>{follower, PK_STREAM_ANY}) {
    const Buffer src(Memory::device, kSmall);
    OwnTransfer transfer;
    CHECK_OK(copy_views(foreign, src.data(), kSmall, stream, transfer.out()));
    CHECK_OK(pk_follow(foreign, kSmall, follow_on));
    CHECK_OK(pk_stream_synchronize(follower));
    CHECK_BYTES(peek(foreign, kSmall), src.initial());
  }
  CHECK_EQ(pk_sim_free(foreign), 0);
}

TEST(a_small_upload_packs_its_source_after_the_kernel_that_writes_it) {
  need_sim();
  const OwnStream stream;
  const Array src(Memory::pinned, {kUInt8, {100}, {3}});
  const Array dst(Memory::device, {kUInt8, {100}});
  const Bytes filled = queue_fill(src.view().data, 3 * 99 + 1, stream);
  CHECK_OK(copy(dst, src, stream));
  CHECK_BYTES(read_bytes(dst.view().data, 100, stream), ByteSpan(filled).first(100));
}

}  // namespace
}  // namespace pk::test
