// How staged copies are cut and filled, and how many threads they get.
#include <atomic>
#include <thread>

#include "copy/staging/pacing.h"
#include "copy/staging/staging.h"
#include "support/support.h"

namespace pk::test {
namespace {

TEST(chunks_fit_a_slot_and_begin_at_whole_pieces) {
  for (const Direction direction : {Direction::upload, Direction::download}) {
    for (size_t total = 1; total < 8 * GiB; total = 3 * total + 1) {
      for (const Delay delay : {Delay::none, Delay::tail, Delay::pages}) {
        const Note note(total, " bytes");
        size_t offset = 0;
        while (offset < total) {
          CHECK_EQ(offset % kPieceBytes, 0);
          const size_t bytes = chunk_bytes(direction, offset, total, delay);
          CHECK(bytes > 0 && bytes <= kSlotBytes);
          offset += bytes;
        }
        CHECK_EQ(offset, total);
      }
    }
  }
}

TEST(slots_are_filled_through_the_cache_only_with_time_and_threads_to_spare) {
  CHECK(!link_lags(0, true) && link_lags(1, true) && !link_lags(1, false) && link_lags(2, false));
  CHECK_EQ(store_for_upload(true, 16, true), Store::demoted);
  CHECK_EQ(store_for_upload(false, 16, true), Store::streaming);
  CHECK_EQ(store_for_upload(true, 8, true), Store::streaming);
  CHECK_EQ(store_for_upload(true, 16, false), Store::streaming);
}

// A processor without the instruction takes it for one that does nothing.
TEST(demoted_stores_are_exact_at_any_size_and_offset) {
  const Bytes data = random_bytes(10 * KiB);
  for (const size_t bytes : {0, 1, 63, 64, 65, 2047, 2048, 2113, 9001}) {
    for (const size_t at : {0, 5, 64}) {
      Bytes expected = random_bytes(data.size());
      Bytes slot = expected;
      store_bytes(pointer_to(address(&slot[at])), pointer_to(address(&data[3])), bytes,
                  Store::demoted);
      std::copy_n(&data[3], bytes, &expected[at]);
      CHECK_BYTES(slot, expected);
    }
  }
}

// The slowest host seen: a thread empties 5 GB/s, and the link gives its 55 GB/s only to a copy
// with nine threads or more.
TEST(a_download_fills_a_link_that_looks_slow_whenever_threads_are_few) {
  const auto rate = [](size_t threads) {
    return std::min(threads >= 9 ? 55.0 : 24.0, 5.0 * static_cast<double>(threads));
  };
  for (const size_t bytes : {16 * MiB, 64 * MiB, 80 * MiB, 256 * MiB, GiB}) {
    for (const size_t available : {2, 8, 12, 16, 64}) {
      const size_t threads = threads_for_download(bytes, available);
      CHECK(rate(threads) >= 0.9 * rate(available));
      CHECK(threads <= available && (bytes < 64 * MiB || threads <= 10));
    }
  }
}

// The same host, for the pipeline itself: after a long time on a slow link, the last pieces end
// only if all threads work on them together.
TEST(a_download_keeps_its_threads_however_slow_the_link_has_been) {
  need_sim();
  in_fresh_process({kFourThreads}, [] {
    static constexpr size_t kBytes = 160 * MiB;
    static constexpr size_t kThreads = 4;
    struct SlowLink final : Payload {
      void on_host(std::byte*, size_t offset, size_t, Store) noexcept override {
        if (offset < kBytes - kThreads * kPieceBytes) return;
        ++together;
        await([&] { return together == kThreads; });
      }
      void on_device(const Slot&, size_t, size_t) override {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      std::atomic<size_t> together{0};
    } host;
    CHECK_EQ(stage(backend().context(0), Direction::download, host, kBytes, kThreads), kBytes);
    CHECK_EQ(host.together.load(), kThreads);
  });
}

}  // namespace
}  // namespace pk::test
