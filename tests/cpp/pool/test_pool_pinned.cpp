// Host pools: how much they lock and keep, and when the host may have a block again.
#include <unistd.h>
#include <algorithm>

#include <cstring>
#include <fstream>

#include "base/bytes.h"
#include "base/host_memory.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

TEST(pinned_memory_stays_within_two_percent_of_the_request) {
  const OwnPool pool({.space = PK_PINNED});
  std::vector<size_t> sizes = {129 * kMiB + kMiB / 2};
  if (on_sim() && !kSanitized) sizes.push_back(10 * kGiB);  // which it never touches
  size_t total = 0;
  for (const size_t bytes : sizes) {
    pool.allocate(bytes);
    total += bytes;
    CHECK(pool.stats().reserved >= total && pool.stats().reserved <= total + total / 50);
    CHECK_EQ(pool.stats().reserved % kSmallPage, 0);
  }
}

TEST(a_pinned_block_never_spans_two_registrations) {
  need_gpu();
  const OwnPool pool({.space = PK_PINNED});
  const Buffer device(Memory::device, kLarge);
  std::vector<uint8_t*> blocks;
  while (blocks.size() < 4) blocks.push_back(pool.allocate(kSmallPage));
  for (uint8_t* block : blocks) CHECK_OK(pk_free(block, nullptr));
  CHECK_OK(pk_synchronize(-1));
  uint8_t* block = pool.allocate(kLarge);
  CHECK_OK(pk_memcpy_async(block, device.data(), kLarge, nullptr));
  CHECK_OK(pk_stream_synchronize(nullptr));
  CHECK_BYTES(ByteSpan(block, kLarge), device.initial());
}

TEST(a_stalled_stream_holds_back_only_its_own_pinned_block) {
  need_sim();
  constexpr size_t kBytes = 64 * kKiB;
  const OwnPool pool({.space = PK_PINNED});
  const OwnStream stalled;
  const OwnStream busy;
  const Stall stall(stalled);
  uint8_t* pending = pool.allocate(kBytes, stalled);
  queue_fill(pending, kBytes, stalled);
  CHECK_OK(pk_free(pending, stalled));
  // Not even its own stream gets it, since the host would write it at once.
  CHECK(!overlap(pool.allocate(kBytes, stalled), kBytes, pending, kBytes));
  for (int i = 0; i < 10'000; ++i) {
    uint8_t* block = pool.allocate(kBytes, busy);
    CHECK(!overlap(block, kBytes, pending, kBytes));
    CHECK_EQ(pk_sim_fill(block, 1, 1, busy), 0);
    CHECK_EQ(pk_free(block, busy), PK_SUCCESS);
  }
  CHECK(pool.stats().peak_reserved <= 4 * kSmallPage);
}

TEST(an_upload_from_inside_a_freed_pinned_block_keeps_its_bytes) {
  const OwnPool pool({.space = PK_PINNED, .limit = 2 * kSmallPage});
  const OwnStream stream;
  const Buffer device(Memory::device, kSmall);
  uint8_t* block = pool.allocate(kLarge, stream);
  std::memset(block, 1, kLarge);
  CHECK_OK(pk_memcpy_async(device.data(), block + kMiB, kSmall, stream));
  CHECK_OK(pk_free(block, stream));
  std::memset(pool.allocate(kLarge, stream), 2, kLarge);
  CHECK_BYTES(device.read(stream), Bytes(kSmall, 1));
}

size_t resident_bytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<size_t>(getpagesize());
}

TEST(trim_gives_host_memory_back_to_the_system) {
  if (kSanitized) SKIP("a sanitizer keeps memory of its own");
  constexpr size_t kTotal = 128 * kMiB;
  constexpr size_t kPiece = kTotal / 16;
  for_each_space(std::array{PK_PINNED, PK_PAGEABLE}, [](pk_space space) {
    const OwnPool pool({.space = space});
    pool.allocate(kSmall);
    std::vector<void*> blocks;
    while (blocks.size() < kTotal / kPiece)
      blocks.push_back(std::memset(pool.allocate(kPiece), 1, kPiece));
    const size_t full = resident_bytes();
    for (void* block : blocks) CHECK_OK(pk_free(block, nullptr));
    CHECK_OK(pk_pool_trim(pool));
    CHECK(resident_bytes() + kTotal - kPiece <= full);
  });
}

TEST(a_small_pinned_block_takes_no_room_that_a_large_one_needs) {
  const OwnPool pool({.space = PK_PINNED, .limit = 64 * kMiB});
  pool.allocate(32 * kMiB);
  pool.allocate(600 * kKiB);
  CHECK_OK(allocation_status(pool, 30 * kMiB, nullptr));
}

TEST(a_small_block_does_not_keep_a_huge_registration) {
  need_sim();
  const OwnPool pool({.space = PK_PINNED});
  CHECK_OK(pk_free(pool.allocate(512 * kMiB), nullptr));
  for (int i = 0; i < 20; ++i) pool.allocate(kMiB + i * kMiB / 4);
  CHECK_OK(pk_pool_trim(pool));
  CHECK(pool.stats().reserved < 128 * kMiB);
}

TEST(at_its_limit_a_pool_cuts_a_huge_registration_rather_than_wait) {
  need_sim();
  const OwnPool pool({.space = PK_PINNED, .limit = 512 * kMiB});
  CHECK_OK(pk_free(pool.allocate(512 * kMiB), nullptr));
  pool.allocate(kMiB);
  CHECK_EQ(pool.stats().driver_allocations, 1);
}

TEST(rising_sizes_never_wait_for_the_device_and_hold_a_few_times_the_last) {
  need_sim();
  const OwnPool pool({.space = PK_PINNED});
  const auto pass = [&] {
    for (size_t size = 20 * kMiB; size <= 400 * kMiB; size += 4 * kMiB) {
      CHECK_OK(pk_free(pool.allocate(size), nullptr));
    }
  };
  const uint64_t waits = pk_sim_count(PK_SIM_WAITS);
  pass();
  const pk_pool_stats first = pool.stats();
  CHECK(first.reserved <= 5 * 400 * kMiB);
  pass();
  CHECK_EQ(pool.stats().driver_allocations, first.driver_allocations);
  CHECK_EQ(pk_sim_count(PK_SIM_WAITS), waits);
}

TEST(memory_for_pinning_is_aligned_whole_and_shared_with_a_child) {
  for (const size_t bytes : {size_t{1}, kHugePage, 5 * kHugePage + 4097}) {
    std::byte* memory = map_host(bytes, Sharing::shared);
    CHECK_EQ(address_of(memory) % kHugePage, 0);
    populate_shared(memory, bytes);
    CHECK(std::all_of(memory, memory + bytes, [](std::byte byte) { return byte == std::byte{0}; }));
    in_forked_child([&] { std::memset(memory, 7, bytes); });
    CHECK(memory[0] == std::byte{7} && memory[bytes - 1] == std::byte{7});
    unmap_host(memory, bytes);
  }
}

}  // namespace
}  // namespace pk::test
