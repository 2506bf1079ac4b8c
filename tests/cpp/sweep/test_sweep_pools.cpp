// The fault sweep over pools and their blocks.
#include "support/pool_support.h"
#include "sweep/sweep.h"

namespace pk::test {
namespace {

constexpr size_t kLimit = 8 * kSmallPage;

void* try_allocating(pk_pool* pool, size_t bytes, pk_stream stream) {
  void* block = &block;
  const uint64_t live = stats_of(pool).live_blocks;
  attempt([&] { return CALL(pk_alloc, pool, bytes, stream, &block); },
          [&] { CHECK(block == nullptr && stats_of(pool).live_blocks == live); });
  return block;
}

// The new block keeps its contents when all earlier work has run.
void use_a_block(pk_pool* pool, size_t bytes, pk_stream stream) {
  pk_stream user = stream == PK_STREAM_ANY ? nullptr : stream;
  const Marked block(static_cast<uint8_t*>(try_allocating(pool, bytes, stream)), bytes, user);
  CHECK_EQ(pk_sim_stream_synchronize(user), 0);
  pk_sim_drain();
  block.check(user);
  if (info_of(block.data).space != PK_PAGEABLE) queue_fill(block.data, kSmall, user);
  TRY(pk_free, block.data, stream);
}

// Runs `act` on a pool with live blocks between holes whose frees are pending.
void sweep_among_holes(const Options& options,
                       const std::function<void(const OwnPool&, pk_stream)>& act) {
  const OwnStream stream;
  const OwnPool pool(options);
  sweep([&] {
    const std::vector<Marked> kept = make_holes(pool, kLimit / 2, kSmallPage, stream);
    act(pool, stream);
    CHECK_EQ(pool.stats().live_blocks, kept.size());
    for (const Marked& block : kept) {
      block.check(stream);
      CHECK_OK(pk_free(block.data, stream));
    }
  });
}

SWEEP(a_new_pool_of_each_kind_grows_serves_again_and_goes) {
  for (const Options& options : {Options{},
                                 {.space = PK_PINNED},
                                 {.space = PK_PAGEABLE},
                                 {.kind = PK_POOL_DIRECT},
                                 {.space = PK_PAGEABLE, .kind = PK_POOL_DIRECT},
                                 {.collect_blocks = 1}}) {
    const Note note("space ", options.space, ", kind ", options.kind);
    sweep([&] {
      pk_pool* pool = nullptr;
      CHECK_OK(create_pool(options, &pool));
      void* first = try_allocating(pool, kSmall, nullptr);
      void* second = try_allocating(pool, kSmall, nullptr);
      CHECK(!overlap(first, kSmall, second, kSmall));
      TRY(pk_free, first, nullptr);
      TRY(pk_pool_destroy, pool);
      TRY(pk_free, second, PK_STREAM_HOME);
    });
  }
}

SWEEP(peaks_are_reset) {
  sweep([] {
    const OwnPool pool;
    CHECK_OK(pk_free(pool.allocate(kSmall), nullptr));
    TRY(pk_pool_reset_peaks, pool);
    CHECK_EQ(pool.stats().peak_used, 0);
  });
}

SWEEP(a_pool_on_two_devices_is_made_and_becomes_the_default) {
  constexpr std::array<int32_t, 2> kDevices = {0, 1};
  pk_pool_options options = options_of(pool_of(PK_DEVICE));
  options.devices = kDevices.data();
  options.device_count = kDevices.size();
  options.initial = 2 * kPage;
  sweep([&] {
    pk_pool* pool = nullptr;
    attempt([&] { return CALL(pk_pool_create, &options, &pool); }, [&] { CHECK(pool == nullptr); });
    CHECK_EQ(stats_of(pool).reserved, 4 * kPage);
    TRY(pk_pool_destroy, pool);
  });

  const OwnPool pool({.devices = {0, 1}});
  const std::array earlier = {pool_of(PK_DEVICE, 0), pool_of(PK_DEVICE, 1)};
  sweep([&] {
    attempt([&] { return CALL(pk_set_default_pool, pool); },
            [&] { CHECK(earlier == std::array{pool_of(PK_DEVICE, 0), pool_of(PK_DEVICE, 1)}); });
    pk_pool* now = nullptr;
    TRY(pk_default_pool, PK_DEVICE, 1, &now);
    CHECK(now != earlier[1]);
    for (pk_pool* each : earlier) CHECK_OK(pk_set_default_pool(each));
  });
}

SWEEP(a_device_without_pages_gives_segments) {
  pk_sim_set_pages(0);
  const OwnPool pool;
  sweep([&] { use_a_block(pool, kSmall, nullptr); });
  pk_sim_set_pages(1);
}

SWEEP(pages_move_and_the_pool_grows) {
  for_each_space(kPagedSpaces, [](pk_space space) {
    sweep_among_holes({.space = space, .limit = kLimit}, [](const OwnPool& pool, pk_stream stream) {
      use_a_block(pool, 3 * kSmallPage, stream);
    });
  });
}

SWEEP(a_full_pool_waits_for_another_streams_pages) {
  const ForeignStream foreign;
  for (pk_stream taker : std::array<pk_stream, 2>{foreign, PK_STREAM_ANY}) {
    sweep_among_holes({.limit = kLimit / 2}, [&](const OwnPool& pool, pk_stream) {
      use_a_block(pool, 2 * kSmallPage, taker);
    });
  }
}

SWEEP(a_full_pinned_pool_gives_back_segments_for_a_larger_one) {
  sweep_among_holes(
      {.space = PK_PINNED, .limit = kLimit / 2},
      [](const OwnPool& pool, pk_stream stream) { use_a_block(pool, kLarge, stream); });
}

SWEEP(a_full_device_makes_other_pools_give_way) {
  const OwnPool other_pool;
  const OwnPool pool;
  const uint64_t capacity = pk_sim_set_capacity(0, pk_sim_count(PK_SIM_DEVICE_BYTES) + kSmallPage);
  sweep([&] {
    CHECK_OK(pk_free(Marked(other_pool, kSmall, nullptr).data, nullptr));
    void* block = nullptr;
    TRY(pk_alloc, pool, kSmall, nullptr, &block);
    CHECK_EQ(other_pool.stats().reserved, 0);
    CHECK_OK(pk_free(block, nullptr));
  });
  pk_sim_set_capacity(0, capacity);
}

SWEEP(trimming_a_lower_limit_and_a_new_peer_unmap_nothing_early) {
  sweep_among_holes({.limit = kLimit}, [](const OwnPool& pool, pk_stream) {
    TRY(pk_pool_allow_peer, pool, 1);
    TRY(pk_pool_trim, pool);
    CHECK_EQ(pool.stats().reserved, pool.stats().used);
  });
  sweep_among_holes({.limit = kLimit}, [](const OwnPool& pool, pk_stream) {
    pk_pool_options options = options_of(pool);
    TRY(pk_pool_get_options, pool, &options);
    options.limit = kLimit / 4;
    TRY(pk_pool_set_options, pool, &options);
    CHECK_EQ(pool.stats().reserved, kLimit / 4);
    set_limit(pool, kLimit);
  });
}

// The pool has room for one block, so the next owner gets the same memory.
SWEEP(a_block_used_on_several_streams_is_not_reissued_early) {
  const OwnPool pool({.limit = kSmallPage});
  const OwnStream own;
  const OwnStream next;
  const ForeignStream foreign;
  const auto sweep_frees = [&](pk_stream home, pk_stream also, pk_stream freed_on) {
    const Note note("streams ", home, ", ", also, " and ", freed_on);
    sweep([&] {
      uint8_t* block = pool.allocate(kSmallPage, home);
      queue_fill(block, kSmall, home);
      queue_fill(block, kSmall, also == PK_STREAM_UNKNOWN ? own : also);
      TRY(pk_record_stream, block, also);
      TRY(pk_free, block, freed_on);
      use_a_block(pool, kSmallPage, next);
    });
  };
  sweep_frees(own, foreign, own);
  sweep_frees(foreign, foreign, foreign);
  sweep_frees(foreign, own, PK_STREAM_HOME);
  for (const int old_driver : {1, 0}) {
    pk_sim_set_old_driver(old_driver);
    sweep_frees(nullptr, PK_STREAM_UNKNOWN, PK_STREAM_ANY);
  }
}

SWEEP(blocks_are_held_locked_tagged_listed_and_followed) {
  const OwnPool pool;
  const OwnStream home;
  const ForeignStream other;
  const std::string tag = "a tag that is too long to fit in a string's own bytes";
  sweep([&] {
    CHECK_OK(allocation_status(pool, kSmall, home));
    void* block = nullptr;
    TRY(pk_try_alloc, pool, kSmall, home, &block);
    Bytes expected = queue_fill(block, kSmall, home);
    TRY(pk_follow, block, kSmall, other);
    CHECK_EQ(pk_sim_stream_synchronize(other), 0);
    CHECK_BYTES(peek(block, kSmall), expected);
    expected = queue_fill(block, kSmall, home);
    TRY(pk_follow, block, kSmall, PK_STREAM_ANY);
    CHECK_BYTES(peek(block, kSmall), expected);

    pk_block* hold = nullptr;
    TRY(pk_export, block, PK_STREAM_UNKNOWN, &hold);
    expected = queue_fill(block, kSmall, other);
    pk_release(hold);
    TRY(pk_follow, block, kSmall, PK_STREAM_ANY);
    CHECK_BYTES(peek(block, kSmall), expected);

    TRY(pk_hold, block, &hold);
    TRY(pk_lock, block);
    TRY(pk_set_tag, block, tag.c_str());
    pk_pointer_info info = info_of(nullptr);
    TRY(pk_get_pointer_info, block, &info);
    CHECK(info.base == block);
    queue_fill(block, kSmall, home);
    TRY(pk_free, block, home);
    TRY(pk_unlock, block);

    size_t letters = 0;
    const auto count = [](const pk_block_info* listed, void* total) {
      *static_cast<size_t*>(total) += std::string_view(listed->tag).size();
    };
    TRY(pk_list_blocks, nullptr, count, &letters);
    CHECK_EQ(letters, tag.size());
    attempt([&] { return CALL(pk_release, hold), PK_SUCCESS; });
    pk_pool_stats stats = pool.stats();
    TRY(pk_pool_get_stats, pool, &stats);
    CHECK_EQ(stats.live_blocks, 0);
  });
}

SWEEP(blocks_of_a_capture_are_held_while_the_graph_lives) {
  const OwnPool pool;
  const OwnStream own;
  const ForeignStream foreign;
  for (pk_stream stream : std::array<pk_stream, 2>{own, foreign}) {
    sweep([&] {
      void* earlier = pool.allocate(kSmall, stream);
      capture(stream, [&] {
        void* block = try_allocating(pool, kSmall, stream);
        TRY(pk_memcpy_async, block, earlier, kSmall, stream);
        TRY(pk_free, block, stream);
        TRY(pk_free, earlier, stream);
      });
      CHECK_OK(pk_pool_trim(pool));
      CHECK_EQ(pool.stats().live_blocks, 2);
      replay(stream);
      CHECK_EQ(pk_sim_destroy_graph(stream), 0);
    });
  }
}

}  // namespace
}  // namespace pk::test
