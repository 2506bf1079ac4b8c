// Pools and copies that span two devices.
#include "support/pool_support.h"

namespace pk::test {
namespace {

constexpr pk_status kNoPeerAccess = 217;
constexpr size_t kLimit = 16 * kMiB;

// Whether a kernel on `device` can use the whole block.
bool is_open_to(int device, uint8_t* block, size_t bytes) {
  const ForeignStream stream(Blocking::no, device);
  const bool open = pk_sim_fill(block, 1, bytes, stream) == 0;
  if (!open) CHECK(pk_sim_take_violation() != nullptr);
  CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
  return open;
}

void without_links(const std::function<void()>& body) {
  need_sim();
  in_fresh_process({}, [&] {
    for (const int device : {0, 1}) pk_sim_set_reach(device, 1 - device, 0);
    body();
  });
}

TEST(a_block_comes_from_its_streams_device_or_the_current_one_or_the_first) {
  need_sim();
  const OwnPool both({.devices = {1, 0}});
  const OwnPool second({.devices = {1}});
  for (const int device : {0, 1}) {
    CHECK_EQ(info_of(both.allocate(kSmall, OwnStream(1 - device))).device, 1 - device);
    CHECK_EQ(info_of(both.allocate(kSmall, ForeignStream(Blocking::no, device))).device, device);
    CHECK_OK(pk_set_device(device));
    for (pk_stream stream : {pk_stream{}, kPerThread, PK_STREAM_ANY}) {
      CHECK_EQ(info_of(both.allocate(kSmall, stream)).device, device);
      CHECK_EQ(info_of(second.allocate(kSmall, stream)).device, 1);
    }
    CHECK_EQ(options_of(OwnPool()).devices[0], device);
  }
}

TEST(sizes_hold_for_each_device_and_statistics_are_summed) {
  need_sim();
  const OwnPool pool({.devices = {0, 1}, .initial = kLimit / 2, .limit = kLimit});
  CHECK_EQ(pool.stats().reserved, kLimit);
  for (const int device : {0, 1}) {
    const OwnStream stream(device);
    pool.allocate(kLimit, stream);
    CHECK_OUT_OF_MEMORY(pool, 1, stream);
  }
  CHECK(pool.stats().used == 2 * kLimit && blocks_of(pool).size() == 2);
}

TEST(a_free_goes_by_the_pointer_and_not_by_the_current_device) {
  need_sim();
  const OwnPool pool({.devices = {0, 1}});
  CHECK_OK(pk_set_device(1));
  const Marked block(pool, kLarge, nullptr);
  run_threads(1, [&](int) {
    int device = -1;
    CHECK_OK(pk_free(block.data, nullptr));
    CHECK_OK(pk_get_device(&device));
    CHECK_EQ(device, 0);
  });
  CHECK(pool.allocate(kLarge) == block.data);
}

TEST(a_block_freed_or_recorded_on_another_devices_stream_waits_for_it) {
  need_sim();
  const OwnStream here(0);
  const OwnStream there(1);
  for (const bool recorded : {false, true}) {
    const OwnPool pool({.devices = {0, 1}, .limit = kSmallPage});
    const Marked first(pool.allocate(kSmallPage, here), kSmallPage, there);
    if (recorded) CHECK_OK(pk_record_stream(first.data, there));
    CHECK_OK(pk_free(first.data, recorded ? here : there));
    const Marked second(pool, kSmallPage, here);
    CHECK_OK(pk_stream_synchronize(here));
    pk_sim_drain();
    second.check(here);
  }
}

TEST(an_unknown_stream_may_be_on_a_peer) {
  need_sim();
  const OwnPool pool({.devices = {0}});
  const ForeignStream there(Blocking::no, 1);
  CHECK_OK(pk_pool_allow_peer(pool, 1));
  CHECK_OK(pk_free(Marked(pool.allocate(kLarge), kLarge, there).data, PK_STREAM_UNKNOWN));
  CHECK_OK(pk_pool_trim(pool));
  CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
}

TEST(the_devices_of_one_pool_use_each_others_blocks) {
  need_sim();
  const OwnPool pool({.devices = {0, 1}});
  for (const int device : {0, 1})
    CHECK(is_open_to(1 - device, pool.allocate(kSmall, OwnStream(device)), kSmall));
}

TEST(a_peer_is_let_into_present_future_and_moved_pages) {
  need_sim();
  const OwnPool pool({.limit = kLimit});
  const std::vector<Marked> present = make_holes(pool, kLimit / 2, kSmallPage, nullptr);
  CHECK(!is_open_to(1, present[0].data, kSmallPage));
  for (const int device : {1, 1, 0}) CHECK_OK(pk_pool_allow_peer(pool, device));
  for (const Marked& block : present) CHECK(is_open_to(1, block.data, block.bytes));
  CHECK(is_open_to(1, pool.allocate(kLimit / 2), kLimit / 2));
  CHECK(pool.stats().pages_moved > 0);
  CHECK(is_open_to(1, pool.allocate(kSmall), kSmall));
  CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_pool_allow_peer(pool, 1000));
}

TEST(a_peer_that_cannot_reach_the_pool_is_refused_and_the_pool_works_on) {
  without_links([] {
    const OwnPool pool;
    CHECK_STATUS(kNoPeerAccess, pk_pool_allow_peer(pool, 1));
    Marked(pool, kLarge, nullptr).check(nullptr);
    const OwnPool both({.devices = {0, 1}});
    const OwnStream stream(1);
    Marked(both, kLarge, stream).check(stream);
  });
}

TEST(our_copies_between_devices_need_no_peer_access) {
  without_links([] {
    const std::array<OwnStream, 2> streams = {OwnStream(0), OwnStream(1)};
    for (pk_stream stream :
         std::array<pk_stream, 4>{streams[0], streams[1], nullptr, PK_STREAM_ANY}) {
      for (const int to : {0, 1}) {
        const Note note("stream ", stream, ", to device ", to);
        const Buffer dst(Memory::device, kSmall, to);
        const Buffer src(Memory::device, kSmall, 0);
        CHECK_OK(pk_memcpy(dst.data(), src.data(), kSmall, stream));
        CHECK_BYTES(dst.read(stream), src.initial());

        // The first half of the source, spread over every other byte.
        const int64_t count = kSmall / 2;
        const int64_t stride = 2;
        pk_view spread = byte_view(dst.data(), count);
        spread.strides = &stride;
        const pk_view half = byte_view(src.data(), count);
        CHECK_OK(pk_copy(&spread, &half, stream, nullptr));
        Bytes expected = src.initial();
        for (size_t i = 0; i < kSmall / 2; ++i) expected[2 * i] = src.initial()[i];
        CHECK_BYTES(dst.read(stream), expected);
      }
    }
  });
}

TEST(a_pool_of_two_devices_becomes_the_default_on_both) {
  need_sim();
  in_fresh_process({}, [] {
    pk_pool* pool = nullptr;
    CHECK_OK(create_pool({.devices = {0, 1}}, &pool));
    CHECK_OK(pk_set_default_pool(pool));
    for (const int device : {0, 1}) {
      CHECK_EQ(info_of(allocate_in(nullptr, kSmall, OwnStream(device))).device, device);
      CHECK_EQ(info_of(allocate(PK_DEVICE, kSmall, nullptr, device)).device, device);
    }
    CHECK_EQ(stats_of(pool).live_blocks, 4);
  });
}

}  // namespace
}  // namespace pk::test
