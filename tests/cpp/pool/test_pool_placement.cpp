// Where blocks go, how pages move, and how much a pool holds.
#include <algorithm>
#include <random>
#include <set>

#include "support/pool_support.h"

namespace pk::test {
namespace {

constexpr size_t kLimit = 32 * kMiB;
constexpr size_t kHole = 4 * kMiB;

// Gives pools with room for 16 units in one run, for units of small blocks and of large ones.
void for_each_unit(const std::function<void(const OwnPool&, size_t)>& body) {
  for_each_space(kEverySpace, [&](pk_space space) {
    for (const size_t unit : {16 * kKiB, kMiB}) {
      const Note note("unit ", unit);
      body(OwnPool({.space = space, .initial = unit == kMiB ? kPage : 0}), unit);
    }
  });
}

// Pinned memory is nobody's until the pool has seen its stream pass, which a trim makes sure of.
void free_for_reuse(const OwnPool& pool, std::initializer_list<uint8_t*> blocks) {
  for (uint8_t* block : blocks) CHECK_OK(pk_free(block, nullptr));
  if (options_of(pool).space == PK_PINNED) CHECK_OK(pk_pool_trim(pool));
}

TEST(a_request_takes_the_smallest_hole_that_fits) {
  for_each_unit([](const OwnPool& pool, size_t unit) {
    std::vector<uint8_t*> blocks;
    for (const size_t units : {6, 1, 2, 1, 4, 2}) blocks.push_back(pool.allocate(units * unit));
    free_for_reuse(pool, {blocks[0], blocks[2], blocks[4]});
    CHECK(overlap(pool.allocate(3 * unit), 1, blocks[4], 4 * unit));
    CHECK(overlap(pool.allocate(3 * unit / 2), 1, blocks[2], 2 * unit));
    CHECK(overlap(pool.allocate(5 * unit), 1, blocks[0], 6 * unit));
  });
}

TEST(a_hole_is_split_and_its_parts_merge_again) {
  for_each_unit([](const OwnPool& pool, size_t unit) {
    uint8_t* whole = pool.allocate(12 * unit);
    pool.allocate(4 * unit);
    const uint64_t reserved = pool.stats().reserved;
    free_for_reuse(pool, {whole});
    std::array<uint8_t*, 3> parts{};
    for (uint8_t*& part : parts) {
      part = pool.allocate(4 * unit);
      CHECK(overlap(part, 1, whole, 12 * unit));
    }
    free_for_reuse(pool, {parts[0], parts[2], parts[1]});
    CHECK(pool.allocate(12 * unit) == whole);
    CHECK_EQ(pool.stats().reserved, reserved);
    CHECK_EQ(pool.stats().pages_moved, 0);
  });
}

TEST(a_warm_pool_takes_nothing_more_from_the_driver) {
  const OwnPool pool;
  const OwnStream stream;
  const auto pass = [&] {
    std::vector<uint8_t*> blocks;
    for (size_t bytes = 1; bytes < kPage; bytes = 3 * bytes + 1)
      blocks.push_back(pool.allocate(bytes, stream));
    for (uint8_t* block : blocks) CHECK_OK(pk_free(block, stream));
    return pool.stats().driver_allocations;
  };
  const uint64_t warm = pass();
  CHECK(warm > 0);
  for (int i = 0; i < 20; ++i) CHECK_EQ(pass(), warm);
}

TEST(a_full_pool_of_very_many_blocks_reuses_and_merges_each_one_freed) {
  constexpr size_t kUnit = 256;
  for_each_space(kPagedSpaces, [](pk_space space) {
    const OwnPool pool({.space = space, .limit = 4 * kSmallPage});
    std::vector<uint8_t*> blocks(4 * kSmallPage / kUnit);
    for (uint8_t*& block : blocks) block = pool.allocate(kUnit);
    for (size_t i = 0; i < blocks.size(); i += 101) {
      CHECK_OK(pk_free(blocks[i], nullptr));
      CHECK_INVALID(pk_free(blocks[i], nullptr));
      void* again = nullptr;
      CHECK_OK(pk_try_alloc(pool, kUnit, nullptr, &again));
      CHECK(again == blocks[i]);
    }
    std::shuffle(blocks.begin(), blocks.end(), std::mt19937(1));
    for (uint8_t* block : blocks) CHECK_OK(pk_free(block, nullptr));
    CHECK_EQ(pool.stats().idle_blocks, 1);
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().reserved, 0);
  });
}

TEST(small_survivors_do_not_keep_large_pages) {
  for_each_space(kPagedSpaces, [](pk_space space) {
    const OwnPool pool({.space = space});
    std::vector<uint8_t*> large;
    for (int i = 0; i < 6; ++i) {
      large.push_back(pool.allocate(kPage - kMiB));
      pool.allocate(kSmall);
    }
    for (uint8_t* block : large) CHECK_OK(pk_free(block, nullptr));
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().reserved, kSmallPage);
  });
}

TEST(pages_shrink_under_a_limit) {
  for (const auto& [limit, page] : std::initializer_list<std::pair<size_t, size_t>>{
           {0, kPage}, {kLimit, kSmallPage}, {3 * kGiB, 4 * kMiB}, {4 * kGiB, 8 * kMiB}}) {
    CHECK_EQ(OwnPool({.limit = limit}).stats().page_bytes, page);
  }
}

TEST(idle_pages_move_together_before_the_pool_grows) {
  for_each_space(kPagedSpaces, [](pk_space space) {
    const OwnPool pool({.space = space, .limit = 4 * kLimit});
    const std::vector<Marked> kept = make_holes(pool, kLimit, kHole, nullptr);
    if (space != PK_DEVICE) CHECK_OK(pk_synchronize(-1));
    const pk_pool_stats before = pool.stats();
    const Marked large(pool, 3 * kHole, nullptr);
    CHECK(pool.stats().pages_moved > 0);
    CHECK_EQ(pool.stats().reserved, before.reserved);
    CHECK_EQ(pool.stats().driver_allocations, before.driver_allocations);
    large.check(nullptr);
    for (const Marked& block : kept) block.check(nullptr);
  });
}

TEST(a_move_does_not_wait_for_its_own_streams_work_on_the_old_addresses) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    const OwnPool pool({.limit = kLimit});
    std::vector<Marked> blocks;
    {
      const Stall stall(stream);
      blocks = make_holes(pool, kLimit, kHole, stream);
      // The second round moves pages again, while their first addresses are still in use.
      CHECK_OK(pk_free(Marked(pool, 2 * kHole, stream).data, stream));
      CHECK_OK(pk_free(blocks[1].data, stream));
      blocks[1] = Marked(pool, 4 * kHole, stream);
      CHECK(pool.stats().pages_moved > 0);
    }
    for (const Marked& block : blocks) block.check(stream);
  });
}

TEST(the_new_owner_of_a_moved_page_follows_every_pending_free_on_it) {
  const OwnStream first;
  const OwnStream second;
  const OwnStream taker;
  const OwnPool pool({.limit = kLimit});
  std::vector<Marked> halves;
  for (size_t i = 0; i < kLimit / kMiB; ++i)
    halves.emplace_back(pool, kMiB, i % 2 ? first : second);
  for (size_t i = 0; i < halves.size(); ++i) {
    if (i % 4 < 2) CHECK_OK(pk_free(halves[i].data, i % 2 ? first : second));
  }
  const Marked large(pool, kLimit / 4, taker);
  CHECK(pool.stats().pages_moved > 0);
  CHECK_OK(pk_stream_synchronize(taker));
  CHECK_OK(pk_synchronize(-1));
  large.check(taker);
  for (size_t i = 0; i < halves.size(); ++i) {
    if (i % 4 >= 2) halves[i].check(taker);
  }
}

TEST(copies_cross_the_pages_of_a_moved_block) {
  const OwnPool pool({.limit = kLimit});
  make_holes(pool, kLimit, kSmallPage, nullptr);
  const Bytes data = random_bytes(2 * kLarge);
  uint8_t* block = pool.allocate(data.size());
  CHECK_OK(pk_memcpy(block, data.data(), data.size(), nullptr));
  CHECK_OK(pk_memcpy(block, block + kLarge, kLarge, nullptr));
  for (const size_t at : {size_t{0}, kLarge})
    CHECK_BYTES(read_bytes(block + at, kLarge, nullptr), ByteSpan(data).subspan(kLarge));
  CHECK(info_of(block + data.size() - 1).base == block);
}

struct Live {
  void* pointer;
  size_t bytes;
  pk_stream stream;
};

void free_one(std::vector<Live>& live, std::mt19937_64& random) {
  std::swap(live[random() % live.size()], live.back());
  CHECK_EQ(pk_free(live.back().pointer, live.back().stream), PK_SUCCESS);
  live.pop_back();
}

size_t bytes_of_touched_pages(const std::vector<Live>& live) {
  std::set<uintptr_t> pages;
  for (const Live& block : live) {
    const uintptr_t last = (address(block.pointer) + block.bytes - 1) / kSmallPage;
    for (uintptr_t page = address(block.pointer) / kSmallPage; page <= last; ++page)
      pages.insert(page);
  }
  return pages.size() * kSmallPage;
}

void check_the_promise(const Options& options, const std::vector<pk_stream>& streams) {
  constexpr int kSteps = 600;
  const OwnPool pool(options);
  std::mt19937_64 random(streams.size());
  std::vector<Live> live;
  int refusals = 0;
  for (int step = 0; step < kSteps; ++step) {
    const Note note("step ", step);
    Live block = {nullptr, 1 + random() % (options.limit >> (2 + random() % 8)),
                  streams[random() % streams.size()]};
    const pk_status status = pk_alloc(pool, block.bytes, block.stream, &block.pointer);
    if (status == PK_SUCCESS) {
      for (const Live& other : live)
        CHECK(!overlap(block.pointer, block.bytes, other.pointer, other.bytes));
      live.push_back(block);
    } else {
      CHECK_EQ(status, PK_ERROR_OUT_OF_MEMORY);
      const Note why(pk_last_error());
      CHECK(bytes_of_touched_pages(live) + block.bytes + kSmallPage > options.limit);
      ++refusals;
    }
    for (int frees = status != PK_SUCCESS ? 4 : step % 2; frees > 0 && !live.empty(); --frees)
      free_one(live, random);
  }
  CHECK(refusals > 0 && pool.stats().pages_moved > 0);
  CHECK(pool.stats().peak_reserved <= options.limit);
}

TEST(a_request_fails_only_if_the_touched_pages_leave_no_room) {
  for_each_space(kPagedSpaces, [](pk_space space) {
    check_the_promise({.space = space, .limit = 128 * kMiB}, {nullptr});
  });
  check_the_promise({.space = PK_PAGEABLE, .kind = PK_POOL_DRY, .limit = kGiB}, {nullptr});
}

TEST(what_fits_on_one_stream_near_the_limit_fits_on_several) {
  const OwnStream first;
  const OwnStream second;
  check_the_promise({.limit = 128 * kMiB}, {first, second});
  check_the_promise({.limit = 128 * kMiB}, {first, kPerThread, nullptr, PK_STREAM_ANY});
}

TEST(the_idle_pages_on_both_sides_of_a_gap_serve_a_request_at_the_limit) {
  const OwnPool pool({.limit = kLimit});
  uint8_t* below = pool.allocate(kLimit / 2 - kSmallPage);
  uint8_t* between = pool.allocate(kSmallPage);
  uint8_t* above = pool.allocate(kLimit / 2 - kSmallPage);
  CHECK_OK(pk_free(between, nullptr));
  CHECK_OK(pk_pool_trim(pool));
  while (pool.stats().reserved < kLimit) pool.allocate(kSmallPage / 4);
  for (uint8_t* block : {below, above}) CHECK_OK(pk_free(block, nullptr));
  CHECK_OK(allocation_status(pool, 3 * kLimit / 4, nullptr));
}

TEST(idle_pages_of_one_size_serve_blocks_of_the_other) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .limit = kLimit});
    for (const size_t bytes : {kMiB / 2, kLimit / 2, kMiB / 4, kLimit / 4}) {
      std::vector<uint8_t*> blocks;
      while (blocks.size() < kLimit / bytes * 3 / 4) blocks.push_back(pool.allocate(bytes));
      for (uint8_t* block : blocks) CHECK_OK(pk_free(block, nullptr));
    }
    CHECK(pool.stats().peak_reserved <= kLimit);
  });
}

TEST(trim_keeps_only_the_pages_under_live_blocks) {
  for_each_space(kEverySpace, [](pk_space space) {
    const OwnPool pool({.space = space, .limit = 2 * kLimit});
    const OwnStream stream;
    std::vector<Marked> kept = make_holes(pool, kLimit, kHole, stream);
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().reserved, kLimit / 2);
    kept.emplace_back(pool, 2 * kHole, stream);
    for (const Marked& block : kept) {
      block.check(stream);
      CHECK_OK(pk_free(block.data, stream));
    }
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pool.stats().reserved, 0);
  });
}

TEST(another_library_gets_the_memory_that_trim_gives_back) {
  need_sim();
  pk_device_info device{};
  device.struct_size = sizeof device;
  CHECK_OK(pk_get_device_info(0, &device));
  const size_t percent = device.total_bytes / 100;
  const OwnPool pool;
  std::vector<uint8_t*> blocks;
  while (blocks.size() < 80) blocks.push_back(pool.allocate(percent));
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i % 16 != 0) CHECK_OK(pk_free(blocks[i], nullptr));
  }
  CHECK(pk_sim_alloc_device(0, 70 * percent) == nullptr);
  CHECK_OK(pk_pool_trim(pool));
  void* theirs = pk_sim_alloc_device(0, 70 * percent);
  CHECK(theirs != nullptr);
  CHECK_EQ(pk_sim_free(theirs), 0);
}

// Keeps a pool of small pages nearly full until it has moved this many in all.
void churn(const OwnPool& pool, size_t limit, uint64_t moves, std::vector<Live>& live) {
  std::mt19937_64 random(moves);
  while (pool.stats().pages_moved < moves) {
    Live block = {nullptr, kMiB + random() % (limit / 8), nullptr};
    while (pool.stats().used + block.bytes > limit - limit / 8) free_one(live, random);
    CHECK_EQ(pk_alloc(pool, block.bytes, nullptr, &block.pointer), PK_SUCCESS);
    live.push_back(block);
  }
}

TEST(address_space_stays_flat_over_a_million_page_moves) {
  constexpr uint64_t kMoves = kSanitized ? 50'000 : 1'000'000;
  const OwnPool pool({.space = PK_PAGEABLE, .kind = PK_POOL_DRY, .limit = kGiB});
  std::vector<Live> live;
  churn(pool, kGiB, kMoves / 100, live);
  const uint64_t early = pool.stats().address_space;
  churn(pool, kGiB, kMoves, live);
  CHECK(pool.stats().address_space <= 2 * early);
}

TEST(vacated_addresses_are_unmapped_without_a_trim) {
  need_sim();
  const uint64_t mappings = pk_sim_count(PK_SIM_MAPPINGS);
  const uint64_t addresses = pk_sim_count(PK_SIM_RESERVED_ADDRESSES);
  const OwnPool pool({.limit = kGiB});
  std::vector<Live> live;
  churn(pool, kGiB, 20'000, live);
  CHECK(pk_sim_count(PK_SIM_MAPPINGS) - mappings <= 4 * kGiB / kSmallPage);
  CHECK_EQ(pk_sim_count(PK_SIM_RESERVED_ADDRESSES) - addresses, pool.stats().address_space);
}

TEST(a_device_without_pages_still_caches_limits_and_trims) {
  need_sim();
  in_fresh_process({}, [] {
    pk_sim_set_pages(0);
    const OwnPool pool({.limit = kLimit});
    for (const size_t bytes : {kSmall, kLarge, kLimit - kHole}) {
      const Marked block(pool, bytes, nullptr);
      block.check(nullptr);
      CHECK_OK(pk_free(block.data, nullptr));
      CHECK(pool.allocate(bytes) == block.data);
      CHECK_OK(pk_free(block.data, nullptr));
    }
    CHECK_OUT_OF_MEMORY(pool, kLimit + 1, nullptr);
    CHECK_EQ(pk_sim_count(PK_SIM_PAGES), 0);
    CHECK_OK(pk_pool_trim(pool));
    CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), 0);
  });
}

}  // namespace
}  // namespace pk::test
