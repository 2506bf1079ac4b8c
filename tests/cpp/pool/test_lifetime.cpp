// Blocks that are freed, and streams that are destroyed, while work on them is pending.
#include "support/support.h"

namespace pk::test {
namespace {

constexpr std::array kGpuSpaces = {PK_DEVICE, PK_PINNED};

// Takes new blocks, which is when freed ones are reused or given back, and then lets the pending
// work run. Work on memory that was let go too early spoils them, or is a violation.
void check_no_new_block_is_harmed(pk_space space) {
  constexpr int kRounds = 5;  // enough that the pool's polling gets an answer
  const ForeignStream stream;
  std::vector<std::pair<uint8_t*, Bytes>> blocks;
  for (int i = 0; i < kRounds; ++i) {
    uint8_t* block = allocate(space, kSmall);
    blocks.emplace_back(block, queue_fill(block, kSmall, stream));
    CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
  }
  pk_sim_drain();
  for (const auto& [block, written] : blocks) {
    CHECK_BYTES(read_bytes(block, kSmall), written);
    CHECK_EQ(pk_free(block, nullptr), PK_SUCCESS);
  }
  CHECK_OK(pk_pool_trim(pool_of(space)));
  const char* violation = pk_sim_take_violation();
  CHECK_EQ(std::string(violation != nullptr ? violation : ""), "");
}

void free_without_waiting(void* block, pk_stream stream) {
  const uint64_t waits = pk_sim_count(PK_SIM_WAITS);
  CHECK_OK(pk_free(block, stream));
  CHECK_EQ(pk_sim_count(PK_SIM_WAITS), waits);
}

// For each space and kind of stream: `free_it` gets a block with a stalled kernel in that stream.
void check_free(bool allocate_on_stream, const std::function<void(uint8_t*, pk_stream)>& free_it) {
  need_sim();
  for (const pk_space space : kGpuSpaces) {
    const Note note("space ", space);
    for_each_stream([&](pk_stream stream) {
      uint8_t* block = allocate(space, kSmall, allocate_on_stream ? stream : PK_STREAM_ANY);
      const Stall stall(stream);
      queue_fill(block, kSmall, stream);
      free_it(block, stream);
      check_no_new_block_is_harmed(space);
    });
  }
}

TEST(a_free_follows_the_work_in_its_stream) { check_free(false, free_without_waiting); }

TEST(a_free_follows_recorded_streams) {
  check_free(false, [](uint8_t* block, pk_stream stream) {
    CHECK_OK(pk_record_stream(block + 1, stream));
    free_without_waiting(block, OwnStream());
  });
}

TEST(a_free_on_the_home_stream_follows_the_stream_of_the_allocation) {
  check_free(true, [](uint8_t* block, pk_stream) { free_without_waiting(block, PK_STREAM_HOME); });
}

TEST(a_free_on_an_unknown_stream_follows_all_streams) {
  check_free(false,
             [](uint8_t* block, pk_stream) { free_without_waiting(block, PK_STREAM_UNKNOWN); });
}

TEST(a_block_recorded_on_an_unknown_stream_follows_all_streams) {
  check_free(false, [](uint8_t* block, pk_stream) {
    CHECK_OK(pk_record_stream(block, PK_STREAM_UNKNOWN));
    free_without_waiting(block, OwnStream());
  });
}

TEST(a_free_on_another_thread_follows_the_recorded_streams_of_this_one) {
  check_free(false, [](uint8_t* block, pk_stream stream) {
    CHECK_OK(pk_record_stream(block, stream));
    run_threads(1, [&](int) { free_without_waiting(block, OwnStream()); });
  });
}

TEST(an_unknown_stream_is_followed_on_an_old_driver_and_on_other_devices) {
  need_sim();
  const ForeignStream stream(Blocking::no, 1);
  for (const int old : {0, 1}) {
    pk_sim_set_old_driver(old);
    uint8_t* block = allocate(PK_PINNED, kSmall);
    queue_fill(block, kSmall, stream);
    free_without_waiting(block, PK_STREAM_UNKNOWN);
    check_no_new_block_is_harmed(PK_PINNED);
  }
}

TEST(a_free_on_any_stream_follows_the_legacy_and_blocking_streams) {
  need_sim();
  const ForeignStream blocking(Blocking::yes);
  for (const pk_space space : kGpuSpaces) {
    for (pk_stream stream : std::array<pk_stream, 3>{nullptr, kPerThread, blocking}) {
      uint8_t* block = allocate(space, kSmall);
      const Stall stall(stream);
      queue_fill(block, kSmall, stream);
      free_without_waiting(block, PK_STREAM_ANY);
      check_no_new_block_is_harmed(space);
    }
  }
}

TEST(both_ends_of_a_queued_copy_can_be_freed_on_another_stream) {
  need_sim();
  for (const pk_space space : kGpuSpaces) {
    for_each_stream([&](pk_stream stream) {
      uint8_t* first = allocate(space, kSmall);
      uint8_t* second = allocate(PK_DEVICE, kSmall);
      const Stall stall(stream);
      CHECK_OK(pk_memcpy_async(second, first, kSmall, stream));
      CHECK_OK(pk_memcpy_async(first, second, kSmall, stream));
      free_without_waiting(first, OwnStream());
      free_without_waiting(second, OwnStream());
      check_no_new_block_is_harmed(space);
    });
  }
}

TEST(a_freed_pinned_source_keeps_its_data_until_the_copy_has_run) {
  const OwnStream stream;
  const Buffer dst(Memory::device, kLarge);
  uint8_t* src = allocate(PK_PINNED, kLarge);
  randomize({src, kLarge});
  const Bytes sent(src, src + kLarge);
  CHECK_OK(pk_memcpy_async(dst.data(), src, kLarge, stream));
  CHECK_OK(pk_free(src, nullptr));
  const Buffer next_owner(Memory::pinned, kLarge);
  CHECK_BYTES(dst.read(stream), sent);
}

// In each of these the dead stream's handle goes to an idle stream, or stays dead.
void check_outliving_a_stream(const std::function<void(pk_space)>& use_and_free) {
  need_sim();
  for (const pk_space space : kGpuSpaces) {
    use_and_free(space);
    check_no_new_block_is_harmed(space);
    use_and_free(space);
    CHECK_OK(pk_pool_trim(pool_of(space)));
    pk_sim_drain();
  }
}

TEST(a_foreign_stream_may_die_right_after_a_free_on_it) {
  check_outliving_a_stream([](pk_space space) {
    const ForeignStream stream;
    uint8_t* block = allocate(space, kSmall, stream);
    queue_fill(block, kSmall, stream);
    free_without_waiting(block, stream);
  });
}

TEST(a_foreign_stream_may_die_right_after_our_copy_on_it) {
  check_outliving_a_stream([](pk_space space) {
    const Buffer src(Memory::device, kSmall);
    uint8_t* block = allocate(space, kSmall);
    CHECK_OK(pk_memcpy_async(block, src.data(), kSmall, ForeignStream()));
    free_without_waiting(block, nullptr);
  });
}

template <class Stream>
void use_on_a_short_lived_home(pk_space space, bool registered) {
  uint8_t* block = nullptr;
  {
    const Stream stream;
    if (registered) CHECK_OK(pk_stream_register(stream));
    block = allocate(space, kSmall, stream);
    queue_fill(block, kSmall, stream);
    if (registered) CHECK_OK(pk_stream_unregister(stream));
  }
  free_without_waiting(block, PK_STREAM_HOME);
}

TEST(a_home_stream_may_die_before_the_free) {
  for (const bool registered : {false, true}) {
    for (const auto use :
         {use_on_a_short_lived_home<OwnStream>, use_on_a_short_lived_home<ForeignStream>}) {
      check_outliving_a_stream([&](pk_space space) { use(space, registered); });
    }
  }
}

TEST(a_recorded_stream_of_ours_may_die_before_the_free) {
  check_outliving_a_stream([](pk_space space) {
    uint8_t* block = allocate(space, kSmall);
    {
      const OwnStream stream;
      CHECK_OK(pk_record_stream(block, stream));
      queue_fill(block, kSmall, stream);
    }
    free_without_waiting(block, nullptr);
  });
}

TEST(destroying_a_stream_returns_at_once_and_its_work_still_runs) {
  need_sim();
  const Buffer buffer(Memory::device, kSmall);
  const uint64_t streams = pk_sim_count(PK_SIM_STREAMS);
  pk_stream stream = nullptr;
  CHECK_OK(pk_stream_create(-1, &stream));
  const Bytes written = queue_fill(buffer.data(), kSmall, stream);
  {
    const Stall stall(stream);
    CHECK_OK(pk_stream_destroy(stream));
  }
  CHECK_EQ(pk_sim_count(PK_SIM_STREAMS), streams);
  CHECK_OK(pk_synchronize(-1));
  CHECK_BYTES(peek(buffer.data(), kSmall), written);
}

TEST(only_a_live_stream_of_ours_can_be_destroyed) {
  pk_stream stream = nullptr;
  CHECK_OK(pk_stream_create(-1, &stream));
  CHECK_OK(pk_stream_destroy(stream));
  for (pk_stream bad : {stream, pk_stream{}, kPerThread, PK_STREAM_ANY})
    CHECK_INVALID(pk_stream_destroy(bad));
}

TEST(registrations_are_counted_and_give_no_right_to_destroy) {
  need_sim();
  const ForeignStream stream;
  for (int i = 0; i < 2; ++i) CHECK_OK(pk_stream_register(stream));
  CHECK_INVALID(pk_stream_destroy(stream));
  for (int i = 0; i < 2; ++i) CHECK_OK(pk_stream_unregister(stream));
  CHECK_INVALID(pk_stream_unregister(stream));
  CHECK_OK(pk_stream_synchronize(stream));
}

TEST(a_block_that_meets_many_streams_does_not_hoard_events) {
  need_sim();
  constexpr uint64_t kStreams = 500;
  const Buffer dst(Memory::device, kSmall);
  const Buffer src(Memory::device, kSmall);
  const uint64_t events = pk_sim_count(PK_SIM_EVENTS);
  for (uint64_t i = 0; i < kStreams; ++i) {
    const ForeignStream stream;
    CHECK_OK(pk_memcpy(dst.data(), src.data(), kSmall, stream));
    CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
  }
  CHECK(pk_sim_count(PK_SIM_EVENTS) < events + kStreams / 10);
}

}  // namespace
}  // namespace pk::test
