// Where a pool must wait for a stream. Asking again and again gets sim's work done, unless it is
// stalled, so only a stall tells a wait from a few polls.
#include <atomic>
#include <optional>

#include "support/pool_support.h"

namespace pk::test {
namespace {

// Ends the stall once `call` waits for it.
void check_waits_for(std::optional<Stall>& stall, const std::function<pk_status()>& call) {
  std::atomic<pk_status> status = PK_ERROR_NOT_READY;
  run_threads(2, [&](int index) {
    if (index == 0) {
      status = call();
      return;
    }
    await([&] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) > 0 || status != PK_ERROR_NOT_READY; });
    const bool waited = status == PK_ERROR_NOT_READY;
    stall.reset();
    CHECK(waited);
  });
  CHECK_EQ(status.load(), PK_SUCCESS);
}

TEST(a_request_at_the_limit_waits_for_the_stream_of_a_free_and_for_recorded_ones) {
  need_sim();
  const OwnStream idle;
  const OwnStream stalled;
  for (const bool recorded : {false, true}) {
    const OwnPool pool({.limit = kPage});
    uint8_t* block = pool.allocate(kPage, idle);
    std::optional<Stall> stall(stalled);
    if (recorded) CHECK_OK(pk_record_stream(block, stalled));
    CHECK_OK(pk_free(block, recorded ? idle : stalled));
    check_waits_for(stall, [&] { return allocation_status(pool, kPage, PK_STREAM_ANY); });
  }
}

TEST(an_old_driver_waits_for_the_whole_device_before_a_block_of_unknown_streams_is_reused) {
  need_sim();
  pk_sim_set_old_driver(1);
  const ForeignStream unknown;
  const OwnPool pool({.limit = kPage});
  uint8_t* block = pool.allocate(kPage);
  std::optional<Stall> stall(unknown);
  CHECK_OK(pk_free(block, PK_STREAM_UNKNOWN));
  check_waits_for(stall, [&] { return allocation_status(pool, kPage, nullptr); });
}

TEST(trim_waits_for_the_work_at_addresses_that_pages_have_left) {
  need_sim();
  constexpr size_t kLimit = 8 * kSmallPage;
  const OwnStream stream;
  const OwnPool pool({.limit = kLimit});
  std::optional<Stall> stall(stream);
  make_holes(pool, kLimit, kSmallPage, stream);
  pool.allocate(kLimit / 2, stream);
  const auto old_mappings = [] {
    return pk_sim_count(PK_SIM_MAPPINGS) - pk_sim_count(PK_SIM_PAGES);
  };
  CHECK(old_mappings() > 0);
  check_waits_for(stall, [&] { return pk_pool_trim(pool); });
  CHECK_EQ(old_mappings(), 0);
}

}  // namespace
}  // namespace pk::test
