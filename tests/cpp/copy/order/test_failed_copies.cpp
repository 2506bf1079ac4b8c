// A copy that fails half-way waits for what it has queued: the caller may free both ends at once.
#include <sys/mman.h>

#include "base/file.h"
#include "support/array_support.h"

namespace pk::test {
namespace {

// Fails the first driver call that comes after `transfers` of the copy's transfers are queued.
template <class Call>
void check_idle_after_failure(const Call& call, uint64_t transfers) {
  CHECK_OK(call());  // whatever is set up at first need
  for (uint64_t nth = 1, queued = 0; queued < transfers; ++nth) {
    pk_sim_drain();
    pk_sim_fail_call(nth, kDriverError, 0);
    queued = rise_of(PK_SIM_COPIES, [&] { CHECK_STATUS(kDriverError, call()); });
  }
  CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
}

void check_idle_after_failure(const Array& dst, const Array& src, uint64_t transfers) {
  const OwnStream stream;
  check_idle_after_failure([&] { return copy(dst, src, stream); }, transfers);
}

TEST(nothing_is_left_in_the_callers_stream) {
  need_sim();
  const Form form{kUInt8, {kSmall}};
  check_idle_after_failure(Array(Memory::device, form), Array(Memory::device, form), 1);
}

TEST(nothing_is_left_in_either_stream_of_a_staged_copy) {
  need_sim();
  // Two chunks, which take turns in the streams.
  const Array dst(Memory::device, {kComplex128, {130, 130}});
  const Array src(Memory::heap, transposed(kComplex128, 130, 130));
  for (const uint64_t transfers : {1, 2}) check_idle_after_failure(dst, src, transfers);
}

// Slots that other tests have used take a varying number of driver calls, hence the new process.
TEST(nothing_is_left_of_a_small_write_or_read_of_a_file) {
  need_sim();
  in_fresh_process({}, [] {
    constexpr int64_t kBytes = 1000;
    const Array device(Memory::device, {kUInt8, {kBytes}});
    void* data = device.view().data;
    const File file(memfd_create("test", 0));
    check_idle_after_failure([&] { return pk_write(file.get(), 0, data, kBytes, nullptr); }, 1);
    check_idle_after_failure([&] { return pk_read(data, file.get(), 0, kBytes, nullptr); }, 1);
  });
}

}  // namespace
}  // namespace pk::test
