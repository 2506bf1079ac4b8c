// The choice of a thread count, on modelled hosts.
#include "copy/staging/governor.h"
#include "copy/staging/meter.h"
#include "copy/staging/slots.h"
#include "support/support.h"

namespace pk::test {
namespace {

constexpr size_t kCeiling = 16;

// Threads fill a queue of slots that the link empties. Rates are in GB/s.
struct Host {
  double thread_rate;
  double link_rate;
  double noise = 0;  // how far a thread's rate strays, as a share
  size_t threads = kCeiling;
  double queued = 0;

  struct Result {
    double threads;  // on average
    double of_link;
  };

  Result run(int windows) {
    constexpr double kQueue = kSlotCount * kSlotBytes;
    double thread_seconds = 0;
    double seconds = 0;
    for (int i = 0; i < windows; ++i) {
      const double rate = 1e9 * thread_rate * (1 + noise * std::sin(i * 2.4));
      const double filling = rate * static_cast<double>(threads);
      const double on_link = kWindowBytes / (1e9 * link_rate);
      const double passed = std::max(on_link, (kWindowBytes - queued) / filling);
      const double filled = std::min(filling * passed, kQueue + kWindowBytes - queued);
      queued += filled - kWindowBytes;
      thread_seconds += static_cast<double>(threads) * passed;
      seconds += passed;
      const Progress host{static_cast<size_t>(filled), filled / rate};
      const auto queue = static_cast<size_t>(std::ceil((queued - 1) / kSlotBytes));
      threads = threads_after({threads, host, {kWindowBytes, on_link}, queue, 0, GiB}, kCeiling);
    }
    return {thread_seconds / seconds, windows * 1e-9 * kWindowBytes / seconds / link_rate};
  }

  // Checks the second half of a GiB.
  void check_settles() {
    const Note note(thread_rate, " GB/s a thread, ", link_rate, " on the link");
    run(32);
    const Result result = run(32);
    const double needed = link_rate / thread_rate;
    CHECK(result.threads <= std::min(1.15 * needed + 1.3, double{kCeiling}) + 1e-9);
    CHECK(result.of_link >= 0.97 * std::min(1.0, kCeiling / needed));
  }
};

TEST(hosts_slow_and_fast_fill_their_link_with_few_threads_to_spare) {
  for (const double noise : {0.0, 0.2}) {
    for (const double link : {3, 12, 26, 55, 110}) {
      for (const double thread : {1.5, 4.0, 9.0, 30.0}) Host{thread, link, noise}.check_settles();
    }
  }
}

TEST(the_count_follows_other_processes_that_come_and_go) {
  Host host{6, 55};
  for (const double link : {55, 13, 55}) {
    host.link_rate = link;
    host.check_settles();
  }
  host.thread_rate = 4;
  host.check_settles();
}

TEST(a_copy_of_up_to_64_mib_keeps_its_threads) {
  CHECK(!is_governed(64 * MiB));
  CHECK(is_governed(64 * MiB + 1));
}

TEST(a_faster_link_gets_its_threads_in_one_step) {
  CHECK_EQ(threads_after({2, {100, 2}, {100, 0.25}, 1, 0, GiB}, kCeiling), 10);
  CHECK_EQ(threads_after({2, {100, 2}, {100, 0}, 1, 0, GiB}, kCeiling), kCeiling);
}

TEST(a_host_that_falls_behind_gets_every_thread_whatever_the_rates) {
  CHECK_EQ(threads_after({4, {50 * GiB, 1}, {50 * GiB, 1}, 0, 0, GiB}, kCeiling), kCeiling);
  CHECK_EQ(threads_after({4, {50 * GiB, 1}, {50 * GiB, 1}, 3, 5 * kSlotBytes, GiB}, kCeiling),
           kCeiling);
  CHECK_EQ(threads_after({4, {50 * GiB, 1}, {50 * GiB, 1}, 5, 3 * kSlotBytes, GiB}, kCeiling), 2);
}

TEST(a_slow_link_gets_one_more_thread_for_an_empty_queue) {
  CHECK_EQ(threads_after({4, {100, 1}, {100, 1}, 0, 0, GiB}, kCeiling), 3);
}

TEST(a_download_catches_up_as_it_nears_its_end) {
  const auto threads = [](size_t coming) {
    return threads_after({6, {10 * GiB, 1}, {50 * GiB, 1}, 6, 12 * MiB, coming}, kCeiling);
  };
  CHECK_EQ(threads(GiB), 6);
  CHECK_EQ(threads(24 * MiB), 8);
  CHECK_EQ(threads(0), 10);
}

TEST(neither_a_stalled_caller_nor_an_idle_link_makes_the_link_look_slow) {
  Meter meter;
  const auto look = [&](int seconds, int crossed, size_t chunks) {
    for (int i = 0; i < crossed; ++i) meter.crossed(kSlotBytes, chunks);
    meter.queue_is(chunks, Meter::Clock::time_point(std::chrono::seconds(seconds)));
  };
  look(100, 0, 4);
  look(101, 1, 3);
  look(200, 3, 2);  // it has queued two more on coming back
  look(300, 2, 0);
  look(400, 0, 2);
  look(402, 1, 1);
  CHECK_EQ(meter.take(1, {}, 0, GiB).link.seconds, 3.0);
}

TEST(a_short_queue_adds_a_thread_though_the_rates_need_none) {
  CHECK_EQ(threads_after({4, {100, 1}, {100, 1}, 2, 0, GiB}, kCeiling), 3);
  CHECK_EQ(threads_after({4, {100, 1}, {100, 1}, 3, 0, GiB}, kCeiling), 2);
}

TEST(a_shared_or_older_link_is_slow_and_one_not_yet_seen_is_not) {
  CHECK(is_slow({13 * GiB, 1}) && is_slow({24 * GiB, 1}));
  CHECK(!is_slow({36 * GiB, 1}) && !is_slow({}));
}

TEST(the_count_stays_between_one_and_the_ceiling) {
  CHECK_EQ(threads_after({4, {100, 0}, {100, 1}, 3, 0, GiB}, kCeiling), 1);
  CHECK_EQ(threads_after({4, {100, 9}, {100, 1}, 2, 0, GiB}, 4), 4);
  CHECK_EQ(threads_after({3, {0, 0}, {100, 1}, 3, 0, GiB}, 4), 3);
}

}  // namespace
}  // namespace pk::test
