// Allocation, holds, and what the library says about pointers.
#include "support/support.h"

namespace pk::test {
namespace {

TEST(blocks_are_aligned_and_do_not_share_bytes) {
  for (const pk_space space : kEverySpace) {
    std::vector<std::pair<uint8_t*, Bytes>> blocks;
    for (const size_t bytes :
         {size_t{1}, size_t{1}, size_t{63}, size_t{257}, size_t{4097}, kLarge}) {
      const Bytes data = random_bytes(bytes);
      uint8_t* block = allocate(space, bytes);
      CHECK_EQ(address(block) % (space == PK_DEVICE ? 256 : 64), 0);
      CHECK_OK(pk_memcpy(block, data.data(), bytes, nullptr));
      blocks.emplace_back(block, data);
    }
    for (const auto& [block, data] : blocks) {
      CHECK_BYTES(read_bytes(block, data.size()), data);
      CHECK_EQ(pk_free(block, nullptr), PK_SUCCESS);
    }
  }
}

TEST(zero_bytes_give_null_and_null_can_be_freed) {
  for (const auto alloc : {pk_alloc, pk_try_alloc}) {
    void* block = &block;
    CHECK_OK(alloc(nullptr, 0, nullptr, &block));
    CHECK(block == nullptr);
  }
  CHECK_OK(pk_free(nullptr, nullptr));
}

TEST(an_impossible_size_is_out_of_memory_and_gives_null) {
  for (const pk_space space : kEverySpace) {
    for (const size_t bytes : {size_t{1} << 47, SIZE_MAX / 2, SIZE_MAX - 100, SIZE_MAX}) {
      const Note note("space ", space, ", ", bytes, " bytes");
      void* block = &block;
      CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, pk_alloc(pool_of(space), bytes, nullptr, &block));
      CHECK(block == nullptr);
    }
    CHECK_OK(pk_free(allocate(space, kSmall), nullptr));
  }
}

TEST(try_alloc_gives_a_block_or_a_quiet_not_ready) {
  CHECK_OK(pk_free(allocate(PK_DEVICE, kSmall, nullptr), nullptr));
  const std::string message = pk_last_error();
  void* block = &block;
  const pk_status status = pk_try_alloc(nullptr, kSmall, nullptr, &block);
  CHECK_EQ(status, block != nullptr ? PK_SUCCESS : PK_ERROR_NOT_READY);
  CHECK_EQ(pk_last_error(), message);
  CHECK_OK(pk_free(block, nullptr));
}

TEST(null_arguments_are_refused) {
  const Buffer block(Memory::device, kSmall);
  CHECK_INVALID(pk_default_pool(PK_DEVICE, 0, nullptr));
  CHECK_INVALID(pk_pool_trim(nullptr));
  CHECK_INVALID(pk_alloc(nullptr, 1, nullptr, nullptr));
  CHECK_INVALID(pk_try_alloc(nullptr, 1, nullptr, nullptr));
  CHECK_INVALID(pk_hold(block.data(), nullptr));
  CHECK_INVALID(pk_get_pointer_info(block.data(), nullptr));
}

TEST(a_default_pool_is_always_the_same_and_needs_a_real_space_and_device) {
  CHECK(pool_of(PK_DEVICE, -1) == pool_of(PK_DEVICE, 0));
  CHECK(pool_of(PK_PINNED, 1000) == pool_of(PK_PINNED, 0));
  CHECK(pool_of(PK_PINNED) != pool_of(PK_PAGEABLE));
  pk_pool* pool = nullptr;
  CHECK_INVALID(pk_default_pool(static_cast<pk_space>(3), 0, &pool));
  CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_default_pool(PK_DEVICE, 1000, &pool));
  CHECK(pool == nullptr);
}

TEST(interior_foreign_and_second_frees_change_nothing) {
  Bytes data = random_bytes(kSmall);
  CHECK_INVALID(pk_free(data.data(), nullptr));
  for (const pk_space space : kEverySpace) {
    uint8_t* block = allocate(space, kSmall);
    CHECK_OK(pk_memcpy(block, data.data(), kSmall, nullptr));
    CHECK_INVALID(pk_free(block + 1, nullptr));
    CHECK_INVALID(pk_free(block + kSmall - 1, nullptr));
    CHECK_BYTES(read_bytes(block, kSmall), data);
    CHECK_OK(pk_free(block, nullptr));
    CHECK_INVALID(pk_free(block, nullptr));
    CHECK_OK(pk_pool_trim(pool_of(space)));
    CHECK_INVALID(pk_free(block, nullptr));
  }
}

TEST(foreign_memory_cannot_be_held_or_recorded_but_can_be_followed) {
  Bytes heap(kSmall);
  pk_block* hold = nullptr;
  CHECK_INVALID(pk_hold(heap.data(), &hold));
  CHECK_INVALID(pk_record_stream(heap.data(), nullptr));
  CHECK_OK(pk_follow(heap.data(), 1, nullptr));
  CHECK_OK(pk_follow(heap.data(), 1, PK_STREAM_ANY));
}

TEST(a_block_stays_valid_past_its_free_until_the_last_hold_goes) {
  for (const pk_space space : kEverySpace) {
    const Bytes data = random_bytes(kSmall);
    uint8_t* block = allocate(space, kSmall);
    CHECK_OK(pk_memcpy(block, data.data(), kSmall, nullptr));
    std::array<pk_block*, 2> holds{};
    for (pk_block*& hold : holds) CHECK_OK(pk_hold(block + kSmall - 1, &hold));
    CHECK_OK(pk_free(block, nullptr));
    CHECK_INVALID(pk_free(block, nullptr));
    for (pk_block* hold : holds) {
      CHECK_OK(pk_pool_trim(pool_of(space)));
      uint8_t* other = allocate(space, kSmall, nullptr);
      CHECK_OK(fill_bytes(other, 0, kSmall, nullptr));
      CHECK_BYTES(read_bytes(block, kSmall), data);
      CHECK_OK(pk_free(other, nullptr));
      pk_release(hold);
    }
  }
}

TEST(a_release_calls_no_driver_and_lets_trim_return_the_memory) {
  need_sim();
  const uint64_t before = pk_sim_count(PK_SIM_DEVICE_BYTES);
  uint8_t* block = allocate(PK_DEVICE, kLarge);
  pk_block* hold = nullptr;
  CHECK_OK(pk_hold(block, &hold));
  CHECK_OK(pk_free(block, nullptr));
  const auto activity = [] { return pk_sim_count(PK_SIM_CALLS) + pk_sim_count(PK_SIM_WAITS); };
  const uint64_t earlier = activity();
  pk_release(hold);
  CHECK_EQ(activity(), earlier);
  trim_pools();
  CHECK_EQ(pk_sim_count(PK_SIM_DEVICE_BYTES), before);
}

TEST(trim_waits_for_pending_work_and_returns_all_freed_memory) {
  need_sim();
  const OwnStream stream;
  for (const pk_space space : {PK_DEVICE, PK_PINNED}) {
    const int counter = space == PK_DEVICE ? PK_SIM_DEVICE_BYTES : PK_SIM_PINNED_BYTES;
    const uint64_t before = pk_sim_count(counter);
    for (const size_t bytes : {kSmall, kLarge, kSmall}) {
      uint8_t* block = allocate(space, bytes, stream);
      CHECK(pk_sim_count(counter) >= before + bytes);
      queue_fill(block, bytes, stream);
      CHECK_OK(pk_free(block, stream));
    }
    CHECK_OK(pk_pool_trim(pool_of(space)));
    CHECK_EQ(pk_sim_count(counter), before);
  }
}

TEST(a_full_device_waits_for_pending_frees_before_it_gives_up) {
  need_sim();
  in_fresh_process({}, [] {
    constexpr size_t kMost = 96 * kMiB;
    pk_sim_set_capacity(0, 128 * kMiB);
    const OwnStream stream;
    uint8_t* first = allocate(PK_DEVICE, kMost, stream);
    void* second = nullptr;
    CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, pk_alloc(nullptr, kMost, PK_STREAM_ANY, &second));
    queue_fill(first, kSmall, stream);
    CHECK_OK(pk_free(first, stream));
    CHECK_OK(pk_alloc(nullptr, kMost, PK_STREAM_ANY, &second));
    CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
  });
}

TEST(pointer_info_finds_the_block_from_any_address_in_it) {
  for (const pk_space space : kEverySpace) {
    uint8_t* block = allocate(space, kSmall);
    for (const size_t offset : {size_t{0}, size_t{1}, kSmall - 1}) {
      const pk_pointer_info info = info_of(block + offset);
      CHECK_EQ(info.space, space);
      CHECK_EQ(info.device, space == PK_DEVICE ? 0 : -1);
      CHECK(info.base == block);
      CHECK_EQ(info.bytes, kSmall);
    }
    CHECK_OK(pk_free(block, nullptr));
  }
  const pk_pointer_info heap = info_of(Bytes(1).data());
  CHECK(heap.space == PK_PAGEABLE && heap.device == -1 && heap.base == nullptr);
}

TEST(pointer_info_knows_the_drivers_own_allocations) {
  need_sim();
  void* device = pk_sim_alloc_device(1, kSmall);
  void* pinned = pk_sim_alloc_pinned(kSmall);
  CHECK(info_of(device).space == PK_DEVICE && info_of(device).device == 1);
  CHECK(info_of(pinned).space == PK_PINNED && info_of(pinned).device == -1);
  for (void* foreign : {device, pinned}) {
    CHECK(info_of(foreign).base == nullptr);
    CHECK_INVALID(pk_free(foreign, nullptr));
    CHECK_EQ(pk_sim_free(foreign), 0);
  }
}

TEST(a_struct_must_state_its_size_and_may_be_a_newer_one) {
  struct {
    pk_pointer_info info;
    uint64_t later_field;
  } newer{};
  CHECK_INVALID(pk_get_pointer_info(&newer, &newer.info));
  newer.info.struct_size = sizeof newer;
  newer.later_field = 42;
  CHECK_OK(pk_get_pointer_info(&newer, &newer.info));
  CHECK_EQ(newer.info.space, PK_PAGEABLE);
  CHECK_EQ(newer.later_field, 42);
}

}  // namespace
}  // namespace pk::test
