// Long copies that take threads from each other.
#include "support/support.h"

namespace pk::test {
namespace {

TEST(a_long_upload_and_download_are_exact_side_by_side) {
  in_fresh_process({"PYKERNELS_THREADS=16"}, [] {
    constexpr size_t kBytes = 80 * kMiB + 5;
    const Bytes data = random_bytes(kBytes + 1);
    uint8_t* uploaded = allocate(PK_DEVICE, kBytes);
    uint8_t* held = allocate(PK_DEVICE, kBytes);
    CHECK_OK(pk_memcpy(held, data.data() + 1, kBytes, nullptr));
    CHECK_OK(pk_synchronize(0));
    Bytes downloaded(kBytes);
    run_threads(2, [&](int thread) {
      CHECK_OK(thread == 0 ? pk_memcpy(uploaded, data.data(), kBytes, nullptr)
                           : pk_memcpy(downloaded.data(), held, kBytes, nullptr));
    });
    CHECK_BYTES(downloaded, ByteSpan(data.data() + 1, kBytes));
    CHECK_BYTES(read_bytes(uploaded, kBytes), ByteSpan(data.data(), kBytes));
  });
}

}  // namespace
}  // namespace pk::test
