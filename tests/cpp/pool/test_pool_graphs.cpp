// The blocks that a graph uses are held for as long as it lives, and no longer.
#include "support/pool_support.h"

namespace pk::test {
namespace {

constexpr size_t kLimit = 16 * kMiB;

void for_each_capture(const Options& options,
                      const std::function<void(const OwnPool&, pk_stream)>& body) {
  need_sim();
  for_each_stream([&](pk_stream stream) {
    if (stream == nullptr) return;
    const OwnPool pool(options);
    body(pool, stream);
    CHECK_EQ(pk_sim_destroy_graph(stream), 0);
  });
}

void check_held_until_the_graph_goes(const OwnPool& pool, pk_stream stream, size_t blocks) {
  CHECK_OK(pk_pool_trim(pool));
  CHECK_EQ(pool.stats().live_blocks, blocks);
  replay(stream);
  CHECK_EQ(pk_sim_destroy_graph(stream), 0);
  CHECK_EQ(pool.stats().live_blocks, 0);
  CHECK_OK(pk_pool_trim(pool));
  CHECK_EQ(pool.stats().reserved, 0);
}

TEST(a_replay_leaves_alone_what_is_allocated_after_its_temporaries_were_freed) {
  for (const Options& options :
       {Options{}, Options{.space = PK_PINNED}, Options{.kind = PK_POOL_DIRECT}}) {
    for_each_capture(options, [](const OwnPool& pool, pk_stream stream) {
      capture(stream, [&] { CHECK_OK(pk_free(Marked(pool, kSmall, stream).data, stream)); });
      const Marked sentinel(pool, kSmall, stream);
      replay(stream);
      sentinel.check(stream);
      CHECK_OK(pk_free(sentinel.data, stream));
      check_held_until_the_graph_goes(pool, stream, 1);
    });
  }
}

TEST(a_block_is_held_whether_it_is_allocated_freed_or_copied_in_the_capture) {
  for_each_capture({}, [](const OwnPool& pool, pk_stream stream) {
    const std::array earlier = {pool.allocate(kSmall, stream), pool.allocate(kSmall, stream),
                                pool.allocate(kSmall, stream)};
    uint8_t* allocated = nullptr;
    capture(stream, [&] {
      allocated = Marked(pool, kLarge, stream).data;
      CHECK_OK(pk_memcpy(earlier[0], earlier[1], kSmall, stream));
      queue_fill(earlier[2], kSmall, stream);
      CHECK_OK(pk_free(earlier[2], stream));
    });
    for (uint8_t* block : {allocated, earlier[0], earlier[1]}) CHECK_OK(pk_free(block, stream));
    for (const Listed& block : blocks_of(pool)) CHECK(block.freed != 0);
    check_held_until_the_graph_goes(pool, stream, 4);
  });
}

TEST(a_block_outlives_its_graph_while_a_replay_is_queued) {
  for_each_capture({}, [](const OwnPool& pool, pk_stream stream) {
    capture(stream, [&] { CHECK_OK(pk_free(Marked(pool, kSmall, stream).data, stream)); });
    CHECK_EQ(pk_sim_replay(stream), 0);
    CHECK_EQ(pk_sim_destroy_graph(stream), 0);
    CHECK_EQ(pool.stats().live_blocks, 1);
    CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
    CHECK_EQ(pool.stats().live_blocks, 0);
  });
}

TEST(a_block_that_is_not_freed_outlives_its_graph) {
  for_each_capture({}, [](const OwnPool& pool, pk_stream stream) {
    std::vector<Marked> made;
    capture(stream, [&] { made.emplace_back(pool, kSmall, stream); });
    replay(stream);
    CHECK_EQ(pk_sim_destroy_graph(stream), 0);
    CHECK_OK(pk_pool_trim(pool));
    made[0].check(stream);
  });
}

TEST(a_block_in_two_graphs_waits_for_both) {
  for_each_capture({}, [](const OwnPool& pool, pk_stream stream) {
    uint8_t* block = pool.allocate(kSmall);
    {
      const OwnStream other;
      for (pk_stream capturing : std::array<pk_stream, 2>{stream, other})
        capture(capturing, [&] { CHECK_OK(pk_memcpy(block, block + 1, 1, capturing)); });
      CHECK_OK(pk_free(block, nullptr));
      CHECK_EQ(pk_sim_destroy_graph(other), 0);
    }
    check_held_until_the_graph_goes(pool, stream, 1);
  });
}

TEST(a_block_freed_before_the_capture_is_not_taken_from_under_its_work) {
  for_each_capture({}, [](const OwnPool& pool, pk_stream stream) {
    const Stall stall(stream);
    const Marked pending(pool, kSmall, stream);
    CHECK_OK(pk_free(pending.data, stream));
    // The graph may be launched on any stream.
    capture(stream,
            [&] { CHECK(!overlap(pool.allocate(kSmall, stream), kSmall, pending.data, kSmall)); });
  });
}

TEST(other_streams_allocate_while_one_with_pending_frees_captures) {
  for_each_capture({.limit = 2 * kLimit}, [](const OwnPool& pool, pk_stream stream) {
    const OwnStream other;
    std::vector<Marked> blocks = make_holes(pool, kLimit / 2, kSmallPage, stream);
    CHECK_OK(allocation_status(pool, kSmall, nullptr));
    capture(stream, [&] {
      for (const size_t bytes : {kSmall, kSmallPage, kLimit / 2})
        blocks.emplace_back(pool, bytes, other);
      CHECK_OK(pk_stream_synchronize(other));
    });
    pk_sim_drain();
    for (const Marked& block : blocks) block.check(other);
  });
}

TEST(the_blocks_of_an_earlier_graph_do_not_make_other_streams_spoil_a_capture) {
  for_each_capture({}, [](const OwnPool& pool, pk_stream stream) {
    const OwnStream other;
    capture(stream, [&] { CHECK_OK(allocation_status(pool, kSmall, stream)); });
    CHECK_EQ(pk_sim_destroy_graph(stream), 0);
    capture(stream, [&] { CHECK_OK(allocation_status(pool, kLarge, other)); });
  });
}

TEST(running_out_of_memory_leaves_the_capture_intact) {
  for_each_capture({.limit = kLimit}, [](const OwnPool& pool, pk_stream stream) {
    CHECK_OK(pk_free(pool.allocate(kLimit / 2), PK_STREAM_UNKNOWN));
    CHECK_OK(allocation_status(pool, kLimit / 4, stream));
    capture(stream, [&] { CHECK_OUT_OF_MEMORY(pool, kLimit + 1, stream); });
    CHECK_OK(allocation_status(pool, kLimit, stream));
  });
}

TEST(memory_of_a_warm_up_serves_the_capture_after_our_synchronize) {
  need_sim();
  for (const bool whole_device : {false, true}) {
    const OwnPool pool({.limit = 64 * kMiB});
    const OwnStream stream;
    CHECK_OK(allocation_status(pool, 48 * kMiB, stream));
    CHECK_OK(whole_device ? pk_synchronize(-1) : pk_stream_synchronize(stream));
    capture(stream, [&] { CHECK_OK(allocation_status(pool, 48 * kMiB, stream)); });
    CHECK_EQ(pk_sim_destroy_graph(stream), 0);
  }
}

TEST(a_failure_to_tie_a_block_to_the_graph_loses_nothing) {
  for_each_capture({}, [](const OwnPool& pool, pk_stream stream) {
    size_t blocks = 0;
    capture(stream, [&] {
      void* block = nullptr;
      fail_each_call(
          false, [&] { return pk_alloc(pool, kSmall, stream, &block); },
          [&](pk_status status) {
            blocks += status == PK_SUCCESS;
            CHECK_OK(pk_free(block, stream));
          });
    });
    check_held_until_the_graph_goes(pool, stream, blocks);
  });
}

}  // namespace
}  // namespace pk::test
