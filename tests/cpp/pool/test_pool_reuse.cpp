// When a freed block may go to its next owner.
#include <atomic>
#include <memory>
#include <optional>

#include "support/pool_support.h"

namespace pk::test {
namespace {

// One that shares a small page, and one with a large page to itself.
constexpr std::array kSizes = {kSmallPage / 4, kPage};
// Enough to use up a pool's other idle memory, and for its polling to get an answer.
constexpr int kTries = 24;

void for_each_size(const std::function<void(const OwnPool&, size_t)>& body) {
  need_sim();
  for (const size_t bytes : kSizes) {
    const Note note(bytes, " bytes");
    body(OwnPool(), bytes);
  }
}

// Keeps what it allocates.
bool comes_back(const OwnPool& pool, const void* block, size_t bytes, pk_stream stream) {
  for (int i = 0; i < kTries; ++i) {
    if (overlap(pool.allocate(bytes, stream), bytes, block, bytes)) return true;
  }
  return false;
}

// `free_it` frees a block that was allocated on `stream`, with a stalled kernel on it there.
void check_reuse_elsewhere(pk_stream stream, const std::function<void(uint8_t*)>& free_it) {
  const OwnStream elsewhere;
  for (pk_stream taker : std::array<pk_stream, 2>{elsewhere, PK_STREAM_ANY}) {
    for_each_size([&](const OwnPool& pool, size_t bytes) {
      uint8_t* block = pool.allocate(bytes, stream);
      {
        const Stall stall(stream);
        queue_fill(block, kSmall, stream);
        free_it(block);
        CHECK(!comes_back(pool, block, bytes, taker));
      }
      CHECK(comes_back(pool, block, bytes, taker));
      CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
    });
  }
}

TEST(a_block_is_reused_at_once_on_the_stream_of_its_free) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    for_each_size([&](const OwnPool& pool, size_t bytes) {
      uint8_t* block = pool.allocate(bytes, stream);
      const Stall stall(stream);
      const uint64_t waits = pk_sim_count(PK_SIM_WAITS);
      for (int i = 0; i < kTries; ++i) {
        queue_fill(block, kSmall, stream);
        CHECK_OK(pk_free(block, stream));
        CHECK(pool.allocate(bytes, stream) == block);
      }
      CHECK_EQ(pk_sim_count(PK_SIM_WAITS), waits);
    });
  });
}

TEST(a_block_is_reused_elsewhere_only_after_the_work_before_its_free) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    check_reuse_elsewhere(stream, [&](uint8_t* block) { CHECK_OK(pk_free(block, stream)); });
  });
}

TEST(a_block_freed_on_its_home_or_an_unknown_stream_is_reused_in_the_end) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    for (pk_stream named : {PK_STREAM_HOME, PK_STREAM_UNKNOWN})
      check_reuse_elsewhere(stream, [&](uint8_t* block) { CHECK_OK(pk_free(block, named)); });
  });
}

TEST(a_block_freed_on_any_stream_is_reused_after_the_blocking_streams) {
  need_sim();
  const ForeignStream blocking(Blocking::yes);
  for (pk_stream stream : std::array<pk_stream, 3>{nullptr, kPerThread, blocking})
    check_reuse_elsewhere(stream, [](uint8_t* block) { CHECK_OK(pk_free(block, PK_STREAM_ANY)); });
}

TEST(a_recorded_stream_holds_a_block_back_even_from_the_stream_of_its_free) {
  need_sim();
  const OwnStream home;
  for_each_stream([&](pk_stream recorded) {
    for_each_size([&](const OwnPool& pool, size_t bytes) {
      uint8_t* block = pool.allocate(bytes, home);
      CHECK_OK(pk_record_stream(block, recorded));
      {
        const Stall stall(recorded);
        queue_fill(block, kSmall, recorded);
        CHECK_OK(pk_free(block, home));
        CHECK(!comes_back(pool, block, bytes, home));
      }
      CHECK(comes_back(pool, block, bytes, home));
    });
  });
}

template <class Stream>
void check_reissued_handle(bool registered) {
  for_each_size([&](const OwnPool& pool, size_t bytes) {
    auto stream = std::make_unique<Stream>();
    pk_stream handle = *stream;
    if (registered) CHECK_OK(pk_stream_register(handle));
    uint8_t* block = pool.allocate(bytes, handle);
    {
      const Stall stall(handle);
      queue_fill(block, kSmall, handle);
      CHECK_OK(pk_free(block, handle));
      if (registered) CHECK_OK(pk_stream_unregister(handle));
      stream.reset();
      stream = std::make_unique<Stream>();
      CHECK(*stream == handle);
      CHECK(!comes_back(pool, block, bytes, handle));
    }
    CHECK(comes_back(pool, block, bytes, handle));
  });
}

TEST(a_new_stream_with_a_dead_ones_handle_does_not_inherit_its_blocks) {
  check_reissued_handle<OwnStream>(false);
  check_reissued_handle<ForeignStream>(false);
  check_reissued_handle<ForeignStream>(true);
}

TEST(the_per_thread_streams_of_two_threads_are_two_streams) {
  for_each_size([](const OwnPool& pool, size_t bytes) {
    uint8_t* block = nullptr;
    std::optional<Stall> stall;
    run_threads(1, [&](int) {
      block = pool.allocate(bytes, kPerThread);
      stall.emplace(kPerThread);
      queue_fill(block, kSmall, kPerThread);
      CHECK_OK(pk_free(block, kPerThread));
    });
    run_threads(1, [&](int) { CHECK(!comes_back(pool, block, bytes, kPerThread)); });
    stall.reset();
    CHECK(comes_back(pool, block, bytes, kPerThread));
  });
}

TEST(a_block_freed_by_one_thread_serves_another_on_the_same_stream) {
  const OwnPool pool;
  const OwnStream stream;
  uint8_t* block = pool.allocate(kPage, stream);
  run_threads(1, [&](int) { CHECK_OK(pk_free(block, stream)); });
  CHECK(pool.allocate(kPage, stream) == block);
}

TEST(a_block_freed_unused_on_another_stream_still_awaits_its_earlier_owners_work) {
  const OwnStream home;
  const OwnStream other;
  for_each_size([&](const OwnPool& pool, size_t bytes) {
    uint8_t* block = pool.allocate(bytes, home);
    {
      const Stall stall(home);
      queue_fill(block, kSmall, home);
      CHECK_OK(pk_free(block, home));
      CHECK(pool.allocate(bytes, home) == block);
      CHECK_OK(pk_free(block, other));
      CHECK(!comes_back(pool, block, bytes, other));
    }
    CHECK(comes_back(pool, block, bytes, other));
  });
}

TEST(a_merged_hole_keeps_the_pending_work_of_both_its_parts) {
  const OwnStream first;
  const OwnStream second;
  for (pk_stream taker : std::array<pk_stream, 2>{first, second}) {
    const OwnPool pool({.limit = 3 * kSmallPage});
    const Marked left(pool, kSmallPage, first);
    const Marked right(pool, kSmallPage, second);
    CHECK_OK(pk_free(left.data, first));
    CHECK_OK(pk_free(right.data, second));
    const Marked both(pool, 2 * kSmallPage, taker);
    CHECK_OK(pk_stream_synchronize(taker));
    CHECK_OK(pk_synchronize(-1));
    both.check(taker);
  }
}

TEST(a_download_on_another_stream_keeps_the_first_contents) {
  const OwnPool pool({.limit = 4 * kMiB});
  const OwnStream home;
  const OwnStream other;
  const Buffer host(Memory::pinned, kLarge);
  uint8_t* block = pool.allocate(kLarge, home);
  CHECK_OK(fill_bytes(block, 1, kLarge, home));
  CHECK_OK(pk_stream_wait(other, home, -1));
  CHECK_OK(pk_memcpy_async(host.data(), block, kLarge, other));
  CHECK_OK(pk_free(block, home));
  CHECK_OK(fill_bytes(pool.allocate(kLarge, home), 2, kLarge, home));
  for (pk_stream stream : std::array<pk_stream, 2>{home, other})
    CHECK_OK(pk_stream_synchronize(stream));
  CHECK_BYTES(host.read(), Bytes(kLarge, 1));
}

TEST(a_flat_block_is_usable_at_once_on_any_stream) {
  const OwnStream stream;
  const Marked earlier(allocate(PK_DEVICE, kLarge, nullptr), kLarge, nullptr);
  CHECK_OK(pk_free(earlier.data, nullptr));
  MemoryBuffer flat = {0, MemorySpace_Device, MathDomain_Int8, kLarge};
  CHECK_OK(_Alloc(&flat));
  const Marked block(reinterpret_cast<uint8_t*>(flat.pointer), kLarge, stream);
  CHECK_OK(pk_stream_synchronize(stream));
  CHECK_OK(pk_synchronize(-1));
  block.check(stream);
  CHECK_OK(_Free(&flat));
}

TEST(a_pool_stays_flat_when_blocks_always_change_streams_or_have_none) {
  const OwnStream maker;
  const OwnStream user;
  for (pk_stream stream : std::array<pk_stream, 3>{user, PK_STREAM_ANY, PK_STREAM_UNKNOWN}) {
    const OwnPool pool;
    for (int i = 0; i < 2000; ++i) CHECK_OK(pk_free(pool.allocate(kMiB / 4, maker), stream));
    CHECK(pool.stats().peak_reserved <= 2 * kPage);
  }
}

TEST(short_lived_streams_leave_neither_memory_nor_events_behind) {
  need_sim();
  constexpr uint64_t kStreams = 1000;
  const OwnPool pool;
  const uint64_t events = pk_sim_count(PK_SIM_EVENTS);
  for (uint64_t i = 0; i < kStreams; ++i) {
    CHECK_OK(allocation_status(pool, kMiB / 2, ForeignStream()));
    CHECK_OK(allocation_status(pool, kMiB / 2, OwnStream()));
  }
  CHECK(pool.stats().peak_reserved <= 2 * kPage);
  CHECK(pk_sim_count(PK_SIM_EVENTS) < events + kStreams / 10);
}

TEST(try_alloc_succeeds_when_warm_and_neither_grows_nor_waits) {
  const OwnPool pool({.limit = kPage});
  const OwnStream stream;
  void* block = nullptr;
  CHECK_STATUS(PK_ERROR_NOT_READY, pk_try_alloc(pool, kPage, stream, &block));
  CHECK_EQ(pool.stats().reserved, 0);
  CHECK_OK(allocation_status(pool, kPage, stream));
  CHECK_OK(pk_try_alloc(pool, kPage, stream, &block));
  if (!on_sim()) return;
  const Stall stall(stream);
  CHECK_OK(pk_free(block, stream));
  CHECK_STATUS(PK_ERROR_NOT_READY, pk_try_alloc(pool, kPage, PK_STREAM_ANY, &block));
}

// Each time the taker waits, the busy stream's thread frees one more small piece of the idle
// memory, behind work that is newer than what the taker waits for.
TEST(a_busy_stream_cannot_keep_its_idle_pages_from_a_request_at_the_limit) {
  need_sim();
  const OwnPool pool({.limit = 2 * kPage});
  const OwnStream busy;
  auto stall = std::make_unique<Stall>(busy);
  CHECK_OK(allocation_status(pool, 2 * kPage, busy));
  std::atomic<pk_status> status = PK_ERROR_NOT_READY;
  run_threads(2, [&](int index) {
    if (index == 0) {
      status = allocation_status(pool, kPage, PK_STREAM_ANY);
      return;
    }
    while (status == PK_ERROR_NOT_READY) {
      await(
          [&] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) > 0 || status != PK_ERROR_NOT_READY; });
      auto next = std::make_unique<Stall>(busy);
      void* piece = nullptr;
      if (pk_try_alloc(pool, kMiB, busy, &piece) == PK_SUCCESS) pk_free(piece, busy);
      stall = std::move(next);
    }
  });
  CHECK_EQ(status.load(), PK_SUCCESS);
}

TEST(a_thread_that_waits_for_the_device_does_not_hold_up_the_others) {
  need_sim();
  const OwnStream stalled;
  const OwnStream stream;
  for (const bool trims : {false, true}) {
    const OwnPool pool({.limit = kPage + 2 * kSmallPage});
    pool.allocate(kSmall, stream);
    std::optional<Stall> stall(stalled);
    CHECK_OK(allocation_status(pool, kPage, stalled));
    run_threads(2, [&](int index) {
      if (index == 0) {
        CHECK_OK(trims ? pk_pool_trim(pool) : allocation_status(pool, kPage, PK_STREAM_ANY));
        return;
      }
      await([] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) == 1; });
      const pk_status status = allocation_status(pool, kSmall, stream);
      const uint64_t live = pool.stats().live_blocks;
      stall.reset();
      CHECK(status == PK_SUCCESS && live == 1);
    });
  }
}

TEST(our_copy_on_a_stream_that_has_been_unregistered_still_delays_the_free) {
  need_sim();
  for (const bool at_home : {false, true}) {
    const OwnPool pool({.limit = kSmallPage});
    const ForeignStream stream;
    const OwnStream other;
    const Buffer result(Memory::pinned, kSmall);
    CHECK_OK(pk_stream_register(stream));
    uint8_t* block = pool.allocate(kSmall, at_home ? pk_stream{stream} : PK_STREAM_ANY);
    if (!at_home) CHECK_OK(pk_record_stream(block, stream));
    const Bytes expected = queue_fill(block, kSmall, stream);
    CHECK_OK(pk_stream_unregister(stream));
    CHECK_OK(pk_memcpy_async(result.data(), block, kSmall, stream));
    CHECK_OK(pk_free(block, at_home ? PK_STREAM_HOME : pk_stream{other}));
    CHECK_OK(pk_pool_trim(pool));
    queue_fill(pool.allocate(kSmall, other), kSmall, other);
    CHECK_OK(pk_stream_synchronize(other));
    CHECK_BYTES(result.read(stream), expected);
  }
}

}  // namespace
}  // namespace pk::test
