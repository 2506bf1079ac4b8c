// Making, tuning and ending pools of one's own, of each kind.
#include "support/pool_support.h"

namespace pk::test {
namespace {

constexpr size_t kLimit = 32 * kMiB;

TEST(bad_options_are_refused) {
  pk_pool* pool = nullptr;
  const std::vector<Options> bad = {{.space = 0},
                                    {.space = 3},
                                    {.kind = 3},
                                    {.kind = -1},
                                    {.space = PK_PINNED, .kind = PK_POOL_DRY},
                                    {.devices = {0, 0}},
                                    {.no_growth = true},
                                    {.initial = 2 * kLimit, .limit = kLimit}};
  for (const Options& options : bad) {
    const Note note("case ", &options - bad.data());
    CHECK_INVALID(create_pool(options, &pool));
  }
  CHECK_STATUS(PK_ERROR_INVALID_DEVICE, create_pool({.devices = {1000}}, &pool));
  pk_pool_options raw{};
  raw.space = PK_DEVICE;
  CHECK_INVALID(pk_pool_create(&raw, &pool));
  raw.struct_size = sizeof raw;
  for (const int count : {-1, 1}) {
    raw.device_count = count;
    CHECK_INVALID(pk_pool_create(&raw, &pool));
  }
  CHECK(pool == nullptr);
}

TEST(null_arguments_are_refused) {
  const OwnPool pool;
  pk_pool* out = nullptr;
  pk_pool_options options = options_of(pool);
  pk_pool_stats stats = pool.stats();
  CHECK_INVALID(pk_pool_create(nullptr, &out));
  CHECK_INVALID(pk_pool_create(&options, nullptr));
  CHECK_INVALID(pk_pool_get_options(nullptr, &options));
  CHECK_INVALID(pk_pool_get_options(pool, nullptr));
  CHECK_INVALID(pk_pool_set_options(nullptr, &options));
  CHECK_INVALID(pk_pool_set_options(pool, nullptr));
  CHECK_INVALID(pk_pool_get_stats(nullptr, &stats));
  CHECK_INVALID(pk_pool_get_stats(pool, nullptr));
  CHECK_INVALID(pk_pool_allow_peer(nullptr, 0));
  CHECK_INVALID(pk_set_default_pool(nullptr));
  CHECK_INVALID(pk_list_blocks(pool, nullptr, nullptr));
  CHECK_OK(pk_pool_destroy(nullptr));
}

TEST(options_read_back_and_only_the_later_ones_change) {
  const OwnPool pool({.initial = kMiB,
                      .limit = kLimit,
                      .step = 1024,
                      .collect_bytes = kGiB,
                      .collect_blocks = 77});
  pk_pool_options options = options_of(pool);
  CHECK(options.space == PK_DEVICE && options.kind == PK_POOL_CACHING && options.no_growth == 0);
  CHECK(options.device_count == 1 && options.devices[0] == 0);
  CHECK(options.initial == kMiB && options.limit == kLimit && options.step == 1024);
  CHECK(options.collect_bytes == kGiB && options.collect_blocks == 77);
  options = {sizeof options, 99, 99, nullptr, 99, 1, 99, 2 * kLimit, 512, 5 * kGiB, 88};
  CHECK_OK(pk_pool_set_options(pool, &options));
  options = options_of(pool);
  CHECK(options.space == PK_DEVICE && options.no_growth == 0 && options.initial == kMiB);
  CHECK(options.limit == 2 * kLimit && options.step == 512);
  CHECK(options.collect_bytes == 5 * kGiB && options.collect_blocks == 88);
}

TEST(the_initial_size_is_taken_at_once_and_serves_blocks_of_any_size) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .initial = kLimit, .limit = 2 * kLimit});
    CHECK_EQ(pool.stats().reserved, kLimit);
    for (const size_t bytes : {kLimit / 2, kSmall, kLarge}) pool.allocate(bytes);
    CHECK_EQ(pool.stats().reserved, kLimit);
    pool.allocate(kLimit / 2);
    CHECK(pool.stats().reserved > kLimit);
  });
}

TEST(an_initial_size_that_the_device_lacks_makes_no_pool) {
  need_sim();
  const std::string before = driver_holdings();
  pk_pool* pool = nullptr;
  CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, create_pool({.initial = 17 * kGiB}, &pool));
  CHECK(pool == nullptr);
  CHECK_EQ(driver_holdings(), before);
}

TEST(a_pool_that_may_not_grow_has_its_initial_pages_and_no_more) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .no_growth = true, .initial = kLimit - 1});
    CHECK_EQ(pool.stats().reserved, kLimit);
    uint8_t* all = pool.allocate(kLimit);
    CHECK_OUT_OF_MEMORY(pool, 1, nullptr);
    CHECK_OK(pk_free(all, nullptr));
    CHECK_OK(allocation_status(pool, 1, nullptr));
    CHECK_OK(pk_pool_trim(pool));
    CHECK_OK(allocation_status(pool, kLimit, nullptr));
    CHECK_EQ(pool.stats().peak_reserved, kLimit);
  });
}

TEST(a_lower_limit_trims_spares_live_blocks_and_stops_growth) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .limit = kLimit});
    const Marked live(pool, kLimit / 2, nullptr);
    CHECK_OK(allocation_status(pool, kLimit / 4, nullptr));
    set_limit(pool, kLimit / 4);
    CHECK_EQ(pool.stats().reserved, kLimit / 2);
    CHECK_OUT_OF_MEMORY(pool, kLarge, nullptr);
    live.check(nullptr);
    CHECK_OK(pk_free(live.data, nullptr));
    CHECK_OK(allocation_status(pool, kLarge, nullptr));
    set_limit(pool, 0);
    CHECK_OK(allocation_status(pool, 2 * kLimit, nullptr));
  });
}

TEST(a_lower_limit_holds_once_the_blocks_above_it_are_freed) {
  const OwnPool pool({.limit = kLimit});
  uint8_t* all = pool.allocate(kLimit);
  set_limit(pool, kLimit / 4);
  CHECK_OK(pk_free(all, nullptr));
  pool.allocate(kLimit / 4);
  CHECK_OUT_OF_MEMORY(pool, kLimit / 4, nullptr);
}

TEST(a_limit_set_later_can_be_filled) {
  const OwnPool pool;
  CHECK_OK(allocation_status(pool, kLarge, nullptr));
  set_limit(pool, 10 * kMiB);
  pool.allocate(kSmall);
  pool.allocate(6 * kMiB);
  CHECK(pool.stats().reserved <= 10 * kMiB);
}

TEST(requests_round_up_to_the_step_and_then_to_the_alignment) {
  struct Case {
    pk_space space;
    size_t step, request, used;
  };
  for (const Case& one : {Case{PK_DEVICE, 1024, 100, 1024}, Case{PK_DEVICE, 1024, 1025, 2048},
                          Case{PK_DEVICE, 1000, 1001, 2048}, Case{PK_PAGEABLE, 4096, 4096, 4096},
                          Case{PK_PINNED, kMiB, 1, kMiB}}) {
    const OwnPool pool({.space = one.space, .step = one.step});
    CHECK_EQ(info_of(pool.allocate(one.request)).bytes, one.request);
    CHECK_EQ(pool.stats().used, one.used);
    CHECK_EQ(pool.stats().requested, one.request);
  }
}

TEST(rounding_never_wraps_around) {
  const OwnPool pool({.step = kGiB});
  CHECK_OUT_OF_MEMORY(pool, SIZE_MAX - kMiB, nullptr);
  pk_pool_options options = options_of(pool);
  options.step = UINT64_MAX;
  if (pk_pool_set_options(pool, &options) == PK_SUCCESS) CHECK_OUT_OF_MEMORY(pool, 2, nullptr);
}

TEST(a_trigger_collects_once_and_then_at_twice_its_level) {
  constexpr size_t kUnit = 64 * kKiB;
  for (const Options& options :
       {Options{.collect_bytes = 4 * kUnit}, Options{.collect_blocks = 4}}) {
    const OwnPool pool(options);
    std::vector<uint8_t*> live;
    const auto check_collection_at = [&](size_t level) {
      const Note note("level ", level, ", by ", options.collect_bytes != 0 ? "bytes" : "blocks");
      CHECK_OK(allocation_status(pool, kPage, nullptr));
      CHECK_OK(pk_synchronize(-1));
      while (live.size() < level) live.push_back(pool.allocate(kUnit));
      CHECK(pool.stats().reserved >= kPage);
      live.push_back(pool.allocate(kUnit));
      CHECK_EQ(pool.stats().reserved, kSmallPage);
    };
    live.push_back(pool.allocate(kUnit));
    check_collection_at(4);
    check_collection_at(8);
    for (; live.size() > 1; live.pop_back()) CHECK_OK(pk_free(live.back(), nullptr));
    check_collection_at(4);
  }
}

TEST(a_pool_outlives_its_handle_until_its_last_block_goes) {
  for (const pk_pool_kind kind : {PK_POOL_CACHING, PK_POOL_DIRECT}) {
    for_each_space(kEverySpace, [&](pk_space space) {
      const auto holdings = [] {
        if (!on_sim()) return std::string();
        return driver_holdings() + ", " + show(pk_sim_count(PK_SIM_RESERVED_ADDRESSES));
      };
      const std::string before = holdings();
      const OwnStream stream;
      pk_pool* pool = nullptr;
      CHECK_OK(create_pool({.space = space, .kind = kind}, &pool));
      const Marked freed(pool, kSmall, stream);
      const Marked held(pool, kLarge, stream);
      pk_block* hold = nullptr;
      CHECK_OK(pk_hold(held.data, &hold));
      CHECK_OK(pk_free(held.data, stream));
      CHECK_OK(pk_pool_destroy(pool));
      freed.check(stream);
      CHECK_OK(pk_free(freed.data, stream));
      CHECK_OK(pk_synchronize(-1));
      held.check(stream);
      pk_release(hold);
      CHECK_OK(pk_synchronize(-1));
      CHECK_EQ(holdings(), before);
      CHECK_INVALID(pk_free(freed.data, stream));
    });
  }
}

TEST(the_initial_size_is_taken_whatever_the_step) {
  for_each_space(kEverySpace, [](pk_space space) {
    for (const bool no_growth : {true, false}) {
      const OwnPool pool(
          {.space = space, .no_growth = no_growth, .initial = 64 * kMiB, .step = 1000});
      CHECK_EQ(pool.stats().reserved, 64 * kMiB);
    }
  });
}

TEST(destroying_a_pool_neither_waits_nor_unmaps_what_queued_work_uses) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    const std::string before = driver_holdings();
    {
      const Stall stall(stream);
      pk_pool* pool = nullptr;
      CHECK_OK(create_pool({}, &pool));
      CHECK_OK(pk_free(Marked(pool, kLarge, stream).data, stream));
      CHECK_OK(pk_pool_destroy(pool));
    }
    CHECK_OK(pk_pool_trim(pool_of(PK_DEVICE)));
    CHECK_OK(pk_synchronize(-1));
    CHECK_EQ(driver_holdings(), before);
  });
}

TEST(a_direct_pool_makes_one_driver_allocation_a_request_and_obeys_its_limit) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .kind = PK_POOL_DIRECT, .limit = 2 * kLarge + kMiB});
    const OwnStream stream;
    const Marked live(pool, kLarge, stream);
    for (uint64_t made = 2; made < 6; ++made) {
      CHECK_OK(pk_free(Marked(pool, kLarge, stream).data, stream));
      CHECK_EQ(pool.stats().driver_allocations, made);
    }
    CHECK_OUT_OF_MEMORY(pool, 2 * kLarge, stream);
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().reserved, pool.stats().used);
    live.check(stream);
  });
}

// compute-sanitizer sees an overrun only past the end of the driver's allocation.
TEST(a_direct_block_is_exactly_its_driver_allocation) {
  need_sim();
  const uint64_t bytes = pk_sim_count(PK_SIM_DEVICE_BYTES);
  const uint64_t pages = pk_sim_count(PK_SIM_PAGES);
  const OwnPool pool({.kind = PK_POOL_DIRECT});
  pool.allocate(kSmall);
  CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), bytes + kSmall);
  CHECK_EQ(pk_sim_count(PK_SIM_PAGES), pages);
}

TEST(a_dry_pool_counts_more_memory_than_there_is_and_needs_no_backend) {
  in_fresh_process({"PYKERNELS_BACKEND=cuda", "CUDA_VISIBLE_DEVICES="}, [] {
    const OwnPool pool({.space = PK_PAGEABLE, .kind = PK_POOL_DRY, .limit = 80 * kGiB});
    std::vector<uint8_t*> blocks;
    while (blocks.size() < 8) blocks.push_back(pool.allocate(10 * kGiB));
    CHECK_EQ(pool.stats().reserved, 80 * kGiB);
    CHECK_OUT_OF_MEMORY(pool, kGiB, nullptr);
    for (const size_t i : {1, 3, 5}) CHECK_OK(pk_free(blocks[i], nullptr));
    pool.allocate(25 * kGiB);
    CHECK(pool.stats().pages_moved > 0);
    CHECK_EQ(pool.stats().used, 75 * kGiB);
  });
}

TEST(a_dry_pool_counts_as_a_device_pool_does) {
  const OwnPool real({.limit = kLimit});
  const OwnPool dry({.space = PK_PAGEABLE, .kind = PK_POOL_DRY, .limit = kLimit});
  for (const OwnPool* pool : {&real, &dry}) {
    std::vector<uint8_t*> blocks;
    for (const size_t bytes : {size_t{1}, 2 * kLarge, kLarge, 2 * kLarge, kLarge})
      blocks.push_back(pool->allocate(bytes));
    for (const size_t i : {1, 3}) CHECK_OK(pk_free(blocks[i], nullptr));
    pool->allocate(4 * kLarge);
  }
  for (const auto field :
       {&pk_pool_stats::used, &pk_pool_stats::reserved, &pk_pool_stats::pages_moved})
    CHECK_EQ(dry.stats().*field, real.stats().*field);
}

TEST(a_dry_block_cannot_be_copied_and_its_pool_cannot_be_a_default) {
  const OwnPool pool({.space = PK_PAGEABLE, .kind = PK_POOL_DRY});
  Bytes host(kSmall);
  uint8_t* block = pool.allocate(kSmall);
  CHECK_INVALID(pk_set_default_pool(pool));
  CHECK_INVALID(pk_memcpy(host.data(), block, kSmall, nullptr));
  CHECK_INVALID(fill_bytes(block, 1, kSmall, nullptr));
}

}  // namespace
}  // namespace pk::test
