// The fault sweep over pinning in place.
#include <sys/mman.h>

#include "sweep/sweep.h"

namespace pk::test {
namespace {

SWEEP(pins_of_the_callers_memory) {
  sweep([] {
    constexpr size_t kBytes = 6 * kMiB;
    auto* host = static_cast<uint8_t*>(
        mmap(nullptr, 2 * kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    TRY(pk_populate, host + kBytes, kBytes, 0, nullptr);
    TRY(pk_pin, host, kBytes);
    TRY(pk_pin, host + 1, kSmall);
    TRY(pk_unpin, host);
    CHECK_EQ(info_of(host).space, PK_PINNED);
    TRY(pk_unpin, host + 1);
    CHECK_EQ(info_of(host).space, PK_PAGEABLE);
    munmap(host, 2 * kBytes);
  });
}

}  // namespace
}  // namespace pk::test
