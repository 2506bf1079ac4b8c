// Workspaces and stream order: nobody reuses memory that earlier work may still touch.
#include <algorithm>
#include <optional>

#include "support/workspace_support.h"

using namespace pk::test;

namespace {

constexpr pk_pool* kNoPool = nullptr;

// One cycle leaves a kernel that has yet to read its block, as `leave_work` arranges. The next
// overwrites that block on `later`.
void check_reuse(const OwnWorkspace& workspace, pk_space space, pk_stream home, pk_stream reader,
                 pk_stream later, const std::function<void(uint8_t*)>& leave_work) {
  const Buffer result(Memory::device, kSmall);
  const Bytes data = random_bytes(kSmall);
  uint8_t* block = nullptr;
  workspace.scope([&] {
    block = workspace.allocate(space, kSmall, home);
    CHECK_OK(pk_memcpy(block, data.data(), kSmall, PK_STREAM_ANY));
    CHECK_OK(pk_sim_copy(result.data(), block, kSmall, reader));
    leave_work(block);
  });
  workspace.scope([&] {
    CHECK(workspace.allocate(space, kSmall, later) == block);
    if (space == PK_PINNED) return void(std::fill_n(block, kSmall, 0));
    const OwnStream anyones;
    pk_stream writer = later == PK_STREAM_ANY ? anyones : later;
    queue_fill(block, kSmall, writer);
    CHECK_OK(pk_sim_stream_synchronize(writer));
  });
  pk_sim_drain();
  CHECK_BYTES(result.read(), data);
}

}  // namespace

TEST(the_next_cycle_follows_every_stream_of_the_last) {
  need_sim();
  for_each_space(kArenaSpaces, [](pk_space space) {
    for_each_stream([&](pk_stream stream) {
      const OwnWorkspace workspace;
      const OwnStream other, third;
      for (pk_stream later : {pk_stream(other), stream, pk_stream(), PK_STREAM_ANY}) {
        check_reuse(workspace, space, stream, stream, later, [](uint8_t*) {});
        check_reuse(workspace, space, third, stream, later,
                    [&](uint8_t* block) { CHECK_OK(pk_free(block, stream)); });
        for (pk_stream declared : {stream, PK_STREAM_UNKNOWN}) {
          check_reuse(workspace, space, third, stream, later,
                      [&](uint8_t* block) { CHECK_OK(pk_record_stream(block, declared)); });
        }
      }
    });
  });
}

TEST(a_block_that_nobody_looked_up_is_followed_too) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    const OwnWorkspace workspace;
    const OwnStream other;
    for (const bool freed : {false, true}) {
      uint8_t* block = nullptr;
      Bytes expected;
      workspace.scope([&] {
        workspace.scope([&] {
          block = allocate_in(nullptr, kSmall, stream);
          queue_fill(block, kSmall, stream);
          if (freed) CHECK_OK(pk_free(block, stream));
        });
        expected = queue_fill(allocate_in(nullptr, kSmall, other), kSmall, other);
        CHECK_OK(pk_stream_synchronize(other));
      });
      pk_sim_drain();
      CHECK_BYTES(peek(block, kSmall), expected);
    }
  });
}

TEST(our_copy_to_a_new_block_follows_the_last_cycles_work) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    const OwnWorkspace workspace;
    const OwnStream other;
    const Bytes data = random_bytes(kSmall);
    workspace.scope([&] { queue_fill(allocate_in(nullptr, kSmall, stream), kSmall, stream); });
    workspace.scope([&] {
      uint8_t* block = allocate_in(nullptr, kSmall, stream);
      CHECK_OK(copy_views(block, data.data(), kSmall, other));
      pk_sim_drain();
      CHECK_BYTES(peek(block, kSmall), data);
    });
  });
}

TEST(another_threads_default_stream_is_followed) {
  need_sim();
  const OwnWorkspace workspace;
  const OwnStream later;
  uint8_t* block = nullptr;
  Bytes expected;
  workspace.scope([&] {
    run_threads(1, [&](int) {
      queue_fill(block = workspace.allocate(PK_DEVICE, kSmall, kPerThread), kSmall, kPerThread);
    });
  });
  workspace.scope(
      [&] { expected = queue_fill(allocate_in(nullptr, kSmall, later), kSmall, later); });
  CHECK_OK(pk_stream_synchronize(later));
  pk_sim_drain();
  CHECK_BYTES(peek(block, kSmall), expected);
}

TEST(a_stream_may_die_once_its_blocks_are_freed) {
  need_sim();
  const OwnWorkspace workspace;
  std::optional<ForeignStream> stream(std::in_place);
  const OwnStream later;
  check_reuse(workspace, PK_DEVICE, *stream, *stream, later, [&](uint8_t* block) {
    CHECK_OK(pk_free(block, *stream));
    stream.reset();
  });
}

TEST(device_cycles_never_wait_on_the_host) {
  need_sim();
  const OwnWorkspace workspace;
  const OwnStream stalled, other;
  const Stall stall(stalled);
  for (pk_stream stream : {pk_stream(stalled), pk_stream(other), pk_stream(stalled)}) {
    workspace.scope([&] { CHECK_OK(fill_bytes(allocate_in(nullptr, 64, stream), 1, 64, stream)); });
  }
  workspace.scope([&] {
    void* block = nullptr;
    CHECK_STATUS(PK_ERROR_NOT_READY, pk_try_alloc(nullptr, 64, PK_STREAM_ANY, &block));
  });
}

TEST(a_block_does_not_wait_for_its_neighbours_work) {
  need_sim();
  const OwnWorkspace workspace;
  const OwnStream stalled, other;
  const Stall stall(stalled);
  workspace.scope([&] {
    CHECK_OK(fill_bytes(allocate_in(nullptr, 64, stalled), 1, 64, stalled));
    Marked(allocate_in(nullptr, 64, other), 64, other).check(other);
  });
}

TEST(the_pool_reissues_an_arena_only_after_its_work) {
  need_sim();
  const OwnStream stream, other;
  trim_pools();
  uint8_t* block = nullptr;
  {
    const OwnWorkspace workspace(workspace_options(4 * kMiB, 0));
    workspace.scope(
        [&] { queue_fill(block = allocate_in(nullptr, kSmall, stream), kSmall, stream); });
  }
  const Stall stall(stream);
  const Marked next(pool_of(PK_DEVICE), 4 * kMiB, other);
  CHECK_OK(pk_stream_synchronize(other));
  pk_sim_drain();
  next.check(other);
  CHECK_OK(pk_free(next.data, other));
}

TEST(foreign_memory_is_ordered_as_ours_and_idle_after_the_destroy) {
  need_sim();
  for_each_space(kArenaSpaces, [](pk_space space) {
    void* memory = space == PK_DEVICE ? pk_sim_alloc_device(0, kMiB) : pk_sim_alloc_pinned(kMiB);
    const OwnStream stream, later;
    {
      const OwnWorkspace workspace(lending(space, memory, kMiB / 2));
      check_reuse(workspace, space, nullptr, stream, later,
                  [&](uint8_t* block) { CHECK_OK(pk_record_stream(block, stream)); });
      CHECK_OK(fill_bytes(memory, 1, kMiB, PK_STREAM_ANY));
      workspace.scope([&] { queue_fill(workspace.allocate(space, 64, stream), 64, stream); });
    }
    CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
    CHECK(info_of(memory).base == nullptr);
    CHECK_OK(_FreeRaw(address(memory), 0, 0, 0));
    Bytes pageable(kMiB);
    const pk_workspace_options options = lending(space, pageable.data(), kMiB);
    pk_workspace* refused = nullptr;
    CHECK_INVALID(pk_workspace_create(&options, -1, &refused));
  });
}

TEST(a_lent_block_and_its_workspace_follow_each_other) {
  need_sim();
  const OwnStream owners, stream;
  uint8_t* memory = allocate(PK_DEVICE, kKiB, owners);
  queue_fill(memory, kKiB, owners);
  {
    const OwnWorkspace workspace(lending(PK_DEVICE, memory, kKiB));
    for (int cycle = 0; cycle < 2; ++cycle) {
      Bytes expected;
      workspace.scope(
          [&] { expected = queue_fill(allocate_in(nullptr, kKiB, stream), kKiB, stream); });
      CHECK_OK(pk_follow(memory, kKiB, PK_STREAM_ANY));
      CHECK_BYTES(peek(memory, kKiB), expected);
      queue_fill(memory, kKiB, owners);
    }
  }
  CHECK_OK(pk_free(memory, owners));
}

TEST(a_slice_follows_what_the_owner_of_lent_memory_queued_after_the_lending) {
  need_sim();
  const OwnStream owners, stream;
  uint8_t* memory = allocate(PK_DEVICE, kKiB, owners);
  const Buffer seen(Memory::device, kKiB);
  {
    const OwnWorkspace workspace(lending(PK_DEVICE, memory, kKiB));
    const Bytes expected = queue_fill(memory, kKiB, owners);
    workspace.scope([&] {
      CHECK_EQ(pk_sim_copy(seen.data(), allocate_in(nullptr, kKiB, stream), kKiB, stream), 0);
      CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
    });
    CHECK_BYTES(peek(seen.data(), kKiB), expected);
  }
  CHECK_OK(pk_free(memory, owners));
}

TEST(a_graphs_blocks_are_never_reused) {
  need_sim();
  for (const bool ends_in_capture : {false, true}) {
    const OwnWorkspace workspace;
    const ForeignStream stream;
    CHECK_OK(pk_workspace_enter(workspace));
    uint8_t* earlier = allocate_in(nullptr, 256, stream);
    capture(stream, [&] {
      queue_fill(allocate_in(nullptr, 256, stream), 256, stream);
      if (!ends_in_capture) return CHECK_OK(fill_bytes(earlier, 1, 256, stream));
      queue_fill(earlier, 256, stream);
      CHECK_OK(pk_workspace_leave(workspace));
    });
    if (!ends_in_capture) CHECK_OK(pk_workspace_leave(workspace));
    workspace.scope([&] {
      const Marked first(kNoPool, 256, nullptr), second(kNoPool, 256, nullptr);
      CHECK_OK(pk_synchronize(-1));
      replay(stream);
      first.check(nullptr);
      second.check(nullptr);
    });
    CHECK_EQ(workspace.stats(PK_DEVICE).capacity, kMiB);
  }
}

TEST(work_that_a_capture_hides_makes_others_spill) {
  need_sim();
  const OwnWorkspace workspace;
  const OwnStream stream, other;
  workspace.scope([&] { queue_fill(allocate_in(nullptr, 256, stream), 256, stream); });
  capture(stream, [&] { workspace.scope([&] { allocate_in(nullptr, 256, other); }); });
  CHECK_EQ(workspace.stats(PK_DEVICE).spilled, 256);
}

TEST(a_request_for_another_device_spills_there) {
  need_sim();
  const OwnWorkspace workspace;
  const OwnStream far(1);
  workspace.scope([&] { CHECK_EQ(info_of(allocate_in(nullptr, 2 * kMiB, far)).device, 1); });
  workspace.scope([&] { CHECK_EQ(workspace.stats(PK_DEVICE).capacity, kMiB); });
}

TEST(a_reset_never_gives_stale_memory) {
  need_sim();
  in_fresh_process({}, [] {
    const OwnWorkspace workspace;
    workspace.scope([&] {
      Marked(kNoPool, 256, nullptr).check(nullptr);
      CHECK_OK(pk_sim_reset(0));
      Marked(kNoPool, 256, nullptr).check(nullptr);
    });
    workspace.scope([&] { Marked(kNoPool, 256, nullptr).check(nullptr); });
    CHECK_EQ(workspace.stats(PK_DEVICE).spilled, 0);
  });
}
