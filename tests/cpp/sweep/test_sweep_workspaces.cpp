// The fault sweep over workspaces.
#include "support/pool_support.h"
#include "support/workspace_support.h"
#include "sweep/sweep.h"

namespace pk::test {
namespace {

constexpr size_t kArena = 4 * kKiB;

void* try_allocating(pk_workspace* workspace, pk_space space, size_t bytes, pk_stream stream) {
  void* block = nullptr;
  TRY(pk_workspace_alloc, workspace, space, bytes, stream, &block);
  return block;
}

// The first cycle leaves work on two slices and a spill, which must not reach the second's blocks.
void run_two_cycles(pk_workspace* workspace, pk_space space, pk_stream first, pk_stream second) {
  TRY(pk_workspace_enter, workspace);
  void* freed = try_allocating(workspace, space, kSmall, first);
  queue_fill(freed, kSmall, first);
  TRY(pk_free, freed, first);
  void* recorded = try_allocating(workspace, space, kSmall, first);
  TRY(pk_record_stream, recorded, nullptr);
  queue_fill(recorded, kSmall, nullptr);
  queue_fill(try_allocating(workspace, space, kArena, first), kArena, first);
  TRY(pk_workspace_leave, workspace);

  TRY(pk_workspace_enter, workspace);
  std::vector<std::pair<void*, Bytes>> blocks;
  for (int i = 0; i < 2; ++i) {
    void* block = try_allocating(workspace, space, kArena, second);
    blocks.emplace_back(block, queue_fill(block, kArena, second));
  }
  CHECK_EQ(pk_sim_stream_synchronize(second), 0);
  pk_sim_drain();
  for (const auto& [block, expected] : blocks) {
    CHECK_BYTES(read_bytes(block, kArena), expected);
    queue_fill(block, kArena, second);
  }
  TRY(pk_workspace_leave, workspace);
}

void sweep_cycles(const pk_workspace_options& options, pk_space space, pk_stream first,
                  pk_stream second) {
  sweep([&] {
    pk_workspace* workspace = nullptr;
    TRY(pk_workspace_create, &options, -1, &workspace);
    run_two_cycles(workspace, space, first, second);
    TRY(pk_workspace_destroy, workspace);
  });
}

SWEEP(cycles_spill_grow_and_change_streams) {
  const OwnStream own;
  const ForeignStream foreign;
  sweep_cycles(workspace_options(kArena, 0), PK_DEVICE, own, foreign);
  sweep_cycles(workspace_options(0, kArena), PK_PINNED, foreign, own);
}

SWEEP(cycles_on_the_callers_memory) {
  const OwnStream own;
  const ForeignStream foreign;
  const Buffer ours(Memory::device, kArena);
  sweep_cycles(lending(PK_DEVICE, ours.data(), kArena), PK_DEVICE, foreign, own);
  void* theirs = pk_sim_alloc_device(0, kArena);
  sweep_cycles(lending(PK_DEVICE, theirs, kArena), PK_DEVICE, own, foreign);
  CHECK_EQ(pk_sim_free(theirs), 0);
}

SWEEP(a_scope_on_the_callers_memory_outwaits_its_background_copy) {
  const Buffer memory(Memory::device, kArena);
  const OwnWorkspace workspace(lending(PK_DEVICE, memory.data(), kArena));
  constexpr int64_t kCount = kSmall;
  sweep([&] {
    const Bytes data = random_bytes(kCount);
    CHECK_OK(pk_workspace_enter(workspace));
    const pk_view dst = byte_view(workspace.allocate(PK_DEVICE, kCount), kCount);
    const pk_view src = byte_view(data.data(), kCount);
    CHECK_OK(pk_copy_async(&dst, &src, nullptr, nullptr));
    TRY(pk_workspace_leave, workspace);
  });
}

SWEEP(a_scope_that_ends_during_a_capture_leaves_its_spill_to_the_graph) {
  const OwnWorkspace workspace(workspace_options(kArena, 0));
  const OwnStream own;
  const ForeignStream foreign;
  for (pk_stream stream : std::array<pk_stream, 2>{own, foreign}) {
    sweep([&] {
      CHECK_OK(pk_workspace_enter(workspace));
      queue_fill(workspace.allocate(PK_DEVICE, kSmall, stream), kSmall, stream);
      capture(stream, [&] {
        queue_fill(try_allocating(workspace, PK_DEVICE, kSmall, stream), kSmall, stream);
        TRY(pk_workspace_leave, workspace);
      });
      trim_pools();
      replay(stream);
      CHECK_EQ(pk_sim_destroy_graph(stream), 0);
    });
  }
}

SWEEP(a_workspace_is_keyed_expanded_cloned_and_attached) {
  uint64_t key = 0;
  sweep([&] {
    pk_workspace_options options = workspace_options(0, 0);
    options.keyed = 1;
    options.key = ++key;
    TRY(pk_footprint_set, key, PK_DEVICE, kArena);
    TRY(pk_footprint_set_if_greater, key, PK_PINNED, kArena);
    uint64_t footprint = 0;
    TRY(pk_footprint_get, key, PK_PINNED, &footprint);
    CHECK_EQ(footprint, kArena);

    const OwnWorkspace model(options);
    TRY(pk_workspace_expand, model, 2 * kArena, 0);
    pk_workspace* clone = nullptr;
    TRY(pk_workspace_clone, model, &clone);
    TRY(pk_workspace_enter, clone);
    TRY(pk_workspace_attach, nullptr);
    TRY(pk_workspace_attach, clone);
    attempt([&] { return CALL(pk_workspace_current) == clone ? PK_SUCCESS : PK_ERROR_UNKNOWN; });
    void* block = nullptr;
    TRY(pk_alloc, nullptr, kKiB, nullptr, &block);
    TRY(pk_workspace_try_alloc, clone, PK_DEVICE, kKiB, nullptr, &block);
    pk_workspace_stats stats{};
    stats.struct_size = sizeof stats;
    TRY(pk_workspace_get_stats, clone, &stats);
    CHECK(stats.device_capacity == 2 * kArena && stats.device_offset == 2 * kKiB);
    for (int i = 0; i < 2; ++i) TRY(pk_workspace_detach);

    // A slice that is still held keeps the arena past the workspace's end.
    pk_block* hold = nullptr;
    TRY(pk_hold, block, &hold);
    queue_fill(block, kKiB, nullptr);
    TRY(pk_workspace_leave, clone);
    TRY(pk_workspace_destroy, clone);
    attempt([&] { return CALL(pk_release, hold), PK_SUCCESS; });
    for (const pk_space space : kArenaSpaces) CHECK_OK(pk_footprint_set(key, space, 0));
  });
}

}  // namespace
}  // namespace pk::test
