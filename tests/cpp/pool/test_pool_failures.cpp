// Pools when the device is reset, or the process forks.
#include <cstring>

#include "support/pool_support.h"

namespace pk::test {
namespace {

constexpr size_t kLimit = 16 * kMiB;

TEST(after_a_reset_a_pool_gives_fresh_memory_and_leaks_none_of_the_old) {
  need_sim();
  in_fresh_process({}, [] {
    for (const pk_pool_kind kind : {PK_POOL_CACHING, PK_POOL_DIRECT}) {
      for_each_space(std::array{PK_DEVICE, PK_PINNED}, [&](pk_space space) {
        const OwnPool pool({.space = space, .kind = kind, .limit = kLimit});
        const std::vector<Marked> old = make_holes(pool, kLimit / 2, kSmallPage, nullptr);
        CHECK_OK(allocation_status(pool, kSmall, nullptr));
        CHECK_EQ(pk_sim_reset(0), 0);
        std::vector<Marked> fresh;
        for (const size_t bytes : {kSmall, kSmallPage, kLarge})
          fresh.emplace_back(pool, bytes, nullptr);
        for (const Marked& block : old) CHECK_OK(pk_free(block.data, nullptr));
        CHECK_OK(pk_pool_trim(pool));
        for (const Marked& block : fresh) {
          block.check(nullptr);
          CHECK_OK(pk_free(block.data, nullptr));
        }
        CHECK_OK(pk_pool_trim(pool));
        CHECK(pool.stats().reserved == 0 && pool.stats().live_blocks == 0);
        CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), 0);
      });
    }
  });
}

TEST(the_idle_pages_from_before_a_reset_do_not_fill_the_device) {
  need_sim();
  in_fresh_process({}, [] {
    pk_sim_set_capacity(0, 8 * kPage);
    for (int life = 0; life < 3; ++life) {
      CHECK_OK(allocation_status(nullptr, 6 * kPage, nullptr));
      CHECK_EQ(pk_sim_reset(0), 0);
    }
  });
}

TEST(a_child_gets_no_cached_gpu_block_and_can_drop_the_pool) {
  need_gpu();
  for_each_space(std::array{PK_DEVICE, PK_PINNED}, [](pk_space space) {
    const OwnPool pool({.space = space});
    const Marked live(pool, kSmall, nullptr);
    CHECK_OK(allocation_status(pool, kSmall, nullptr));
    in_forked_child([&] {
      CHECK_STATUS(PK_ERROR_FORKED, allocation_status(pool, kSmall, nullptr));
      CHECK_OK(pk_free(live.data, nullptr));
      CHECK_EQ(pool.stats().live_blocks, 0);
      CHECK_OK(pk_pool_destroy(pool));
    });
    live.check(nullptr);
  });
}

TEST(a_child_moves_and_trims_pageable_pages_without_touching_its_parents) {
  const OwnPool pool({.space = PK_PAGEABLE, .limit = kLimit});
  const std::vector<Marked> kept = make_holes(pool, kLimit, kSmallPage, nullptr);
  in_forked_child([&] {
    Marked(pool, kLimit / 4, nullptr).check(nullptr);
    for (const Marked& block : kept) {
      block.check(nullptr);
      std::memset(block.data, 0, kSmall);
      CHECK_OK(pk_free(block.data, nullptr));
    }
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().reserved, kLimit / 4);
  });
  for (const Marked& block : kept) block.check(nullptr);
}

}  // namespace
}  // namespace pk::test
