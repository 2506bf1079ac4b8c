// Suspending and resuming pools.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>

#include "support/pool_support.h"
#include "sweep/sweep.h"

namespace pk::test {
namespace {

struct Filled {
  Filled(pk_pool* pool, size_t bytes, pk_stream stream = nullptr)
      : data(allocate_in(pool, bytes, stream)), contents(random_bytes(bytes)) {
    CHECK_OK(pk_memcpy(data, contents.data(), bytes, stream));
  }
  void check() const { CHECK_BYTES(read_bytes(data, contents.size()), contents); }

  uint8_t* data;
  Bytes contents;
};

// Small and large, side by side and between holes.
std::vector<Filled> fill(pk_pool* pool) {
  std::vector<Filled> kept;
  for (const size_t bytes : {size_t{1}, kSmall, kSmall, 9 * kKiB, kSmall, kLarge, kLarge, kMiB}) {
    kept.emplace_back(pool, bytes);
  }
  for (const int hole : {6, 3}) {
    CHECK_OK(pk_free(kept[hole].data, nullptr));
    kept.erase(kept.begin() + hole);
  }
  return kept;
}

bool is_suspended(pk_pool* pool) {
  int suspended = -1;
  CHECK_OK(pk_pool_is_suspended(pool, &suspended));
  return suspended == 1;
}

uint64_t suspend(pk_pool* pool, bool keep = true) {
  uint64_t released = 1;
  CHECK_OK(pk_pool_suspend(pool, keep, &released));
  return released;
}

size_t resident_bytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

TEST(contents_come_back_at_the_same_addresses_or_as_zeros) {
  const OwnPool pool;
  std::vector<Filled> blocks = fill(pool);
  for (const bool keep : {true, true, false}) {
    const uint64_t reserved = pool.stats().reserved;
    CHECK_EQ(suspend(pool, keep), reserved);
    CHECK_EQ(suspend(pool, !keep), 0);
    CHECK(is_suspended(pool) && pool.stats().reserved == 0);
    CHECK_EQ(pool.stats().live_blocks, blocks.size());
    CHECK_OK(pk_pool_resume(pool));
    CHECK_OK(pk_pool_resume(pool));
    CHECK(!is_suspended(pool));
    blocks.emplace_back(pool, kLarge);
    for (Filled& block : blocks) {
      if (!keep && &block != &blocks.back()) std::ranges::fill(block.contents, 0);
      block.check();
    }
  }
}

TEST(contents_under_a_huge_page_come_back_after_their_neighbours_are_trimmed) {
  const OwnPool pool;
  std::vector<Filled> blocks;
  for (int i = 0; i < 5; ++i) blocks.emplace_back(pool, 100 * kKiB + i);
  suspend(pool);
  for (const int freed : {0, 2, 4}) CHECK_OK(pk_free(blocks[freed].data, nullptr));
  CHECK_OK(pk_pool_trim(pool));
  CHECK_OK(pk_pool_resume(pool));
  for (const int kept : {1, 3}) blocks[kept].check();
}

TEST(meanwhile_it_refuses_use_and_allows_the_rest) {
  const OwnPool pool;
  std::vector<Filled> blocks = fill(pool);
  uint8_t* large = pool.allocate(3 * kPage);
  suspend(pool);
  uint8_t* data = blocks[1].data;
  uint8_t byte = 0;
  pk_block* hold = nullptr;
  for (const size_t bytes : {kSmall, kLarge, 4 * kPage}) {
    CHECK_STATUS(PK_ERROR_SUSPENDED, allocation_status(pool, bytes, nullptr));
  }
  CHECK_STATUS(PK_ERROR_SUSPENDED, pk_memcpy(&byte, data, 1, nullptr));
  CHECK_STATUS(PK_ERROR_SUSPENDED, copy_views(data, &byte, 1, nullptr));
  CHECK_STATUS(PK_ERROR_SUSPENDED, pk_write(1, 0, data, 1, nullptr));
  CHECK_STATUS(PK_ERROR_SUSPENDED, pk_follow(data, 1, nullptr));
  CHECK_STATUS(PK_ERROR_SUSPENDED, pk_hold(data, &hold));
  CHECK_OK(pk_free(data, PK_STREAM_UNKNOWN));
  blocks.erase(blocks.begin() + 1);
  CHECK_OK(pk_pool_trim(pool));
  CHECK_OK(pk_free(large, nullptr));
  CHECK_OK(pk_pool_resume(pool));
  CHECK_EQ(pool.stats().reserved, kPage + kSmallPage);
  for (const Filled& block : blocks) block.check();
}

// The ends of reservations are among them.
TEST(blocks_freed_meanwhile_shift_no_neighbour_at_the_end_of_a_page) {
  const OwnPool pool;
  std::vector<Filled> blocks;
  for (size_t i = 0; i < 6000; ++i) blocks.emplace_back(pool, 512 + i % 3 * 512);
  suspend(pool);
  std::erase_if(blocks, [](const Filled& block) {
    const bool first_of_page = reinterpret_cast<uintptr_t>(block.data) % kSmallPage < kKiB;
    if (first_of_page) CHECK_OK(pk_free(block.data, nullptr));
    return first_of_page;
  });
  CHECK_OK(pk_pool_trim(pool));
  CHECK_OK(pk_pool_resume(pool));
  for (const Filled& block : blocks) block.check();
}

TEST(a_signal_handler_does_not_wait_for_the_call_that_it_interrupted) {
  need_sim();
  const OwnPool pool;
  const OwnStream stream;
  const Filled block(pool, kSmall);
  static pk_pool* interrupted = nullptr;
  static pk_status in_handler = PK_SUCCESS;
  interrupted = pool;
  const Stall stall(stream);
  pk_set_interrupt_check([] { return in_handler = pk_pool_suspend(interrupted, 1, nullptr), 1; });
  uint8_t byte = 0;
  const pk_status status = pk_memcpy(&byte, block.data, 1, stream);
  pk_set_interrupt_check(nullptr);
  CHECK(status == PK_ERROR_INTERRUPTED && in_handler == PK_ERROR_NOT_READY);
  CHECK(!is_suspended(pool));
}

TEST(host_memory_goes_back_at_a_trim_a_resume_and_the_close_of_an_empty_pool) {
  if (kSanitized || on_sim()) SKIP("needs device memory that is not resident, and no shadow");
  constexpr size_t kBytes = 128 * kMiB;
  pk_pool* pool = nullptr;
  CHECK_OK(create_pool({}, &pool));
  const std::array blocks{allocate_in(pool, kBytes), allocate_in(pool, kBytes)};
  suspend(pool);
  const auto frees = [&](size_t bytes, const std::function<pk_status()>& call) {
    const size_t before = resident_bytes();
    CHECK_OK(call());
    CHECK(resident_bytes() + bytes / 10 * 9 <= before);
  };
  CHECK_OK(pk_free(blocks[0], nullptr));
  frees(kBytes, [&] { return pk_pool_trim(pool); });
  if (!on_cpu()) frees(kBytes, [&] { return pk_pool_resume(pool); });
  suspend(pool);
  CHECK_OK(pk_free(blocks[1], nullptr));
  frees(kBytes, [&] { return pk_pool_destroy(pool); });
}

TEST(destroying_it_keeps_the_contents_of_live_blocks_or_fails) {
  pk_pool* pool = nullptr;
  CHECK_OK(create_pool({}, &pool));
  const Filled block(pool, kLarge);
  suspend(pool);
  if (on_sim()) {
    const uint64_t capacity = pk_sim_set_capacity(0, kMiB);
    const pk_status status = pk_pool_destroy(pool);
    pk_sim_set_capacity(0, capacity);
    CHECK(status == PK_ERROR_OUT_OF_MEMORY && is_suspended(pool));
  }
  CHECK_OK(pk_pool_destroy(pool));
  block.check();
  CHECK_OK(pk_free(block.data, nullptr));
}

TEST(uses_and_a_suspension_exclude_each_other) {
  const OwnPool pool;
  CHECK_STATUS(PK_ERROR_INVALID_VALUE, pk_pool_end_use(pool));
  for (int i = 0; i < 2; ++i) CHECK_OK(pk_pool_begin_use(pool));
  for (int i = 0; i < 2; ++i) {
    CHECK_STATUS(PK_ERROR_SUSPENDED, pk_pool_suspend(pool, 1, nullptr));
    CHECK_OK(allocation_status(pool, kSmall, nullptr));
    CHECK_OK(pk_pool_end_use(pool));
  }
  suspend(pool);
  CHECK_STATUS(PK_ERROR_SUSPENDED, pk_pool_begin_use(pool));
  CHECK_STATUS(PK_ERROR_INVALID_VALUE, pk_pool_end_use(pool));
}

TEST(other_kinds_of_pool_say_that_they_cannot) {
  for (const Options& options :
       {Options{.space = PK_PINNED}, {.space = PK_PAGEABLE}, {.kind = PK_POOL_DIRECT}}) {
    const OwnPool pool(options);
    CHECK_STATUS(PK_ERROR_NOT_SUPPORTED, pk_pool_suspend(pool, 1, nullptr));
    CHECK_OK(pk_pool_resume(pool));
    CHECK_OK(allocation_status(pool, kSmall, nullptr));
  }
}

TEST(it_waits_for_kernels_background_copies_and_moved_pages) {
  need_sim();
  const ForeignStream unknown;
  const OwnStream stream;
  const OwnPool pool({.limit = 16 * kSmallPage});
  const std::vector<Marked> kept = make_holes(pool, 16 * kSmallPage, kSmallPage, stream);
  uint8_t* moved = pool.allocate(kLarge, stream);
  CHECK(pool.stats().pages_moved > 0);
  uint8_t* uploaded = pool.allocate(kLarge, stream);
  const Bytes filled = queue_fill(moved, kLarge, stream);
  const Bytes source = random_bytes(kLarge);
  const auto count = static_cast<int64_t>(kLarge);
  const pk_view to = byte_view(uploaded, count);
  const pk_view from = byte_view(source.data(), count);
  CHECK_OK(pk_copy_async(&to, &from, stream, nullptr));
  uint8_t* small = pool.allocate(kSmall, PK_STREAM_ANY);
  const Bytes unseen = queue_fill(small, kSmall, unknown);
  suspend(pool);
  CHECK_OK(pk_pool_resume(pool));
  CHECK_BYTES(peek(moved, kLarge), filled);
  CHECK_BYTES(peek(uploaded, kLarge), source);
  CHECK_BYTES(peek(small, kSmall), unseen);
  for (const Marked& block : kept) block.check(stream);
}

TEST(graphs_and_peers_work_afterwards_and_a_known_capture_is_refused) {
  need_sim();
  const ForeignStream stream(Blocking::yes);
  const ForeignStream peer(Blocking::no, 1);
  const OwnPool pool;
  const Filled source(pool, kLarge);
  const Filled target(pool, kLarge);
  CHECK_OK(pk_pool_allow_peer(pool, 1));
  capture(stream, [&] {
    CHECK_OK(pk_memcpy(target.data, source.data, kLarge, stream));
    CHECK_STATUS(PK_ERROR_CAPTURING, pk_pool_suspend(pool, 1, nullptr));
  });
  suspend(pool);
  CHECK_OK(pk_pool_resume(pool));
  replay(stream);
  CHECK_BYTES(peek(target.data, kLarge), source.contents);
  const Bytes filled = queue_fill(source.data, kLarge, peer);
  pk_sim_drain();
  CHECK_BYTES(peek(source.data, kLarge), filled);
  CHECK_EQ(pk_sim_destroy_graph(stream), 0);
}

TEST(a_resume_with_no_room_on_one_device_takes_none_and_can_be_tried_again) {
  need_sim();
  const OwnStream second(1);
  const OwnPool pool({.devices = {0, 1}});
  const std::array<Filled, 2> blocks{{{pool, kLarge}, {pool, kLarge, second}}};
  suspend(pool);
  trim_pools();
  pk_device_info info{};
  info.struct_size = sizeof info;
  CHECK_OK(pk_get_device_info(1, &info));
  void* hog = pk_sim_alloc_device(1, info.free_bytes - kMiB);
  const std::string before = driver_holdings();
  CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, pk_pool_resume(pool));
  CHECK(last_error_mentions("stays suspended") && is_suspended(pool));
  CHECK_EQ(driver_holdings(), before);
  CHECK_EQ(pk_sim_free(hog), 0);
  CHECK_OK(pk_pool_resume(pool));
  for (const Filled& block : blocks) block.check();
}

TEST(a_call_that_races_with_it_is_made_whole_or_refused) {
  in_fresh_process({kFourThreads}, [] {
    const OwnPool pool;
    std::vector<Filled> blocks{{pool, kSmall}, {pool, kLarge}, {pool, kLarge}};
    std::atomic<int> sleepers = 2;
    const auto made = [](pk_status status) {
      CHECK(status == PK_SUCCESS || status == PK_ERROR_SUSPENDED);
      return status == PK_SUCCESS;
    };
    run_threads(5, [&](int thread) {
      for (int round = 0; thread >= 3 && round < 15; ++round) {
        suspend(pool);
        CHECK_OK(pk_pool_resume(pool));
        usleep(2000);
      }
      if (thread >= 3) return void(--sleepers);
      Filled& block = blocks[thread];
      while (sleepers > 0) {
        Bytes other = random_bytes(block.contents.size());
        if (made(pk_memcpy(block.data, other.data(), other.size(), nullptr)))
          block.contents = other;
        if (made(pk_memcpy(other.data(), block.data, other.size(), nullptr)))
          CHECK_BYTES(other, block.contents);
        made(allocation_status(pool, other.size(), nullptr));
        CHECK_OK(pk_pool_trim(pool));
      }
    });
    for (const Filled& block : blocks) block.check();
  });
}

TEST(no_zeroing_is_left_queued_when_a_resume_returns_or_fails) {
  need_sim();
  const OwnPool pool;
  const std::vector<Filled> blocks = fill(pool);
  suspend(pool, false);
  pk_status status = kDriverError;
  for (uint64_t nth = 1; status == kDriverError; ++nth) {
    pk_sim_fail_call(nth, kDriverError, 0);
    status = pk_pool_resume(pool);
    pk_sim_fail_call(0, 0, 0);
    CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
  }
  CHECK_EQ(status, PK_SUCCESS);
  for (const Filled& block : blocks) {
    CHECK_BYTES(peek(block.data, block.contents.size()), Bytes(block.contents.size()));
  }
}

// Their old address stays mapped until a round ends, and nobody else would end this one.
TEST(it_ends_the_round_of_a_fenced_block_whose_pages_have_moved) {
  need_sim();
  in_fresh_process({}, [] {
    const OwnStream home;
    const OwnPool pool;
    uint8_t* fenced = pool.allocate(2 * kPage, home);
    CHECK_OK(pk_fence_reuse(fenced));
    pool.allocate(kPage, home);
    CHECK_OK(pk_free(fenced, home));
    pool.allocate(4 * kPage, home);
    CHECK(pool.stats().pages_moved > 0);
    alarm(5);  // the watchdog's, as the failure would be an endless loop
    suspend(pool, false);
    CHECK_EQ(pk_sim_count(PK_SIM_MAPPINGS), 0);
  });
}

SWEEP(a_pool_is_suspended_and_resumed_wholly_or_not_at_all) {
  for (const bool keep : {true, false}) {
    sweep([&] {
      const OwnPool pool({.limit = 8 * kSmallPage});
      std::array<Filled, 2> blocks{{{pool, kSmall}, {pool, kLarge}}};
      const auto check = [&] { std::ranges::for_each(blocks, &Filled::check); };
      const uint64_t reserved = pool.stats().reserved;
      attempt([&] { return CALL(pk_pool_suspend, pool, keep, nullptr); },
              [&] {
                CHECK(!is_suspended(pool) && pool.stats().reserved == reserved);
                check();
              });
      int suspended = 0;
      TRY(pk_pool_is_suspended, pool, &suspended);
      attempt([&] { return CALL(pk_pool_resume, pool); },
              [&] { CHECK(is_suspended(pool) && pool.stats().reserved == 0); });
      for (Filled& block : blocks)
        block.contents = keep ? block.contents : Bytes(block.contents.size());
      check();
    });
  }
}

}  // namespace
}  // namespace pk::test
