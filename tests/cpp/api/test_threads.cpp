// Many callers at once.
#include <algorithm>
#include <memory>
#include <mutex>

#include "support/support.h"

namespace pk::test {
namespace {

// More callers than the staging engine has slots.
constexpr int kCallers = 16;

void copy_on_many_threads() {
  int devices = 0;
  CHECK_OK(pk_device_count(&devices));
  run_threads(kCallers, [&](int index) {
    CHECK_OK(pk_set_device(index % std::min(devices, 2)));
    const OwnStream ours;
    pk_stream stream = std::array<pk_stream, 3>{ours, nullptr, kPerThread}[index % 3];
    for (const size_t bytes : {kLarge + index, kSmall, 2 * kMiB - index}) {
      const Bytes data = random_bytes(bytes);
      uint8_t* first = allocate(PK_DEVICE, bytes, stream);
      uint8_t* second = allocate(PK_DEVICE, bytes, stream);
      CHECK_OK(pk_memcpy(first, data.data(), bytes, stream));
      CHECK_OK(pk_memcpy(second, first, bytes, stream));
      CHECK_OK(pk_free(first, stream));
      const Bytes back = read_bytes(second, bytes, stream);
      CHECK_OK(pk_free(second, stream));
      CHECK_BYTES(read_bytes(back.data(), bytes, stream), data);
    }
  });
}

TEST(many_callers_copy_at_once) { copy_on_many_threads(); }

TEST(many_callers_may_be_the_first_and_have_any_number_of_workers) {
  in_fresh_process({"PYKERNELS_THREADS=12"}, copy_on_many_threads);
  in_fresh_process({"PYKERNELS_THREADS=1"}, copy_on_many_threads);
}

TEST(staging_pins_at_most_two_sets_a_device_whatever_the_size_or_the_number_of_callers) {
  need_sim();
  in_fresh_process({"PYKERNELS_THREADS=32"}, [] {
    copy_on_many_threads();
    const Buffer device(Memory::device, 80 * kMiB);
    CHECK_BYTES(device.read(), device.initial());
    CHECK(pk_sim_count(PK_SIM_PEAK_PINNED_BYTES) > 0);
    CHECK(pk_sim_count(PK_SIM_PEAK_PINNED_BYTES) <= 2 * 2 * 48 * kMiB);
  });
}

TEST(chunks_that_rest_move_on_when_their_copy_can_get_no_more_slots) {
  need_gpu();
  in_fresh_process({"PYKERNELS_THREADS=12"}, [] {
    constexpr int kUploads = 4;
    constexpr size_t kBytes = 76 * kMiB;
    const Bytes data = random_bytes(kBytes + kUploads);
    run_threads(kUploads, [&](int index) {
      uint8_t* block = allocate(PK_DEVICE, kBytes);
      CHECK_OK(pk_memcpy(block, &data[index], kBytes, kPerThread));
      CHECK_BYTES(read_bytes(block, kBytes), ByteSpan(&data[index], kBytes));
      CHECK_OK(pk_free(block, kPerThread));
    });
  });
}

TEST(blocks_keep_their_contents_while_threads_hand_them_around) {
  constexpr int kRounds = 40;
  struct Parcel {
    uint8_t* block = nullptr;
    Bytes data;
  };
  std::mutex mutex;
  Parcel waiting;
  run_threads(4, [&](int index) {
    const OwnStream stream;
    for (int round = 0; round < kRounds; ++round) {
      const size_t bytes = kSmall + round;
      Parcel parcel = {allocate(kEverySpace[(index + round) % 3], bytes, stream),
                       random_bytes(bytes)};
      CHECK_OK(copy_views(parcel.block, parcel.data.data(), bytes, stream));
      {
        const std::lock_guard lock(mutex);
        std::swap(parcel, waiting);
      }
      if (parcel.block == nullptr) continue;
      CHECK_OK(pk_follow(parcel.block, 1, stream));
      CHECK_BYTES(read_bytes(parcel.block, parcel.data.size(), stream), parcel.data);
      CHECK_OK(pk_free(parcel.block, stream));
    }
  });
  CHECK_OK(pk_free(waiting.block, PK_STREAM_HOME));
}

TEST(of_racing_frees_exactly_one_succeeds) {
  for (int round = 0; round < 20; ++round) {
    uint8_t* block = allocate(PK_DEVICE, kSmall);
    std::array<pk_status, 4> results{};
    run_threads(results.size(), [&](int index) { results[index] = pk_free(block, nullptr); });
    CHECK_EQ(std::ranges::count(results, PK_SUCCESS), 1);
    CHECK_EQ(std::ranges::count(results, PK_ERROR_INVALID_VALUE), results.size() - 1);
  }
}

TEST(callers_stuck_behind_a_stalled_stream_hold_up_nobody_else) {
  need_sim();
  const OwnStream stalled;
  const Buffer device(Memory::device, kLarge);
  uint8_t* freed = allocate(PK_DEVICE, kSmall);
  auto stall = std::make_unique<Stall>(stalled);
  CHECK_OK(pk_free(freed, stalled));
  run_threads(kCallers + 2, [&](int index) {
    if (index < kCallers) {
      CHECK_BYTES(device.read(stalled), device.initial());
    } else if (index == kCallers) {
      CHECK_OK(pk_pool_trim(pool_of(PK_DEVICE)));
    } else {
      const auto released_at_the_end = std::move(stall);
      await([] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) == kCallers + 1; });
      const OwnStream stream;
      uint8_t* block = allocate(PK_DEVICE, kLarge, stream);
      CHECK_OK(pk_memcpy(block, device.initial().data(), kLarge, stream));
      CHECK_BYTES(read_bytes(block, kLarge, stream), device.initial());
      CHECK_OK(pk_free(block, stream));
    }
  });
}

}  // namespace
}  // namespace pk::test
