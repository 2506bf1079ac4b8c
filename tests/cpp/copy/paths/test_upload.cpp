// Uploads that return with their last transfers still on the link. The sim backend runs queued work
// only when something waits for it, so whatever fails to follow a tail sees the old bytes.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <optional>

#include "copy/staging/staging.h"
#include "support/array_support.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

// A copy that is staged however few cores the machine has.
void with_workers(const std::function<void()>& body) {
  need_sim();
  in_fresh_process({kFourThreads}, body);
}

bool has_queued_work() { return pk_sim_count(PK_SIM_QUEUED) != 0; }

TEST(an_upload_returns_early_and_its_stream_sees_the_data) {
  with_workers([] {
    for_each_stream([](pk_stream stream) {
      const Buffer dst(Memory::device, kLarge);
      const Buffer seen(Memory::device, kLarge);
      const Bytes data = random_bytes(kLarge);
      Bytes source = data;
      CHECK_OK(pk_memcpy(dst.data(), source.data(), kLarge, stream));
      CHECK(has_queued_work());
      randomize(source);
      CHECK_EQ(pk_sim_copy(seen.data(), dst.data(), kLarge, stream), 0);
      CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
      CHECK_BYTES(peek(seen.data(), kLarge), data);
    });
  });
}

TEST(a_blocks_later_users_follow_an_uploads_tail) {
  with_workers([] {
    const OwnStream first, second;
    const OwnPool pool({.limit = 4 * kMiB});
    void* block = pool.allocate(kLarge);
    const Bytes data = random_bytes(kLarge);
    CHECK_OK(pk_memcpy(block, data.data(), kLarge, first));
    Bytes read(kLarge);
    CHECK_OK(copy_views(read.data(), block, kLarge, second));
    CHECK_BYTES(read, data);

    CHECK_OK(pk_memcpy(block, data.data(), kLarge, first));
    CHECK_OK(pk_free(block, second));
    void* next = pool.allocate(kLarge, second);
    const Bytes written = queue_fill(next, kLarge, second);
    CHECK_OK(pk_stream_synchronize(second));
    pk_sim_drain();
    CHECK_BYTES(peek(next, kLarge), written);
  });
}

TEST(conversions_and_batches_leave_a_tail_that_their_transfer_covers) {
  with_workers([] {
    const OwnStream stream;
    constexpr int64_t kSide = 1500;
    const Array src(Memory::heap, {kUInt8, {kSide, kSide}});
    const Array dst(Memory::device, {kFloat32, {kSide, kSide}});
    OwnTransfer converted;
    const pk_view to = dst.view(), from = src.view();
    CHECK_OK(pk_copy(&to, &from, stream, converted.out()));
    CHECK(has_queued_work());
    CHECK_OK(converted.wait());
    CHECK(!has_queued_work());
    dst.expect(src);
    dst.check();

    const int64_t count = kLarge;
    const Bytes data = random_bytes(2 * kLarge);
    const Buffer one(Memory::device, kLarge), two(Memory::device, kLarge);
    const std::array dsts{byte_view(one.data(), count), byte_view(two.data(), count)};
    const std::array srcs{byte_view(data.data(), count), byte_view(data.data() + kLarge, count)};
    OwnTransfer batch;
    CHECK_OK(pk_copy_many(dsts.data(), srcs.data(), 2, stream, batch.out()));
    CHECK(has_queued_work());
    CHECK_OK(batch.wait());
    CHECK_BYTES(peek(two.data(), kLarge), ByteSpan(data).subspan(kLarge));
  });
}

TEST(no_slot_is_reused_while_a_tail_reads_it) {
  with_workers([] {
    const OwnStream stream, other;
    const Buffer held(Memory::device, kLarge);
    const Bytes data = random_bytes(kLarge + 20);
    std::deque<Buffer> dsts;
    while (dsts.size() < 20) dsts.emplace_back(Memory::device, kLarge);
    for (size_t i = 0; i < dsts.size(); ++i) {
      CHECK_OK(pk_memcpy(dsts[i].data(), data.data() + i, kLarge, i % 7 == 6 ? other : stream));
      if (i % 5 == 4) CHECK_BYTES(held.read(other), held.initial());
    }
    CHECK_OK(pk_synchronize(0));
    for (size_t i = 0; i < dsts.size(); ++i) {
      CHECK_BYTES(peek(dsts[i].data(), kLarge), ByteSpan(data).subspan(i, kLarge));
    }
  });
}

TEST(an_upload_behind_a_tail_follows_the_work_that_was_queued_between_them) {
  with_workers([] {
    const OwnStream stream;
    const Buffer dst(Memory::device, kLarge);
    const Bytes first = random_bytes(kLarge), second = random_bytes(kLarge);
    for (int round = 0; round < 5; ++round) {
      CHECK_OK(pk_memcpy(dst.data(), first.data(), kLarge, stream));
      queue_fill(dst.data(), kLarge, stream);
      CHECK_OK(pk_memcpy(dst.data(), second.data(), kLarge, stream));
      CHECK_OK(pk_synchronize(0));
      CHECK_BYTES(peek(dst.data(), kLarge), second);
    }
  });
}

TEST(an_upload_behind_a_tail_reads_pinned_memory_only_after_the_work_that_writes_it) {
  with_workers([] {
    const OwnStream stream;
    const Buffer dst(Memory::device, kLarge);
    const Bytes first = random_bytes(kLarge);
    Bytes source(kLarge);
    for (const size_t pinned_from : {size_t{0}, kLarge - kSmall}) {
      CHECK_EQ(pk_sim_pin(&source[pinned_from], kSmall), 0);
      for (int round = 0; round < 20; ++round) {
        CHECK_OK(pk_memcpy(dst.data(), first.data(), kLarge, stream));
        const Bytes written = queue_fill(&source[pinned_from], kSmall, stream);
        if (round % 2 == 0) {
          CHECK_OK(pk_memcpy(dst.data(), source.data(), kLarge, stream));
        } else {
          await([&] {
            return pk_memcpy_with(dst.data(), source.data(), kLarge, stream, PK_COPY_IF_READY) ==
                   PK_SUCCESS;
          });
        }
        CHECK_BYTES(read_bytes(dst.data() + pinned_from, kSmall, stream), written);
      }
      CHECK_EQ(pk_sim_unpin(&source[pinned_from]), 0);
    }
  });
}

TEST(an_upload_of_any_size_reads_its_source_after_a_host_function) {
  with_workers([] {
    pk_sim_set_traits(PK_SIM_READS_AT_ONCE);
    for_each_stream([](pk_stream stream) {
      for (const size_t bytes : {size_t{8}, kSmall, kMiB + 1, kLarge}) {
        const Buffer dst(Memory::device, bytes);
        Bytes source(bytes);
        const auto length = static_cast<int64_t>(bytes);
        const pk_view to = byte_view(dst.data(), length), from = byte_view(source.data(), length);
        const int64_t single = 1;
        const pk_view first = byte_view(source.data(), single);
        const std::function<pk_status()> uploads[] = {
            [&] { return pk_copy(&to, &first, stream, nullptr); },
            [&] { return pk_copy_many(&to, &first, 1, stream, nullptr); },
            [&] { return pk_memcpy(dst.data(), source.data(), bytes, stream); },
            [&] { return pk_copy(&to, &from, stream, nullptr); },
            [&] { return pk_copy_async(&to, &from, stream, nullptr); },
            [&] { return pk_copy_many(&to, &from, 1, stream, nullptr); }};
        int value = 0;
        for (const auto& upload : uploads) {
          CHECK_EQ(pk_sim_fill_on_host(source.data(), ++value, bytes, stream), 0);
          CHECK_OK(upload());
          CHECK_BYTES(read_bytes(dst.data(), bytes, stream),
                      Bytes(bytes, Bytes::value_type(value)));
        }
      }
    });
  });
}

TEST(an_upload_in_a_blocking_stream_reads_its_source_after_the_legacy_streams_host_function) {
  need_sim();
  in_fresh_process({}, [] {
    pk_sim_set_traits(PK_SIM_READS_AT_ONCE);
    const Buffer dst(Memory::device, kSmall);
    Bytes source(kSmall);
    void* stream = pk_sim_stream_create(0, 1);
    CHECK_EQ(pk_sim_fill_on_host(source.data(), 7, kSmall, nullptr), 0);
    CHECK_OK(pk_memcpy(dst.data(), source.data(), kSmall, stream));
    CHECK_BYTES(read_bytes(dst.data(), kSmall, stream), Bytes(kSmall, Bytes::value_type(7)));
    CHECK_EQ(pk_sim_stream_destroy(stream), 0);
  });
}

// No question to the driver shows this writer, as none shows a host function.
TEST(an_upload_reads_its_source_after_a_joined_streams_work) {
  with_workers([] {
    const OwnStream stream, joined;
    const Buffer dst(Memory::device, kLarge);
    Bytes source = random_bytes(kLarge);
    const int64_t half = kLarge / 2;
    const std::array dsts{byte_view(dst.data(), half), byte_view(dst.data() + half, half)};
    const std::array srcs{byte_view(source.data(), half), byte_view(&source[half], half)};
    CHECK_EQ(pk_sim_pin(&source[kMiB], kSmall), 0);
    for (int round = 0; round < 10; ++round) {
      CHECK_OK(pk_memcpy(dst.data(), source.data(), kLarge, stream));
      const Bytes written = queue_fill(&source[kMiB], kSmall, joined);
      CHECK_OK(pk_stream_wait(stream, joined, -1));
      CHECK_OK(round % 2 == 0 ? pk_memcpy(dst.data(), source.data(), kLarge, stream)
                              : pk_copy_many(dsts.data(), srcs.data(), 2, stream, nullptr));
      CHECK_BYTES(read_bytes(dst.data() + kMiB, kSmall, stream), written);
    }
    CHECK_EQ(pk_sim_unpin(&source[kMiB]), 0);
  });
}

// Its source changes right after a worker has first read it, as a host function could change it.
struct ChangingUpload final : Payload {
  void on_host(std::byte* slot, size_t offset, size_t bytes, Store) noexcept override {
    std::memcpy(slot, &data[offset], bytes);
    if (offset != 0 || was_read) return;
    data[0] ^= change;
    was_read = true;
  }
  bool matches(const std::byte* slot, size_t offset, size_t bytes) noexcept override {
    return std::memcmp(slot, &data[offset], bytes) == 0;
  }
  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    backend().context(0).copy_async(dst.data() + offset, slot.host, bytes, slot.stream);
    sent += bytes;
  }
  std::optional<Fence> start_behind(const Fence& tail, const Fence& earlier) {
    return start_upload_behind(tail, earlier, backend().context(0), *this, kLarge, 4);
  }

  uint8_t change = 0;
  std::atomic<bool> was_read{false};
  size_t sent = 0;
  Bytes data = random_bytes(kLarge);
  const Buffer dst{Memory::device, kLarge};
};

TEST(a_slot_that_was_filled_behind_a_tail_is_not_sent_while_other_work_follows_it) {
  with_workers([] {
    const OwnStream stalled;
    ChangingUpload upload;
    const Stall stall(stalled);
    CHECK(!upload.start_behind(Fence(), Fence(backend().context(0), stalled)));
    CHECK_EQ(upload.sent, 0U);
  });
}

TEST(an_upload_behind_a_tail_is_sent_again_only_if_its_source_has_changed) {
  with_workers([] {
    const OwnStream stream;
    for (const uint8_t change : {0, 1}) {
      ChangingUpload upload;
      upload.change = change;
      std::optional<Stall> long_tail(stream);
      const Fence last(backend().context(0), stream);
      run_threads(2, [&](int thread) {
        if (thread == 0) {
          const std::optional<Fence> tail = upload.start_behind(last, last);
          CHECK(tail.has_value());
          return tail->wait();
        }
        await([&] { return upload.was_read.load(); });
        long_tail.reset();
      });
      CHECK_EQ(upload.sent, (1 + change) * kLarge);
      CHECK_BYTES(peek(upload.dst.data(), kLarge), upload.data);
    }
  });
}

TEST(an_upload_behind_a_stall_frees_its_slots_and_reads_its_source_afterwards) {
  with_workers([] {
    constexpr size_t kEverySlot = 48 * kMiB;
    const OwnStream stream, other;
    uint8_t* dst = allocate(PK_DEVICE, kEverySlot);
    const Buffer beside(Memory::device, kLarge);
    Bytes source = random_bytes(kEverySlot);
    std::optional<Stall> stall;
    run_threads(2, [&](int thread) {
      if (thread == 0) {
        CHECK_OK(pk_memcpy(dst, source.data(), kLarge, stream));
        stall.emplace(stream);
        return CHECK_OK(pk_memcpy(dst, source.data(), kEverySlot, stream));
      }
      await([] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) == 1; });
      CHECK_OK(pk_memcpy(beside.data(), source.data(), kLarge, other));
      randomize(source);  // as a host function in the stream might
      stall.reset();
    });
    CHECK_BYTES(read_bytes(dst, kEverySlot, stream), source);
  });
}

TEST(the_flat_abi_and_a_complete_copy_leave_no_tail) {
  with_workers([] {
    const OwnStream stream;
    const Buffer dst(Memory::device, kLarge);
    Bytes data = random_bytes(kLarge);
    CHECK_OK(_AutoCopyRaw(address(dst.data()), address(data.data()), kLarge, 0,
                          MathDomain_UnsignedChar));
    CHECK_BYTES(peek(dst.data(), kLarge), data);
    for (const size_t bytes : {kSmall, kLarge}) {
      for (pk_stream in : {pk_stream{}, pk_stream{stream}}) {
        randomize(data);
        queue_fill(dst.data(), bytes, in);
        CHECK_OK(pk_memcpy_with(dst.data(), data.data(), bytes, in, PK_COPY_COMPLETE));
        CHECK(!has_queued_work());
        CHECK_BYTES(peek(dst.data(), bytes), ByteSpan(data).first(bytes));
      }
    }
    CHECK_INVALID(pk_memcpy_with(dst.data(), data.data(), kSmall, stream, 4));
  });
}

TEST(a_copy_if_ready_refuses_a_busy_stream_and_changes_nothing) {
  with_workers([] {
    const OwnStream stream;
    const Bytes data = random_bytes(kLarge);
    for (const size_t bytes : {kLarge, kSmall}) {
      const Buffer dst(Memory::device, kLarge), earlier(Memory::device, kLarge);
      const auto copy = [&] {
        return pk_memcpy_with(dst.data(), data.data(), bytes, stream, PK_COPY_IF_READY);
      };
      CHECK_OK(pk_memcpy(earlier.data(), data.data(), kLarge, stream));
      {
        const Stall stall(stream);
        CHECK_STATUS(PK_ERROR_NOT_READY, copy());
      }
      CHECK_BYTES(dst.read(stream), dst.initial());
      await([&] { return copy() == PK_SUCCESS; });
      CHECK_BYTES(read_bytes(dst.data(), bytes, stream), ByteSpan(data).first(bytes));
    }
  });
}

TEST(a_copy_if_ready_never_takes_its_own_work_for_earlier_work) {
  need_sim();
  const OwnStream stream;
  constexpr size_t kBytes = 16 * kMiB;
  const Buffer both(Memory::device, kBytes + 1);
  await([&] {
    return pk_memcpy_with(both.data(), both.data() + 1, kBytes, stream,
                          PK_COPY_IF_READY | PK_COPY_COMPLETE) == PK_SUCCESS;
  });
  CHECK_BYTES(peek(both.data(), kBytes), ByteSpan(both.initial()).subspan(1));
}

TEST(a_failure_of_a_tail_reaches_whoever_waits_for_it) {
  with_workers([] {
    const OwnStream stream;
    const Buffer dst(Memory::device, kLarge);
    const Bytes data = random_bytes(kLarge);
    OwnTransfer transfer;
    CHECK_OK(copy_views(dst.data(), data.data(), kLarge, stream, transfer.out()));
    pk_sim_die_at_call(1, kDriverError);
    CHECK_STATUS(kDriverError, transfer.wait());
    CHECK_STATUS(kDriverError, pk_stream_synchronize(stream));
    CHECK_STATUS(kDriverError, pk_memcpy(dst.data(), data.data(), kLarge, stream));
    pk_sim_fail_call(0, 0, 0);
  });
}

TEST(an_upload_that_fails_leaves_nothing_on_the_link) {
  with_workers([] {
    const OwnStream stream;
    const Buffer dst(Memory::device, kLarge);
    const Bytes data = random_bytes(kLarge);
    int failures = 0;
    for (uint64_t nth = 1; nth < 200; ++nth) {
      pk_sim_fail_call(nth, kDriverError, 0);
      const pk_status status = pk_memcpy(dst.data(), data.data(), kLarge, stream);
      pk_sim_fail_call(0, 0, 0);
      failures += status != PK_SUCCESS;
      CHECK(status == PK_SUCCESS || !has_queued_work());
      pk_sim_drain();
    }
    CHECK(failures > 0);
  });
}

// With one thread the calls to the driver are the same every time, so each is failed once.
TEST(a_tail_that_its_stream_cannot_be_made_to_follow_is_waited_for) {
  need_sim();
  in_fresh_process({"PYKERNELS_THREADS=1"}, [] {
    const OwnStream stream;
    Pairs pairs;
    pairs.add_pieces(Memory::device, Memory::heap, 4, kMiB / 2);
    CHECK_OK(pairs.copy(stream));
    CHECK(has_queued_work());
    for (uint64_t nth = 1, failures = 1; failures != 0; ++nth) {
      CHECK_OK(pk_stream_synchronize(stream));
      pk_status status = PK_SUCCESS;
      pk_sim_fail_call(nth, kDriverError, 0);
      failures = rise_of(PK_SIM_FAILURES, [&] { status = pairs.copy(stream); });
      pk_sim_fail_call(0, 0, 0);
      CHECK(status == PK_SUCCESS || !has_queued_work());
    }
  });
}

}  // namespace
}  // namespace pk::test
