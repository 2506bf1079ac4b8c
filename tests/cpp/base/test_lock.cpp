#include <atomic>
#include <thread>
#include <vector>

#include "base/lock.h"
#include "support/support.h"

namespace pk::test {
namespace {

TEST(a_lock_admits_one_thread_at_a_time) {
  constexpr size_t kThreads = 6;
  constexpr size_t kEach = 20'000;
  Lock lock;
  size_t count = 0;
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t i = 0; i < kEach; ++i) {
        const Guard guard(lock);
        ++count;
      }
    });
  }
  threads.clear();
  CHECK_EQ(count, kThreads * kEach);
}

TEST(a_waiter_gets_a_lock_that_another_thread_keeps_taking) {
  Lock lock;
  std::atomic<uint64_t> taken{0};
  const std::jthread greedy([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++taken) const Guard guard(lock);
  });
  for (int turn = 0; turn < 20; ++turn) {
    for (const uint64_t before = taken; taken == before;) std::this_thread::yield();
    const Guard guard(lock);
    CHECK(lock.held());
  }
}

}  // namespace
}  // namespace pk::test
