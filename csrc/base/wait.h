// Ways for a thread to wait.
#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <thread>

namespace pk {

inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until ready() or for `limit`, and returns ready().
template <class Ready>
bool spin_until(Ready ready, std::chrono::microseconds limit) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  do {
    for (int i = 0; i < 8; ++i) cpu_relax();
    if (ready()) return true;
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// The same, but asleep between its questions.
template <class Ready>
bool nap_until(Ready ready, std::chrono::microseconds limit) {
  constexpr std::chrono::microseconds kNap{100};
  const auto deadline = std::chrono::steady_clock::now() + limit;
  do {
    if (ready()) return true;
    std::this_thread::sleep_for(kNap);
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// For short waits on another thread. Yielding at once would cost a whole time slice on a busy
// machine; never yielding would starve that thread if it shares our core.
template <class Ready>
void wait_until(Ready ready) {
  if (spin_until(ready, std::chrono::microseconds(300))) return;
  while (!ready()) sched_yield();
}

// Lets threads sleep until there is news. A waiter reads rung(), checks its condition, and only
// then calls wait(). Unlike with a condition variable, the ringer chooses how many to wake.
class Doorbell {
 public:
  uint32_t rung() const { return rung_.load(); }

  void wait(uint32_t seen, std::chrono::microseconds spin) {
    if (spin_until([&] { return rung() != seen; }, spin)) return;
    ++sleepers_;
    syscall(SYS_futex, &rung_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
    --sleepers_;
  }

  // Sleeps for at most `limit`, which is under a second.
  void nap(uint32_t seen, std::chrono::nanoseconds limit) {
    const timespec timeout{0, limit.count()};
    ++sleepers_;
    syscall(SYS_futex, &rung_, FUTEX_WAIT_PRIVATE, seen, &timeout, nullptr, 0);
    --sleepers_;
  }

  void ring(int most = INT_MAX) {
    ++rung_;
    wake(most);
  }

  int sleepers() const { return sleepers_.load(); }
  // For a forked child, which has none of them.
  void forget_sleepers() { sleepers_ = 0; }

  // Passes the news of an earlier ring on to more sleepers.
  void wake(int most) {
    if (most <= 0 || sleepers() == 0) return;
    syscall(SYS_futex, &rung_, FUTEX_WAKE_PRIVATE, most, nullptr, nullptr, 0);
  }

 private:
  std::atomic<uint32_t> rung_{0};
  std::atomic<int> sleepers_{0};
};

}  // namespace pk
