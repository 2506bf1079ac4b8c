// What is closed leaves nothing behind, and the work of a call does not grow with those before it.
#include <sys/resource.h>

#include <fstream>

#include "support/array_support.h"
#include "support/host_faults.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

// After the first batch, which fills the caches.
int64_t allocations_left_by(int count, const std::function<void()>& step) {
  for (int i = 0; i < count; ++i) step();
  const int64_t before = live_allocations();
  for (int i = 0; i < 2 * count; ++i) step();
  return live_allocations() - before;
}

TEST(a_block_forgets_the_streams_that_have_been_closed) {
  need_sim();
  const Buffer buffer(Memory::device, kSmall);
  const uint64_t events = pk_sim_count(PK_SIM_EVENTS);
  for (int i = 0; i < 3000; ++i) CHECK_OK(pk_record_stream(buffer.data(), OwnStream()));
  CHECK(pk_sim_count(PK_SIM_EVENTS) < events + 50);
}

TEST(a_closed_streams_work_is_not_forgotten_among_many) {
  need_sim();
  const OwnPool pool({.limit = kSmallPage});
  uint8_t* block = pool.allocate(kSmallPage);
  Bytes expected;
  {
    pk_stream early = nullptr;
    CHECK_OK(pk_stream_create(-1, &early));
    CHECK_OK(pk_record_stream(block, early));
    const Stall stall(early);
    expected = queue_fill(block, kSmall, early);
    CHECK_OK(pk_stream_destroy(early));
    for (int i = 0; i < 100; ++i) CHECK_OK(pk_record_stream(block, OwnStream()));
  }
  CHECK_OK(pk_follow(block, kSmall, PK_STREAM_ANY));
  CHECK_BYTES(peek(block, kSmall), expected);
}

TEST(a_pool_with_room_to_spare_forgets_the_lanes_of_closed_streams) {
  need_sim();
  const OwnPool pool({.initial = 64 * kMiB});
  const uint64_t events = pk_sim_count(PK_SIM_EVENTS);
  for (int i = 0; i < 3000; ++i) {
    const OwnStream stream;
    CHECK_OK(pk_free(pool.allocate(kSmall, stream), stream));
  }
  CHECK(pk_sim_count(PK_SIM_EVENTS) < events + 300);
  CHECK(pool.stats().idle_blocks < 300);
}

TEST(the_events_of_a_burst_go_at_the_next_synchronize) {
  need_sim();
  const Array dst(Memory::heap, {kUInt8, {8}});
  const Array src(Memory::device, {kUInt8, {8}});
  const OwnStream stream;
  const uint64_t events = pk_sim_count(PK_SIM_EVENTS);
  {
    const Stall stall(stream);
    for (int i = 0; i < 2000; ++i) CHECK_OK(copy_async(dst, src, stream));
  }
  CHECK_OK(pk_synchronize(-1));
  CHECK(pk_sim_count(PK_SIM_EVENTS) <= events + 300);
}

TEST(closed_pools_leave_nothing) {
  for_each_space(kEverySpace, [](pk_space space) {
    const auto use_a_pool = [&] {
      pk_pool* pool = nullptr;
      CHECK_OK(create_pool({.space = space}, &pool));
      CHECK_OK(pk_free(allocate_in(pool, kSmall), nullptr));
      CHECK_OK(pk_pool_destroy(pool));
    };
    CHECK(allocations_left_by(150, use_a_pool) < 100);
  });
}

TEST(a_stale_pool_handle_never_names_a_later_pool) {
  pk_pool* stale = nullptr;
  CHECK_OK(create_pool({.space = PK_PAGEABLE}, &stale));
  CHECK_OK(pk_pool_destroy(stale));
  for (int i = 0; i < 300; ++i) {
    const OwnPool later({.space = PK_PAGEABLE});
    CHECK_INVALID(allocation_status(stale, kSmall, nullptr));
    CHECK_INVALID(pk_pool_destroy(stale));
    CHECK_OK(allocation_status(later, kSmall, nullptr));
  }
}

TEST(pools_end_while_other_threads_free_their_last_blocks) {
  run_threads(4, [](int) {
    for (int i = 0; i < 200; ++i) {
      pk_pool* pool = nullptr;
      CHECK_OK(create_pool({.space = PK_PAGEABLE}, &pool));
      uint8_t* block = allocate_in(pool, kSmall);
      CHECK_OK(pk_pool_destroy(pool));
      block[0] = 1;
      CHECK_OK(pk_free(block, nullptr));
    }
  });
}

TEST(thousands_of_live_pools_fit_the_address_space) {
  if (kSanitized) SKIP("a sanitizer leaves few addresses");
  std::vector<std::unique_ptr<OwnPool>> live;
  uint64_t addresses = 0;
  while (live.size() < 3000) {
    const OwnPool& pool = *live.emplace_back(new OwnPool({.space = PK_PAGEABLE}));
    pool.allocate(kMiB);
    addresses += pool.stats().address_space;
  }
  CHECK(addresses < 2048 * kGiB);
}

TEST(under_a_limit_on_addresses_a_pool_takes_few_and_gives_them_back) {
  if (kSanitized) SKIP("a sanitizer needs all addresses");
  in_fresh_process({"PYKERNELS_BACKEND=cpu"}, [] {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit{pages * getpagesize() + 5 * kGiB, RLIM_INFINITY};
    CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    const OwnPool pool({.space = PK_PAGEABLE});
    pool.allocate(1);
    CHECK(pool.stats().address_space <= 32 * kMiB);
    for (const size_t gib : {2, 3, 4}) CHECK_OK(allocation_status(pool, gib * kGiB, nullptr));
    CHECK_OK(pk_pool_trim(pool));
    CHECK(pool.stats().address_space <= 32 * kMiB);
  });
}

}  // namespace
}  // namespace pk::test
