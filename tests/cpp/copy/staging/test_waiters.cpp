// Threads that wait in the library when the device dies, or when no thread can be started.
#include <atomic>
#include <deque>
#include <optional>

#include "api/boundary.h"
#include "copy/staging/staging.h"
#include "support/array_support.h"
#include "support/host_faults.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

// Runs each waiter on a thread, and kills the device once `all_wait`. Each must get its error.
void check_all_are_woken(const std::vector<std::function<pk_status()>>& waiters,
                         const std::function<bool()>& all_wait) {
  const int count = static_cast<int>(waiters.size());
  run_threads(count + 1, [&](int thread) {
    if (thread < count) {
      const Note note("waiter ", thread);
      return CHECK_STATUS(kDriverError, waiters[thread]());
    }
    await(all_wait);
    pk_sim_die_at_call(1, kDriverError);
    CHECK_STATUS(kDriverError, pk_synchronize(0));
  });
  pk_sim_fail_call(0, 0, 0);
}

// A download that tells when it has queued transfers into every slot.
class LongDownload final : Payload {
 public:
  pk_status run() {
    constexpr size_t kBytes = 2 * kSlotCount * kSlotBytes;
    return guarded_once([&] { stage(context_, Direction::download, *this, kBytes, 1); });
  }
  bool holds_every_slot() const { return queued_ > (kSlotCount - 1) * kSlotBytes; }

 private:
  void on_host(std::byte*, size_t, size_t, Store) noexcept override {}
  void on_device(const Slot& slot, size_t, size_t bytes) override {
    context_.copy_async(slot.host, device_, bytes, slot.stream);
    queued_ += bytes;
  }

  uint8_t* device_ = allocate(PK_DEVICE, kSlotBytes);
  Context& context_ = backend().context(0);
  std::atomic<size_t> queued_ = 0;
};

TEST(a_dead_device_wakes_those_who_wait_for_streams_transfers_and_memory) {
  need_sim();
  const OwnStream stream;
  const OwnPool full({.limit = kSmallPage});
  const Array dst(Memory::device, {kUInt8, {kSmall}});
  const Array src(Memory::pinned, {kUInt8, {kSmall}});
  const Stall stall(stream);
  OwnTransfer transfer;
  CHECK_OK(copy_async(dst, src, stream, transfer.out()));
  CHECK_OK(allocation_status(full, kSmallPage, stream));
  const std::vector<std::function<pk_status()>> waiters = {
      [&] { return transfer.wait(); },
      [&] { return pk_stream_synchronize(stream); },
      [&] { return pk_follow(dst.block(), kSmall, PK_STREAM_ANY); },
      [&] { return copy(src, dst, stream); },
      [&] { return allocation_status(full, kSmallPage, PK_STREAM_ANY); },
      [&] { return pk_pool_trim(full); }};
  check_all_are_woken(waiters,
                      [&] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) == waiters.size(); });
  CHECK_OK(allocation_status(full, kSmallPage, PK_STREAM_ANY));
}

TEST(a_dead_device_wakes_those_who_wait_for_a_chain_of_background_copies) {
  need_sim();
  const OwnStream stream;
  const OwnPool full({.limit = kSmallPage});
  constexpr int64_t kCount = kSmall;
  const Bytes data = random_bytes(kCount);
  const pk_view dst = byte_view(full.allocate(kSmallPage), kCount);
  const pk_view src = byte_view(data.data(), kCount);
  const Stall stall(stream);
  std::deque<OwnTransfer> transfers(6);
  std::atomic<size_t> begun = 0;
  std::vector<std::function<pk_status()>> waiters;
  for (OwnTransfer& transfer : transfers) {
    CHECK_OK(pk_copy_async(&dst, &src, stream, transfer.out()));
    waiters.emplace_back([&] { return ++begun, transfer.wait(); });
  }
  waiters.emplace_back([&] { return ++begun, copy_views(dst.data, src.data, kCount, nullptr); });
  waiters.emplace_back([&] { return ++begun, allocation_status(full, kSmallPage, nullptr); });
  check_all_are_woken(waiters, [&] { return begun == waiters.size(); });
}

TEST(a_dead_device_wakes_those_who_wait_for_staging_slots) {
  need_sim();
  in_fresh_process({kFourThreads}, [] {
    constexpr size_t kEverySlot = kSlotCount * kSlotBytes;
    constexpr size_t kLatecomers = 3;
    uint8_t* device = allocate(PK_DEVICE, kEverySlot);
    LongDownload holder;
    const auto download = [&](size_t bytes) {
      const auto host = std::make_unique_for_overwrite<uint8_t[]>(bytes);
      return pk_memcpy(host.get(), device, bytes, nullptr);
    };
    // The first private stream gets the handle of this one.
    pk_stream first = ForeignStream();
    CHECK_OK(download(kLarge));
    const Stall stall(first);
    std::vector<std::function<pk_status()>> waiters(kLatecomers, [&] {
      await([&] { return holder.holds_every_slot(); });
      return download(kLarge);
    });
    waiters.emplace_back([&] { return holder.run(); });
    check_all_are_woken(waiters, [&] { return pk_sim_count(PK_SIM_STREAMS) == waiters.size(); });
    CHECK_OK(download(kEverySlot));
  });
}

TEST(a_download_that_holds_every_slot_delays_no_upload_and_no_other_device) {
  need_sim();
  in_fresh_process({kFourThreads}, [] {
    uint8_t* device = allocate(PK_DEVICE, kLarge);
    Bytes host(kLarge);
    LongDownload holder;
    // The first private stream gets the handle of this one.
    pk_stream first = ForeignStream();
    CHECK_OK(pk_memcpy(host.data(), device, kLarge, nullptr));
    std::optional<Stall> stall(std::in_place, first);
    run_threads(2, [&](int thread) {
      if (thread == 0) return CHECK_OK(holder.run());
      await([&] { return holder.holds_every_slot(); });
      const Bytes data = random_bytes(kLarge);
      uint8_t* beside = allocate(PK_DEVICE, kLarge);
      CHECK_OK(pk_memcpy(beside, data.data(), kLarge, nullptr));
      const Array other(Memory::device, {record(kLarge), {}}, 1);
      check_copy(Array(Memory::heap, {record(kLarge), {}}), other);
      stall.reset();
      CHECK_BYTES(read_bytes(beside, kLarge), data);
    });
  });
}

TEST(threads_copy_in_the_background_when_few_threads_or_none_can_start) {
  for (const uint64_t first_refused : {1, 2}) {
    in_fresh_process({kFourThreads}, [&] {
      refuse(Resource::threads, first_refused, true);
      run_threads(3, [](int thread) {
        const OwnStream stream;
        const Form form{record(thread == 0 ? kLarge : kSmall), {}};
        const Array src(Memory::heap, form);
        const Array middle(Memory::device, form);
        const Array dst(Memory::heap, form);
        OwnTransfer transfer;
        CHECK_OK(copy_async(middle, src, stream));
        CHECK_OK(copy_async(dst, middle, stream, transfer.out()));
        CHECK_OK(transfer.wait());
        dst.expect(src);
        dst.check();
      });
      CHECK(refusals_of(Resource::threads) != 0);
    });
  }
}

}  // namespace
}  // namespace pk::test
