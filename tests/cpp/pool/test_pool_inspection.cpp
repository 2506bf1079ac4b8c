// What a pool tells: statistics, its blocks with their locks and tags, and why it is out of memory.
#include <algorithm>

#include "support/host_faults.h"
#include "support/pool_audit.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

Listed listing_of(pk_pool* pool, void* block) {
  const std::vector<Listed> blocks = blocks_of(pool);
  CHECK_EQ(std::ranges::count(blocks, block, &Listed::pointer), 1);
  return *std::ranges::find(blocks, block, &Listed::pointer);
}

TEST(old_and_new_blocks_are_found_from_inside_even_with_no_host_memory) {
  for (const size_t count : {1, 100, 3000}) {
    for (const uint64_t refused : {0, 1}) {
      const OwnPool pool;
      std::vector<uint8_t*> blocks(count);
      for (uint8_t*& block : blocks) block = pool.allocate(1000);
      size_t found = 0;
      refuse(Resource::memory, refused, true);
      for (uint8_t* block : blocks) {
        pk_pointer_info info{};
        info.struct_size = sizeof info;
        found += pk_get_pointer_info(block + 999, &info) == PK_SUCCESS && info.base == block;
      }
      refuse(Resource::memory, 0, false);
      CHECK_EQ(found, count);
      audit_pools();
      for (uint8_t* block : blocks) CHECK_OK(pk_free(block, nullptr));
      CHECK_STATUS(PK_ERROR_INVALID_VALUE, pk_free(blocks.back(), nullptr));
    }
  }
}

TEST(statistics_follow_allocations_frees_and_trim) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .step = 1024});
    CHECK_EQ(pool.stats().reserved, 0);
    const std::array blocks = {pool.allocate(100), pool.allocate(2000), pool.allocate(100)};
    CHECK_OK(pk_free(blocks[1], nullptr));
    pk_pool_stats stats = pool.stats();
    CHECK(stats.used == 2048 && stats.requested == 200 && stats.peak_used == 4096);
    CHECK(stats.live_blocks == 2 && stats.idle_blocks == 2 && stats.allocations == 3);
    CHECK(stats.reserved == kSmallPage && stats.driver_allocations == 1);
    CHECK_OK(pk_free(blocks[2], nullptr));
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().idle_blocks, 1);
    CHECK_OK(pk_free(blocks[0], nullptr));
    CHECK_OK(pk_pool_trim(pool));
    stats = pool.stats();
    CHECK(stats.used == 0 && stats.requested == 0 && stats.reserved == 0);
    CHECK(stats.live_blocks == 0 && stats.idle_blocks == 0);
    CHECK(stats.peak_used == 4096 && stats.peak_reserved == kSmallPage && stats.allocations == 3);
  });
}

TEST(the_peak_is_of_blocks_that_were_live_together) {
  const OwnPool pool;
  const OwnStream first;
  const OwnStream second;
  for (pk_stream stream : std::array<pk_stream, 3>{first, second, first})
    CHECK_OK(allocation_status(pool, 4096, stream));
  CHECK_EQ(pool.stats().peak_used, 4096);
  pool.allocate(4096, first);
  CHECK_OK(allocation_status(pool, 4096, second));
  CHECK_EQ(pool.stats().peak_used, 8192);
}

TEST(reserved_is_what_the_driver_has_given) {
  need_sim();
  for (const auto& [space, counter] :
       {std::pair{PK_DEVICE, PK_SIM_DEVICE_BYTES}, std::pair{PK_PINNED, PK_SIM_PINNED_BYTES}}) {
    const uint64_t before = pk_sim_count(counter);
    const OwnPool pool({.space = space});
    for (const size_t bytes : {kSmall, kLarge, 3 * kPage}) {
      pool.allocate(bytes);
      CHECK_EQ(pool.stats().reserved, pk_sim_count(counter) - before);
    }
  }
}

TEST(the_list_describes_the_live_blocks_of_one_pool_or_of_all) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space});
    const OwnPool other;
    uint8_t* elsewhere = other.allocate(1);
    uint8_t* block = pool.allocate(kSmall);
    CHECK_OK(allocation_status(pool, kSmall, nullptr));
    CHECK_EQ(blocks_of(pool).size(), 1);
    const Listed listed = listing_of(pool, block);
    CHECK(listed.struct_size == sizeof(pk_block_info) && listed.bytes == kSmall);
    CHECK(listed.space == space && listed.device == (space == PK_DEVICE ? 0 : -1));
    CHECK(listed.freed == 0 && listed.locked == 0 && listed.tag_text.empty());
    CHECK_EQ(listing_of(nullptr, block).serial, listed.serial);
    CHECK_EQ(listing_of(nullptr, elsewhere).bytes, 1);
  });
}

TEST(a_block_at_an_old_address_has_a_new_serial_and_no_tag) {
  const OwnPool pool;
  uint8_t* block = pool.allocate(kSmall);
  CHECK_OK(pk_set_tag(block, "old"));
  const uint64_t serial = listing_of(pool, block).serial;
  CHECK_OK(pk_free(block, nullptr));
  CHECK(pool.allocate(kSmall) == block);
  CHECK(listing_of(pool, block).serial != serial);
  CHECK_EQ(listing_of(pool, block).tag_text, "");
}

TEST(a_visitor_may_free_and_allocate) {
  const OwnPool pool;
  for (int i = 0; i < 5; ++i) pool.allocate(1);
  const auto replace = [](const pk_block_info* block, void* user) {
    pk_free(block->pointer, nullptr);
    void* next = nullptr;
    pk_alloc(static_cast<pk_pool*>(user), block->bytes + 1, nullptr, &next);
  };
  CHECK_OK(pk_list_blocks(pool, replace, pool));
  CHECK_EQ(pool.stats().requested, 10);
}

TEST(a_tag_is_copied_replaced_and_removed) {
  const OwnPool pool;
  uint8_t* block = pool.allocate(kSmall);
  std::string text = "weights";
  CHECK_OK(pk_set_tag(block + 1, text.c_str()));
  text.assign(PK_MAX_TAG_BYTES + 1, 'x');
  CHECK_INVALID(pk_set_tag(block, text.c_str()));
  CHECK_EQ(listing_of(pool, block).tag_text, "weights");
  text.pop_back();
  CHECK_OK(pk_set_tag(block, text.c_str()));
  CHECK_EQ(listing_of(pool, block).tag_text, text);
  CHECK_OK(pk_set_tag(block, nullptr));
  CHECK_EQ(listing_of(pool, block).tag_text, "");
}

TEST(only_live_blocks_can_be_locked_tagged_held_or_recorded) {
  const OwnPool pool;
  uint8_t* freed = pool.allocate(kSmall);
  CHECK_OK(pk_free(freed, nullptr));
  Bytes heap(1);
  for (void* bad : std::array<void*, 3>{nullptr, heap.data(), freed}) {
    pk_block* hold = nullptr;
    CHECK_INVALID(pk_lock(bad));
    CHECK_INVALID(pk_unlock(bad));
    CHECK_INVALID(pk_set_tag(bad, "tag"));
    CHECK_INVALID(pk_hold(bad, &hold));
    if (bad != nullptr) CHECK_INVALID(pk_record_stream(bad, nullptr));
  }
}

TEST(a_lock_keeps_a_freed_block_live_until_one_unlock) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space});
    const Marked block(pool, kLarge, nullptr);
    CHECK_OK(pk_unlock(block.data));
    for (int i = 0; i < 2; ++i) CHECK_OK(pk_lock(block.data + i));
    CHECK_OK(pk_free(block.data, nullptr));
    CHECK_INVALID(pk_free(block.data, nullptr));
    CHECK_OK(pk_pool_trim(pool));
    CHECK_OK(pk_free(Marked(pool, kLarge, nullptr).data, nullptr));
    block.check(nullptr);
    const Listed listed = listing_of(pool, block.data);
    CHECK(listed.freed != 0 && listed.locked != 0);
    CHECK_EQ(pool.stats().requested, kLarge);
    CHECK_OK(pk_unlock(block.data));
    CHECK_EQ(pool.stats().live_blocks, 0);
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().reserved, 0);
  });
}

TEST(unlocking_does_not_free_and_does_not_drop_a_hold) {
  const OwnPool pool;
  uint8_t* block = pool.allocate(kSmall);
  pk_block* hold = nullptr;
  CHECK_OK(pk_hold(block, &hold));
  CHECK_OK(pk_lock(block));
  for (int i = 0; i < 3; ++i) CHECK_OK(pk_unlock(block));
  CHECK_OK(pk_free(block, nullptr));
  CHECK(listing_of(pool, block).freed != 0 && listing_of(pool, block).locked == 0);
  pk_release(hold);
  CHECK(blocks_of(pool).empty());
}

TEST(out_of_memory_tells_the_request_and_the_pools_state_and_the_pool_works_on) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .limit = 38 * kMiB});
    const Marked live(pool, 21 * kMiB, nullptr);
    CHECK_OUT_OF_MEMORY(pool, 27 * kMiB, nullptr);
    const Note note(pk_last_error());
    for (const char* part : {"27", "21", "38", "live", "idle", "limit"})
      CHECK(last_error_mentions(part));
    if (space == PK_DEVICE) CHECK(last_error_mentions("free"));
    CHECK_EQ(pool.stats().allocations, 1);
    live.check(nullptr);
    CHECK_OK(pk_free(live.data, nullptr));
    Marked(pool, 27 * kMiB, nullptr).check(nullptr);
  });
}

TEST(a_request_beyond_the_device_says_what_is_free_and_keeps_nothing) {
  need_sim();
  in_fresh_process({}, [] {
    pk_sim_set_capacity(0, 123 * kMiB);
    CHECK_OUT_OF_MEMORY(nullptr, 200 * kMiB, nullptr);
    CHECK(last_error_mentions("200") && last_error_mentions("123"));
    CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), 0);
    CHECK_OK(allocation_status(nullptr, 100 * kMiB, nullptr));
  });
}

TEST(a_full_device_takes_back_the_idle_memory_of_other_pools) {
  need_sim();
  in_fresh_process({}, [] {
    pk_sim_set_capacity(0, 8 * kPage);
    const OwnPool other;
    CHECK_OK(allocation_status(other, 6 * kPage, nullptr));
    CHECK_OK(allocation_status(nullptr, 6 * kPage, nullptr));
    CHECK_EQ(other.stats().reserved, 0);
  });
}

}  // namespace
}  // namespace pk::test
