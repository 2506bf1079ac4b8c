// Workspaces: placement, growth, scopes, attachment and the caller's memory.
#include <algorithm>
#include <thread>

#include "support/workspace_support.h"

using namespace pk::test;

namespace {

bool is_live(const void* pointer) {
  pk_block* hold = nullptr;
  const bool live = pk_hold(pointer, &hold) == PK_SUCCESS;
  pk_release(hold);
  return live;
}

uint64_t footprint_of(uint64_t key, pk_space space) {
  uint64_t bytes = 1;
  CHECK_OK(pk_footprint_get(key, space, &bytes));
  return bytes;
}

}  // namespace

TEST(blocks_are_aligned_in_order_and_keep_their_bytes) {
  for_each_space(kArenaSpaces, [](pk_space space) {
    const size_t alignment = space == PK_DEVICE ? 256 : 64;
    const OwnWorkspace workspace;
    workspace.scope([&] {
      std::vector<std::pair<uint8_t*, Bytes>> blocks;
      size_t offset = 0;
      for (const size_t bytes : {1, 255, 256, 257, 5000, 3}) {
        auto& [block, data] =
            blocks.emplace_back(workspace.allocate(space, bytes), random_bytes(bytes));
        CHECK_EQ(address(block) % alignment, 0);
        CHECK_EQ(block - blocks[0].first, offset);
        offset += (bytes + alignment - 1) / alignment * alignment;
        CHECK_OK(pk_memcpy(block, data.data(), bytes, nullptr));
        const pk_pointer_info info = info_of(block + bytes - 1);
        CHECK(info.base == block && info.bytes == bytes && info.space == space);
      }
      CHECK_EQ(workspace.stats(space).offset, offset);
      for (const auto& [block, data] : blocks) CHECK_BYTES(read_bytes(block, data.size()), data);
    });
    CHECK_EQ(workspace.stats(space).offset, 0);
  });
}

TEST(what_spills_in_one_cycle_fits_in_the_next) {
  const OwnWorkspace workspace(workspace_options(0, 128));
  const auto ten_blocks = [&] {
    for (int i = 0; i < 10; ++i) workspace.allocate(PK_PINNED, 128);
  };
  const uint64_t live = stats_of(pool_of(PK_PINNED)).live_blocks;
  workspace.scope(ten_blocks);
  CHECK_EQ(workspace.stats(PK_PINNED).spilled, 1152);
  CHECK_EQ(workspace.stats(PK_PINNED).capacity, 128);
  CHECK_EQ(stats_of(pool_of(PK_PINNED)).live_blocks, live);
  workspace.scope(ten_blocks);
  CHECK_EQ(workspace.stats(PK_PINNED).spilled, 0);
  CHECK_EQ(workspace.stats(PK_PINNED).capacity, 1280);
}

TEST(a_steady_loop_calls_no_pool_from_its_second_cycle) {
  const OwnWorkspace workspace(0);
  const OwnStream first, second;
  const auto calls = [] {
    return stats_of(pool_of(PK_DEVICE)).allocations + stats_of(pool_of(PK_PINNED)).allocations;
  };
  uint64_t before = 0;
  for (int cycle = 0; cycle < 20; ++cycle) {
    workspace.scope([&] {
      if (cycle == 1) before = calls();
      for (pk_stream stream : {pk_stream(first), pk_stream(second), pk_stream()}) {
        const Bytes data = random_bytes(kSmall);
        uint8_t* pinned = workspace.allocate(PK_PINNED, kSmall, stream);
        uint8_t* device = workspace.allocate(PK_DEVICE, kSmall, stream);
        std::ranges::copy(data, pinned);
        CHECK_OK(pk_memcpy_async(device, pinned, kSmall, stream));
        workspace.scope([&] { workspace.allocate(PK_DEVICE, 3 * kSmall, stream); });
        CHECK_BYTES(read_bytes(device, kSmall, stream), data);
      }
    });
  }
  CHECK_EQ(calls(), before);
}

TEST(an_inner_scope_takes_back_only_its_own_blocks) {
  const OwnWorkspace workspace;
  workspace.scope([&] {
    const Marked outer(workspace.allocate(PK_DEVICE, 512), 512, nullptr);
    uint8_t* inner = nullptr;
    workspace.scope([&] { inner = workspace.allocate(PK_DEVICE, 512); });
    CHECK(!is_live(inner));
    CHECK(workspace.allocate(PK_DEVICE, 512) == inner);
    outer.check(nullptr);
  });
}

TEST(only_requests_that_name_no_pool_use_the_attached_workspace) {
  const OwnWorkspace outer, inner;
  CHECK(pk_workspace_current() == nullptr);
  outer.scope([&] {
    inner.scope([&] {
      CHECK(pk_workspace_current() == inner);
      allocate_in(nullptr, 256);
      CHECK_OK(pk_free(allocate(PK_DEVICE, 256), nullptr));
      MemoryBuffer flat{0, MemorySpace_Device, MathDomain_Float, 64};
      CHECK_OK(_Alloc(&flat));
      CHECK_OK(_Free(&flat));
      run_threads(1, [](int) { CHECK_OK(pk_free(allocate_in(nullptr, 256), nullptr)); });
      CHECK_OK(pk_workspace_attach(nullptr));
      CHECK_OK(pk_free(allocate_in(nullptr, 256), nullptr));
      CHECK_OK(pk_workspace_detach());
      CHECK_EQ(inner.stats(PK_DEVICE).offset, 256);
    });
    CHECK(pk_workspace_current() == outer);
    CHECK_EQ(outer.stats(PK_DEVICE).offset, 0);
  });
  CHECK(pk_workspace_current() == nullptr);
  CHECK_INVALID(pk_workspace_detach());
}

TEST(scopes_may_end_out_of_order_and_on_another_thread) {
  const OwnWorkspace first, second;
  CHECK_OK(pk_workspace_enter(first));
  CHECK_OK(pk_workspace_enter(second));
  CHECK_OK(pk_workspace_leave(first));
  CHECK(pk_workspace_current() == second);
  run_threads(1, [&](int) {
    CHECK_INVALID(pk_workspace_enter(second));
    CHECK_OK(pk_workspace_leave(second));
  });
  CHECK(pk_workspace_current() == nullptr);
}

TEST(attached_threads_get_blocks_that_do_not_overlap) {
  constexpr int kThreads = 4, kBlocks = 300;
  const OwnWorkspace workspace(64 * kKiB);
  for (int cycle = 0; cycle < 3; ++cycle) {
    std::vector<uint8_t*> blocks(size_t{kThreads} * kBlocks);
    workspace.scope([&] {
      run_threads(kThreads, [&](int thread) {
        const OwnStream stream;
        CHECK_OK(pk_workspace_attach(workspace));
        for (int i = 0; i < kBlocks; ++i) {
          uint8_t* block = blocks[thread * kBlocks + i] = allocate_in(nullptr, 256, stream);
          if (i % 7 == 0) Marked(block, 256, stream).check(stream);
          if (i % 3 == 0) CHECK_OK(pk_free(block, stream));
        }
        CHECK_OK(pk_workspace_detach());
      });
    });
    std::ranges::sort(blocks);
    CHECK(std::ranges::adjacent_find(blocks) == blocks.end());
    CHECK_EQ(workspace.stats(PK_DEVICE).spilled == 0, cycle > 0);
  }
}

TEST(a_free_goes_by_the_pointer_whatever_is_attached) {
  const OwnWorkspace workspace(kKiB);
  const uint64_t live = stats_of(pool_of(PK_DEVICE)).live_blocks;
  uint8_t* pooled = allocate_in(nullptr, 256);
  workspace.scope([&] {
    CHECK_OK(pk_free(pooled, nullptr));
    CHECK_EQ(stats_of(pool_of(PK_DEVICE)).live_blocks, live);
    std::array<uint8_t*, 5> blocks{};  // the last one spills
    for (uint8_t*& block : blocks) block = allocate_in(nullptr, 256);
    run_threads(1, [&](int) { CHECK_OK(pk_free(blocks[0], nullptr)); });
    CHECK_OK(_FreeRaw(address(blocks[1]), 0, 0, 0));
    CHECK_INVALID(pk_free(blocks[2] + 1, nullptr));
    for (const int i : {2, 4}) CHECK_OK(pk_free(blocks[i], nullptr));
    for (const int i : {0, 1, 2, 4}) CHECK_INVALID(pk_free(blocks[i], nullptr));
    Marked(blocks[3], 256, nullptr).check(nullptr);
  });
  CHECK_EQ(workspace.stats(PK_DEVICE).capacity, kKiB);
}

TEST(a_copy_past_a_block_or_after_its_scope_is_refused) {
  const OwnWorkspace workspace;
  const Bytes data = random_bytes(512);
  uint8_t* block = nullptr;
  workspace.scope([&] {
    block = workspace.allocate(PK_DEVICE, 256);
    workspace.allocate(PK_DEVICE, 256);
    CHECK_INVALID(pk_memcpy(block, data.data(), 257, nullptr));
  });
  CHECK_INVALID(pk_memcpy(block, data.data(), 1, nullptr));
  CHECK_INVALID(pk_free(block, nullptr));
}

TEST(an_arena_with_a_held_block_is_retired) {
  for_each_space(kArenaSpaces, [](pk_space space) {
    const OwnWorkspace workspace;
    const Bytes data = random_bytes(kSmall);
    const uint64_t live = stats_of(pool_of(space)).live_blocks;
    uint8_t* kept = nullptr;
    pk_block* hold = nullptr;
    workspace.scope([&] {
      kept = workspace.allocate(space, kSmall);
      CHECK_OK(pk_memcpy(kept, data.data(), kSmall, nullptr));
      CHECK_OK(pk_hold(kept, &hold));
    });
    workspace.scope([&] {
      CHECK_OK(fill_bytes(workspace.allocate(space, kMiB), 0, kMiB, nullptr));
      CHECK_EQ(workspace.stats(space).spilled, 0);
    });
    CHECK_BYTES(read_bytes(kept, kSmall), data);
    CHECK_EQ(stats_of(pool_of(space)).live_blocks, live + 1);
    pk_release(hold);
    CHECK_EQ(stats_of(pool_of(space)).live_blocks, live);
  });
}

TEST(expanding_never_moves_a_live_block) {
  const OwnWorkspace workspace(kKiB);
  workspace.scope([&] {
    const Marked block(workspace.allocate(PK_DEVICE, 512), 512, nullptr);
    CHECK_OK(pk_workspace_expand(workspace, kMiB, 0));
    CHECK_EQ(workspace.stats(PK_DEVICE).capacity, kKiB);
    block.check(nullptr);
  });
  workspace.scope([&] { CHECK_EQ(workspace.stats(PK_DEVICE).capacity, kMiB); });
  CHECK_OK(pk_workspace_expand(workspace, 1, 2 * kKiB));
  CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, pk_workspace_expand(workspace, SIZE_MAX, 0));
  pk_workspace* clone = nullptr;
  CHECK_OK(pk_workspace_clone(workspace, &clone));
  CHECK_EQ(arena_stats(clone, PK_DEVICE).capacity, kMiB);
  CHECK_EQ(arena_stats(clone, PK_PINNED).capacity, 2 * kKiB);
  CHECK_OK(pk_workspace_destroy(clone));
}

TEST(a_cycle_that_cannot_grow_goes_on_as_it_was) {
  const OwnWorkspace workspace(kKiB);
  workspace.scope([&] { CHECK_OK(pk_workspace_expand(workspace, SIZE_MAX, 0)); });
  workspace.scope([&] {
    void* block = &block;
    CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, pk_alloc(nullptr, SIZE_MAX, nullptr, &block));
    CHECK(block == nullptr);
    workspace.allocate(PK_DEVICE, kKiB);
    CHECK_EQ(workspace.stats(PK_DEVICE).spilled, 0);
  });
}

TEST(a_key_sizes_a_workspace_and_is_raised_by_it) {
  constexpr uint64_t kKey = 0xFEEDFACE12345678;
  CHECK_EQ(footprint_of(kKey, PK_DEVICE), 0);
  CHECK_OK(pk_footprint_set(kKey, PK_DEVICE, 4096));
  CHECK_OK(pk_footprint_set(kKey, PK_DEVICE, 1024));
  CHECK_OK(pk_footprint_set_if_greater(kKey, PK_DEVICE, 512));
  pk_workspace_options options = workspace_options(0, 0);
  options.key = kKey;
  options.keyed = 1;
  const OwnWorkspace workspace(options), other(options);
  CHECK_EQ(workspace.stats(PK_DEVICE).capacity, 1024);
  workspace.scope([&] { workspace.allocate(PK_DEVICE, 2048); });
  CHECK_EQ(footprint_of(kKey, PK_DEVICE), 2048);
  CHECK_EQ(footprint_of(kKey, PK_PINNED), 0);
  other.scope([&] { CHECK_EQ(other.stats(PK_DEVICE).capacity, 2048); });
  CHECK_EQ(footprint_of(kKey, PK_DEVICE), 2048);
  CHECK_INVALID(pk_footprint_set(kKey, PK_PAGEABLE, 1));
}

TEST(the_callers_block_is_used_never_grown_and_given_back) {
  for_each_space(kArenaSpaces, [](pk_space space) {
    uint8_t* memory = allocate(space, 4 * kKiB);
    const Bytes data = random_bytes(kKiB);
    {
      const OwnWorkspace workspace(lending(space, memory, 2 * kKiB));
      const OwnWorkspace neighbour(lending(space, memory + 2 * kKiB + 1, 2 * kKiB - 1));
      neighbour.scope([&] { CHECK_EQ(address(neighbour.allocate(space, 1)) % 64, 0); });
      for (int cycle = 0; cycle < 2; ++cycle) {
        workspace.scope([&] {
          CHECK(workspace.allocate(space, kKiB) == memory);
          CHECK_OK(pk_memcpy(memory, data.data(), kKiB, nullptr));
          CHECK_OK(pk_free(memory, nullptr));
          CHECK_INVALID(pk_free(memory, nullptr));
          workspace.allocate(space, 2 * kKiB);
        });
        CHECK_EQ(workspace.stats(space).spilled, 2 * kKiB);
      }
      CHECK_INVALID(pk_workspace_expand(workspace, kMiB, kMiB));
      pk_workspace* other = nullptr;
      for (const auto& options :
           {lending(space, memory + kKiB, kKiB), lending(space, memory, kMiB)})
        CHECK_INVALID(pk_workspace_create(&options, -1, &other));
    }
    CHECK_BYTES(read_bytes(memory, kKiB), data);
    CHECK_OK(pk_free(memory, nullptr));
  });
}

TEST(a_hold_on_the_callers_memory_is_an_error_until_it_goes) {
  const Buffer memory(Memory::device, kKiB);
  const OwnWorkspace workspace(lending(PK_DEVICE, memory.data(), kKiB));
  CHECK_OK(pk_workspace_enter(workspace));
  uint8_t* block = workspace.allocate(PK_DEVICE, 16);
  CHECK_OK(pk_lock(block));
  CHECK_INVALID(pk_workspace_leave(workspace));
  CHECK(pk_workspace_current() == nullptr);
  CHECK_INVALID(pk_workspace_enter(workspace));
  CHECK_OK(pk_unlock(block));
  workspace.scope([&] { CHECK(workspace.allocate(PK_DEVICE, 16) == block); });
}

TEST(a_workspace_can_lie_in_a_block_of_another) {
  const OwnWorkspace outer;
  outer.scope([&] {
    uint8_t* memory = outer.allocate(PK_DEVICE, kKiB);
    const OwnWorkspace inner(lending(PK_DEVICE, memory, kKiB));
    inner.scope([&] {
      Marked(allocate_in(nullptr, 256), 256, nullptr).check(nullptr);
      CHECK_EQ(info_of(memory).bytes, 256);
    });
    CHECK_EQ(info_of(memory).bytes, kKiB);
  });
  CHECK_EQ(outer.stats(PK_DEVICE).offset, 0);
}

TEST(bad_calls_change_nothing) {
  const OwnWorkspace workspace;
  void* block = nullptr;
  pk_workspace* made = nullptr;
  CHECK_INVALID(pk_workspace_leave(workspace));
  CHECK_INVALID(pk_workspace_attach(workspace));
  CHECK_INVALID(pk_workspace_alloc(workspace, PK_DEVICE, 1, nullptr, &block));
  CHECK_INVALID(pk_workspace_enter(nullptr));
  CHECK_INVALID(pk_workspace_leave(nullptr));
  CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_workspace_create(nullptr, 99, &made));
  workspace.scope([&] {
    CHECK_INVALID(pk_workspace_destroy(workspace));
    CHECK_INVALID(pk_workspace_alloc(workspace, PK_PAGEABLE, 1, nullptr, &block));
    CHECK_INVALID(pk_workspace_alloc(workspace, PK_DEVICE, 1, PK_STREAM_HOME, &block));
    CHECK(workspace.allocate(PK_DEVICE, 0) == nullptr);
    CHECK_EQ(workspace.stats(PK_DEVICE).offset, 0);
  });
  CHECK_OK(pk_workspace_destroy(nullptr));
}

TEST(a_forked_child_can_leave_and_destroy) {
  const OwnWorkspace workspace(kKiB);
  workspace.scope([&] {
    Marked(workspace.allocate(PK_DEVICE, 512), 512, nullptr).check(nullptr);
    workspace.allocate(PK_DEVICE, kMiB);
    in_forked_child([&] {
      CHECK_OK(pk_workspace_leave(workspace));
      CHECK_OK(pk_workspace_destroy(workspace));
    });
  });
}
