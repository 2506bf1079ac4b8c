// Calls other than copies that must wait for a background copy. Each is made while the copy's
// stream is stalled, and the stall ends only once the call is seen to wait.
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "base/file.h"
#include "support/array_support.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

// The library calls a thread's interrupt check only in the middle of a wait.
class StallUntilAwaited {
 public:
  explicit StallUntilAwaited(pk_stream stream) {
    ticket_ = pk_sim_stall(stream);
    pk_set_interrupt_check([] { return release(), 0; });
  }
  ~StallUntilAwaited() {
    pk_set_interrupt_check(nullptr);
    release();
  }
  StallUntilAwaited(const StallUntilAwaited&) = delete;
  StallUntilAwaited& operator=(const StallUntilAwaited&) = delete;

 private:
  static void release() {
    if (ticket_ != 0) pk_sim_release(std::exchange(ticket_, 0));
  }

  static inline uint64_t ticket_ = 0;
};

TEST(a_read_from_a_file_follows_a_copy_from_its_destination) {
  need_sim();
  const OwnStream stream;
  const Form form{kUInt8, {kSmall}};
  const Array host(Memory::heap, form);
  const Array device(Memory::device, form);
  const Bytes contents = random_bytes(kSmall);
  const File file(memfd_create("test", 0));
  CHECK_EQ(write(file.get(), contents.data(), kSmall), kSmall);
  device.expect(host);
  OwnTransfer upload;
  {
    const StallUntilAwaited stall(stream);
    CHECK_OK(copy_async(device, host, stream, upload.out()));
    CHECK_OK(pk_read(host.view().data, file.get(), 0, kSmall, nullptr));
  }
  CHECK_OK(upload.wait());
  device.check();
  CHECK_BYTES(read_bytes(host.view().data, kSmall), contents);
}

TEST(a_comparison_follows_the_upload_of_its_source) {
  need_sim();
  const OwnStream uploader, stream;
  const Form form{kUInt8, {3}};
  const Array host(Memory::heap, form);
  const Array src(Memory::device, form);
  const Array answers(Memory::heap, {kBool, {3}});
  host.write(Bytes{4, 5, 6});
  src.write(Bytes{5, 0, 5});
  const uint8_t value = 5;
  const std::array views{answers.view(), src.view()};
  OwnTransfer upload;
  {
    const StallUntilAwaited stall(uploader);
    CHECK_OK(copy_async(src, host, uploader, upload.out()));
    CHECK_OK(pk_compare(&views[0], &views[1], &value, PK_OUTCOME_EQUAL, stream));
  }
  CHECK_OK(upload.wait());
  CHECK_BYTES(read_bytes(answers.view().data, 3), (Bytes{0, 1, 0}));
}

// The wait for the devices ends with the stall, when these copies have yet to start.
TEST(an_unpin_follows_copies_that_the_host_makes) {
  need_sim();
  const OwnStream stream;
  const Form form{kUInt8, {kLarge}};
  const Array pinned(Memory::heap, form);
  const Array source(Memory::heap, form);
  CHECK_OK(pk_pin(pinned.view().data, kLarge));
  std::array<OwnTransfer, 32> copies;
  const StallUntilAwaited stall(stream);
  for (OwnTransfer& each : copies) CHECK_OK(copy_async(pinned, source, stream, each.out()));
  CHECK_OK(pk_unpin(pinned.view().data));
  const pk_status on_return = pk_transfer_query(copies.back());
  CHECK_OK(copies.back().wait());
  CHECK_EQ(on_return, PK_SUCCESS);
}

// The gather takes a block of the default pool for its indices only once it runs.
TEST(a_suspension_lets_a_copy_take_the_blocks_that_it_works_in) {
  need_sim();
  in_fresh_process({}, [] {
    const OwnStream stream;
    const Extents rows = random_rows(40, 100);
    const Array dst(Memory::heap, {kInt32, {40, 30}});
    const Array src(Memory::device, {kInt32, {100, 30}});
    const Array chosen = indices(Memory::heap, rows);
    const std::array views = {dst.view(), src.view(), chosen.view()};
    OwnTransfer gather;
    const StallUntilAwaited stall(stream);
    CHECK_OK(pk_gather_async(&views[0], &views[1], &views[2], stream, gather.out()));
    CHECK_OK(pk_pool_suspend(pool_of(PK_DEVICE), 1, nullptr));
    CHECK_OK(gather.wait());
    CHECK_OK(pk_pool_resume(pool_of(PK_DEVICE)));
    dst.expect_rows(src, rows);
    dst.check();
  });
}

TEST(a_gather_within_a_device_follows_the_upload_of_its_source) {
  need_sim();
  const OwnStream uploader, stream;
  const Form form{kInt32, {100, 30}};
  const Extents rows = random_rows(40, 100);
  const Array chosen = indices(Memory::device, rows);
  const Array dst(Memory::device, {kInt32, {40, 30}});
  for (const Memory memory : {Memory::heap, Memory::pinned}) {
    const Array host(memory, form);
    const Array src(Memory::device, form);
    src.expect(host);
    dst.expect_rows(src, rows);
    const StallUntilAwaited stall(uploader);
    CHECK_OK(copy_async(src, host, uploader));
    CHECK_OK(gather(dst, src, chosen, stream));
    dst.check(stream);
  }
}

}  // namespace
}  // namespace pk::test
