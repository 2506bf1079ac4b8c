// Device resets.
#include "support/support.h"

namespace pk::test {
namespace {

void check_round_trips(int device) {
  const OwnStream stream(device);
  for (const size_t bytes : {kSmall, kLarge}) {
    const Buffer buffer(Memory::device, bytes, device);
    CHECK_BYTES(buffer.read(stream), buffer.initial());
  }
}

void with_a_process_to_reset(const std::function<void()>& body) {
  need_sim();
  in_fresh_process({kFourThreads}, body);
}

TEST(after_a_reset_old_blocks_and_streams_are_lost_but_can_be_freed) {
  with_a_process_to_reset([] {
    Bytes host(kLarge);
    pk_stream stream = nullptr;
    CHECK_OK(pk_stream_create(0, &stream));
    uint8_t* device = allocate(PK_DEVICE, kLarge, stream);
    uint8_t* pinned = allocate(PK_PINNED, kLarge, stream);
    uint8_t* flat = allocate(PK_DEVICE, kSmall);
    pk_transfer* transfer = nullptr;
    CHECK_OK(pk_memcpy_async(device, pinned, kLarge, stream));
    CHECK_OK(copy_views(flat, device, kSmall, stream, &transfer));
    CHECK_EQ(pk_sim_reset(0), 0);

    for (const size_t bytes : {kSmall, kLarge}) {
      CHECK_STATUS(PK_ERROR_CONTEXT_LOST, pk_memcpy(host.data(), device, bytes, nullptr));
      CHECK_STATUS(PK_ERROR_CONTEXT_LOST, pk_memcpy(device, host.data(), bytes, nullptr));
    }
    CHECK_STATUS(PK_ERROR_CONTEXT_LOST, pk_stream_synchronize(stream));
    CHECK_STATUS(PK_ERROR_CONTEXT_LOST, pk_transfer_query(transfer));
    pk_transfer_destroy(transfer);
    CHECK_OK(pk_free(device, stream));
    CHECK_OK(pk_free(pinned, PK_STREAM_HOME));
    CHECK_OK(_FreeRaw(address(flat), 0, 0, 0));
    CHECK_OK(pk_stream_destroy(stream));
    for (const pk_space space : kEverySpace) CHECK_OK(pk_pool_trim(pool_of(space)));
  });
}

TEST(new_work_succeeds_on_both_devices_after_either_is_reset) {
  with_a_process_to_reset([] {
    for (const int reset : {0, 1, 0}) {
      check_round_trips(reset);
      const Buffer survivor(Memory::device, kLarge, 1 - reset);
      CHECK_EQ(pk_sim_reset(reset), 0);
      CHECK_BYTES(survivor.read(), survivor.initial());
      check_round_trips(reset);
    }
    CHECK(pk_sim_count(PK_SIM_PEAK_PINNED_BYTES) <= 96 * kMiB);
  });
}

TEST(destroying_a_stream_from_before_a_reset_spares_newer_streams) {
  with_a_process_to_reset([] {
    pk_stream old = nullptr;
    CHECK_OK(pk_stream_create(0, &old));
    CHECK_EQ(pk_sim_reset(0), 0);
    const OwnStream newer;
    CHECK_OK(pk_stream_destroy(old));
    CHECK_OK(pk_stream_synchronize(newer));
  });
}

TEST(freeing_a_block_from_before_a_reset_spares_newer_blocks) {
  with_a_process_to_reset([] {
    uint8_t* old = allocate(PK_DEVICE, kSmall);
    CHECK_EQ(pk_sim_reset(0), 0);
    const Buffer newer(Memory::device, kSmall);
    CHECK_OK(pk_free(old, nullptr));
    trim_pools();
    CHECK_BYTES(peek(newer.data(), kSmall), newer.initial());
  });
}

}  // namespace
}  // namespace pk::test
