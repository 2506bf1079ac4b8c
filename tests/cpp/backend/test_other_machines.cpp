// Machines unlike those that the library was written on, as sim's traits make them.
#include "base/host_memory.h"
#include "support/array_support.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

void on_machine(int traits, const std::function<void()>& body) {
  need_sim();
  in_fresh_process({kFourThreads}, [&] {
    pk_sim_set_traits(traits);
    body();
  });
}

void copy_every_way(Memory host) {
  constexpr int64_t kSide = 1100;
  for (const int64_t side : {int64_t{20}, kSide}) {
    for (const Form& form : {Form{kFloat32, {side, side}}, transposed(kInt16, side, side)}) {
      check_copy(Memory::device, {kFloat32, {side, side}}, host, form);
      check_copy(host, {kFloat32, {side, side}}, Memory::device, form);
    }
  }
  Pairs pairs;
  pairs.add_pieces(Memory::device, host, 100, 50);
  pairs.add_pieces(host, Memory::device, 100, 50);
  pairs.check_copy();
  const Extents rows = random_rows(40, 100);
  const Array dst(host, {kInt32, {40, 30}});
  const Array src(Memory::device, {kInt32, {100, 30}});
  CHECK_OK(gather(dst, src, indices(Memory::heap, rows)));
  dst.expect_rows(src, rows);
  dst.check();
}

void check_pinned_block_in_a_kernel() {
  uint8_t* block = allocate(PK_PINNED, kSmall);
  const Bytes expected = queue_fill(block, kSmall, nullptr);
  CHECK_OK(pk_synchronize(-1));
  CHECK_BYTES(ByteSpan(block, kSmall), expected);
  CHECK_OK(pk_free(block, nullptr));
}

TEST(pages_go_without_rdma_where_it_is_reported_and_then_refused) {
  for (const int trait : {PK_SIM_RDMA_NOT_CREATED, PK_SIM_RDMA_NOT_OPENED}) {
    on_machine(trait, [] {
      const OwnPool pool;
      Marked(pool, kLarge, nullptr).check(nullptr);
      CHECK_EQ(pk_sim_count(PK_SIM_PAGES), 1);
    });
  }
}

TEST(pinned_memory_is_the_drivers_where_ours_cannot_be_registered_or_used) {
  for (const int trait : {PK_SIM_NO_REGISTERING, PK_SIM_REGISTERED_ELSEWHERE}) {
    on_machine(trait, [] {
      check_pinned_block_in_a_kernel();
      trim_pools();
      CHECK_EQ(pk_sim_count(PK_SIM_PINNED_BYTES), 0);
      for (const Memory host : {Memory::heap, Memory::pinned}) copy_every_way(host);
      const Buffer lost(Memory::pinned, kSmall);
      Bytes host(kSmall);
      CHECK_EQ(pk_sim_reset(0), 0);
      CHECK_STATUS(PK_ERROR_CONTEXT_LOST, pk_memcpy(host.data(), lost.data(), kSmall, nullptr));
    });
  }
}

TEST(no_kernel_gets_the_callers_registered_memory_where_it_has_another_address) {
  on_machine(PK_SIM_REGISTERED_ELSEWHERE, [] {
    const Form form = transposed(kInt16, 30, 30);
    const Array src(Memory::heap, form);
    const Array dst(Memory::device, {kFloat32, {30, 30}});
    const pk_view view = src.view();
    CHECK_EQ(pk_sim_pin(view.data, 30 * 30 * sizeof(int16_t)), 0);
    OwnTransfer transfer;
    CHECK_OK(copy_async(dst, src, nullptr, transfer.out()));
    CHECK_OK(transfer.wait());
    dst.expect(src);
    dst.check();
    CHECK_EQ(pk_sim_unpin(view.data), 0);
  });
}

TEST(copies_work_where_nothing_can_be_pinned) {
  on_machine(PK_SIM_NO_REGISTERING | PK_SIM_NO_HOST_ALLOC, [] {
    constexpr pk_status kNotSupported = 801;
    CHECK_STATUS(kNotSupported, allocation_status(pool_of(PK_PINNED), kSmall, nullptr));
    copy_every_way(Memory::heap);
    const Buffer host(Memory::heap, 8 * kLarge);
    const Buffer device(Memory::device, 8 * kLarge);
    const OwnStream stream;
    const auto upload = [&] {
      CHECK_OK(pk_memcpy(device.data(), host.data(), 8 * kLarge, stream));
    };
    CHECK_EQ(rise_of(PK_SIM_COPIES, upload), 1);
    CHECK_BYTES(device.read(), host.initial());
  });
}

TEST(an_integrated_device_may_have_what_the_page_cache_holds) {
  if (host_memory().available < 4 * kGiB) SKIP("the host has too little memory");
  on_machine(PK_SIM_INTEGRATED, [] {
    CHECK_OK(allocation_status(pool_of(PK_DEVICE), 2 * kGiB, nullptr));
    pk_device_info info{};
    info.struct_size = sizeof info;
    CHECK_OK(pk_get_device_info(0, &info));
    CHECK(info.free_bytes > kGiB);
  });
}

TEST(the_driver_gets_a_pools_idle_memory_when_the_device_is_full) {
  on_machine(PK_SIM_HUNGRY_DRIVER, [] {
    const Array dst(Memory::device, {kInt16, {100, 100}});
    const Array src(Memory::device, transposed(kInt16, 100, 100));
    const OwnPool pool;
    const auto fill_the_device = [&] {
      pk_sim_set_capacity(0, 16 * kGiB);
      uint8_t* block = Marked(pool, 4 * kPage, nullptr).data;
      pk_sim_set_capacity(0, pk_sim_count(PK_SIM_DEVICE_BYTES));
      return block;
    };
    const std::vector<std::function<void()>> calls = {[] { const OwnStream stream; },
                                                      [&] { check_copy(dst, src); },
                                                      [] { CHECK_OK(pk_warm_up(0)); }};
    for (const auto& call : calls) {
      CHECK_OK(pk_free(fill_the_device(), nullptr));
      call();
      CHECK_EQ(pool.stats().reserved, 0);
    }
    fill_the_device();
    pk_stream stream = nullptr;
    CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, pk_stream_create(0, &stream));
  });
}

TEST(a_copy_onto_its_own_source_is_never_made_twice) {
  need_sim();
  const OwnPool pool;
  const OwnStream stream;
  for (uint64_t nth = 1;; ++nth) {
    const Note note("call ", nth);
    const Array whole(Memory::device, {kUInt8, {1000}});
    const Array dst = whole.part({kUInt8, {999}, {}, 1});
    const Array src = whole.part({kUInt8, {999}});
    CHECK_OK(pk_free(pool.allocate(kSmall), nullptr));
    const uint64_t failures = pk_sim_count(PK_SIM_FAILURES);
    pk_sim_fail_call(nth, PK_ERROR_OUT_OF_MEMORY, 0);
    const pk_status status = copy(dst, src, stream);
    pk_sim_fail_call(0, 0, 0);
    dst.expect(src);
    if (status == PK_SUCCESS) dst.check(stream);
    if (pk_sim_count(PK_SIM_FAILURES) == failures) break;
  }
}

// The driver may read pageable memory late, and the call's own list of rows ends with the call.
TEST(indices_reach_the_device_before_the_return_where_nothing_can_be_pinned) {
  on_machine(PK_SIM_NO_REGISTERING | PK_SIM_NO_HOST_ALLOC, [] {
    const OwnStream stream;
    const Array src(Memory::device, {kInt32, {100, 30}});
    std::vector<Array> results;
    for (int i = 0; i < 3; ++i) results.emplace_back(Memory::device, Form{kInt32, {40, 30}});
    for (const Array& dst : results) {
      const Extents rows = random_rows(40, 100);
      dst.expect_rows(src, rows);
      CHECK_OK(gather(dst, src, indices(Memory::heap, rows), stream));
    }
    for (const Array& dst : results) dst.check(stream);
  });
}

}  // namespace
}  // namespace pk::test
