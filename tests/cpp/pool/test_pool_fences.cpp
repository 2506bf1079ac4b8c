// pk_fence_reuse and pk_pause_fences. In each test, a stream that the pool never sees is stalled
// while it still has work on a freed block.
#include <array>
#include <random>

#include "support/pool_support.h"
#include "support/workspace_support.h"
#include "sweep/sweep.h"

namespace pk::test {
namespace {

constexpr size_t kBytes = 2 * kPage;

uint8_t* allocate_fenced(pk_pool* pool, size_t bytes, pk_stream stream) {
  uint8_t* block = allocate_in(pool, bytes, stream);
  CHECK_OK(pk_fence_reuse(block));
  return block;
}

TEST(a_fenced_block_serves_only_its_home_stream_however_it_is_freed) {
  need_sim();
  const OwnStream home;
  const OwnStream other;
  const ForeignStream reader;
  const std::function<void(uint8_t*)> ways[] = {
      [&](uint8_t* block) { CHECK_OK(pk_free(block, PK_STREAM_HOME)); },
      [&](uint8_t* block) { CHECK_OK(pk_free(block, other)); },
      [&](uint8_t* block) {
        CHECK_OK(pk_record_stream(block, other));
        CHECK_OK(pk_free(block, home));
      },
      [&](uint8_t* block) {
        pk_block* hold = nullptr;
        CHECK_OK(pk_hold(block, &hold));
        CHECK_OK(pk_free(block, home));
        pk_release(hold);
      }};
  for (const auto& free : ways) {
    const OwnPool pool;
    uint8_t* block = allocate_fenced(pool, kBytes, home);
    const Stall stall(reader);
    free(block);
    CHECK_OK(pk_stream_synchronize(home));
    CHECK_OK(pk_stream_synchronize(other));
    CHECK(!overlap(pool.allocate(kBytes, other), kBytes, block, kBytes));
    CHECK_EQ(pool.stats().pages_moved, 0);
    CHECK(pool.allocate(kBytes, home) == block);
    // Its next owner has not asked for a fence, but the reader is still there.
    CHECK_OK(pk_free(block, home));
    CHECK(!overlap(pool.allocate(kBytes, PK_STREAM_ANY), kBytes, block, kBytes));
  }
}

TEST(the_address_that_a_fenced_blocks_pages_have_left_stays_mapped_for_its_reader) {
  need_sim();
  const OwnStream home;
  const ForeignStream reader;
  const OwnPool pool;
  uint8_t* block = allocate_fenced(pool, kBytes, home);
  pool.allocate(kPage, home);
  {
    const Stall stall(reader);
    queue_fill(block, kSmall, reader);
    CHECK_OK(pk_free(block, home));
    pool.allocate(2 * kBytes, home);
    CHECK(pool.stats().pages_moved > 0);
    CHECK_OK(pk_stream_synchronize(home));
    CHECK(!overlap(pool.allocate(kBytes, home), kBytes, block, kBytes));
  }
  pk_sim_drain();  // a kernel on an unmapped address would be a violation
}

TEST(fenced_blocks_of_one_stream_keep_neither_pages_nor_addresses_for_ever) {
  need_sim();
  const OwnPool pool;
  uint8_t* wall = nullptr;
  for (size_t i = 0; i < 200; ++i) {
    uint8_t* block = allocate_fenced(pool, (16 + i % 7) * kPage, nullptr);
    CHECK_OK(pk_free(std::exchange(wall, allocate_fenced(pool, kPage, nullptr)), nullptr));
    CHECK_OK(pk_free(block, nullptr));
    pk_sim_drain();
  }
  CHECK(pool.stats().peak_reserved <= 25 * kPage);
  CHECK(pk_sim_count(PK_SIM_MAPPINGS) - pk_sim_count(PK_SIM_PAGES) <= 2 * kGiB / kPage);
}

TEST(a_growing_pool_soon_maps_again_the_addresses_that_fenced_pages_have_left) {
  need_sim();
  const OwnPool pool;
  uint8_t* block = allocate_fenced(pool, kBytes, nullptr);
  allocate_fenced(pool, kPage, nullptr);
  CHECK_OK(pk_free(block, nullptr));
  allocate_fenced(pool, 2 * kBytes, nullptr);
  CHECK_EQ(pool.stats().pages_moved, 2);
  bool reissued = false;
  for (int i = 0; i < 4; ++i) {
    reissued |= allocate_fenced(pool, kBytes, nullptr) == block;
    pk_sim_drain();
  }
  CHECK(reissued);
}

// The most memory that four streams reserve, when each runs layers of some size and is awaited.
size_t peak_of_streams_in_turn(bool fenced) {
  const std::array<OwnStream, 4> streams;
  const OwnPool pool;
  std::mt19937 random(0);
  for (size_t turn = 0; turn < 100; ++turn) {
    const pk_stream stream = streams[turn % streams.size()];
    const size_t bytes = (4 + random() % 60) * kMiB;
    const auto allocate = [&] {
      return fenced ? allocate_fenced(pool, bytes, stream) : pool.allocate(bytes, stream);
    };
    uint8_t* input = allocate();
    {
      const Stall busy(stream);
      uint8_t* hidden = allocate();
      for (int layer = 0; layer < 3; ++layer) {
        CHECK_OK(pk_free(std::exchange(hidden, allocate()), stream));
      }
      CHECK_OK(pk_free(hidden, stream));
      CHECK_OK(pk_free(input, stream));
    }
    pk_sim_drain();
  }
  return pool.stats().peak_reserved;
}

TEST(streams_that_take_turns_share_the_memory_of_fenced_blocks) {
  need_sim();
  CHECK(peak_of_streams_in_turn(true) < 2 * peak_of_streams_in_turn(false));
}

TEST(an_old_driver_grows_rather_than_wait_for_the_fence) {
  need_sim();
  const OwnStream other;
  const ForeignStream reader;
  const OwnPool pool;
  uint8_t* block = allocate_fenced(pool, kBytes, nullptr);
  CHECK_OK(pk_free(block, nullptr));
  pk_sim_set_old_driver(1);
  {
    const Stall stall(reader);
    CHECK(pool.allocate(kBytes, other) != block);
  }
  CHECK_OK(pk_pool_trim(pool));
  pk_sim_set_old_driver(0);
  CHECK_EQ(pool.stats().reserved, kBytes);
}

TEST(a_capture_that_can_be_seen_gets_no_fence) {
  need_sim();
  const OwnStream ours;
  const OwnStream home;
  const OwnStream other;
  const ForeignStream blocking(Blocking::yes);
  for (pk_stream capturing : {pk_stream{ours}, pk_stream{blocking}}) {
    const OwnPool pool;
    CHECK_OK(pk_free(allocate_fenced(pool, kBytes, home), home));
    CHECK_OK(pk_free(pool.allocate(kBytes, other), PK_STREAM_UNKNOWN));
    capture(capturing, [&] { pool.allocate(kBytes, other); });
    CHECK_EQ(pk_sim_destroy_graph(capturing), 0);
  }
}

// Runs `body` during a capture on one of our streams, and during one that only a pause tells of.
void in_each_known_capture(const std::function<void()>& body) {
  const OwnStream ours;
  capture(ours, body);
  const ForeignStream unseen;
  CHECK_OK(pk_pause_fences());
  capture(unseen, body);
  CHECK_OK(pk_resume_fences());
}

TEST(following_an_export_is_refused_during_any_known_capture) {
  need_sim();
  const OwnPool pool;
  const OwnStream follower;
  void* block = pool.allocate(kBytes, follower);
  pk_block* exported = nullptr;
  CHECK_OK(pk_export(block, PK_STREAM_UNKNOWN, &exported));
  in_each_known_capture([&] {
    CHECK_STATUS(PK_ERROR_CAPTURING, pk_follow(block, kBytes, follower));
    CHECK_STATUS(PK_ERROR_CAPTURING, pk_stream_wait(follower, PK_STREAM_UNKNOWN, 0));
  });
  CHECK_OK(pk_follow(block, kBytes, follower));
  pk_release(exported);
  CHECK_OK(pk_free(block, follower));
}

TEST(a_capture_on_another_device_does_not_forbid_a_fence) {
  need_sim();
  const OwnStream follower;
  const OwnStream elsewhere(1);
  capture(elsewhere, [&] { CHECK_OK(pk_stream_wait(follower, PK_STREAM_UNKNOWN, 0)); });
}

TEST(a_workspace_spills_rather_than_take_a_fence_during_a_known_capture) {
  need_sim();
  const OwnWorkspace workspace;
  const OwnStream stream;
  uint8_t* block = nullptr;
  workspace.scope([&] {
    block = workspace.allocate(PK_DEVICE, kSmall, stream);
    CHECK_OK(pk_record_stream(block, PK_STREAM_UNKNOWN));
  });
  in_each_known_capture([&] {
    workspace.scope([&] { CHECK(workspace.allocate(PK_DEVICE, kSmall, stream) != block); });
  });
  workspace.scope([&] { CHECK(workspace.allocate(PK_DEVICE, kSmall, stream) == block); });
}

TEST(fencing_calls_refuse_bad_input) {
  uint8_t foreign = 0;
  CHECK_OK(pk_fence_reuse(nullptr));
  CHECK_STATUS(PK_ERROR_INVALID_VALUE, pk_fence_reuse(&foreign));
  CHECK_STATUS(PK_ERROR_INVALID_VALUE, pk_resume_fences());
}

SWEEP(a_fenced_block_comes_back_whichever_call_fails) {
  sweep([&] {
    const OwnStream other;
    const OwnPool pool({.limit = 4 * kSmallPage});
    void* block = pool.allocate(3 * kSmallPage);
    TRY(pk_fence_reuse, block);
    TRY(pk_free, block, nullptr);
    TRY(pk_alloc, pool, 3 * kSmallPage, other, &block);
    TRY(pk_fence_reuse, block);
    TRY(pk_free, block, other);
    TRY(pk_pause_fences);
    TRY(pk_resume_fences);
    TRY(pk_pool_begin_use, pool);
    TRY(pk_pool_end_use, pool);
  });
}

}  // namespace
}  // namespace pk::test
