#include "base/lock.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>

#include "base/wait.h"

namespace pk {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds, std::chrono::nanoseconds;

// On a Xeon, one thread in a tight loop takes a pool's lock every 110 to 220 ns. Threads that
// alternate manage no better than this, as each finds the books in another core's cache.
constexpr nanoseconds kBusyInterval{800};
// A waiter spins for this long, and leaves a busy lock alone. Then it sleeps between its tries.
constexpr microseconds kPatience{500};
constexpr nanoseconds kFirstPause{250};
constexpr nanoseconds kLongestPause{32'000};

constinit std::atomic<uint32_t> forks{0};

void spin_for(nanoseconds time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) cpu_relax();
}

}  // namespace

class AllLocks {
 public:
  static void add(Lock& lock) {
    enter();
    lock.next_ = first;
    if (first != nullptr) first->previous_ = &lock;
    first = &lock;
    leave();
  }

  static void remove(Lock& lock) {
    enter();
    (lock.previous_ != nullptr ? lock.previous_->next_ : first) = lock.next_;
    if (lock.next_ != nullptr) lock.next_->previous_ = lock.previous_;
    leave();
  }

  // A thread may make or destroy a lock while it holds another, so this never waits for a lock
  // with the list in hand: it lets go of everything and tries again.
  static void take() {
    for (;; sched_yield()) {
      enter();
      Lock* refused = first;
      while (refused != nullptr && seize(*refused)) refused = refused->next_;
      if (refused == nullptr) return;
      release_up_to(refused);
    }
  }

  static void release() { release_up_to(nullptr); }

 private:
  static bool seize(Lock& lock) {
    return spin_until([&] { return lock.try_lock(); }, std::chrono::microseconds(500));
  }

  static void release_up_to(const Lock* end) {
    for (Lock* lock = first; lock != end; lock = lock->next_) lock->unlock();
    leave();
  }

  static void enter() {
    if (!busy.take()) busy.contend();
  }
  static void leave() { busy.give(); }

  static constinit inline Lock::State busy;
  static constinit inline Lock* first = nullptr;
};

namespace {

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(AllLocks::take, AllLocks::release, [] {
    ++forks;
    AllLocks::release();
  });
}

}  // namespace

Lock::Lock() { AllLocks::add(*this); }
Lock::~Lock() { AllLocks::remove(*this); }

void Lock::State::contend() {
  constexpr uint32_t kBurst = 2;  // a free and an allocation in a row make no lock busy
  const uint32_t uses_before = uses.load(std::memory_order_relaxed);
  const auto start = Clock::now();
  bool patient = true;
  for (nanoseconds pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    patient ? spin_for(pause) : std::this_thread::sleep_for(microseconds(50));
    const auto waited = Clock::now() - start;
    patient = waited < kPatience;
    const uint32_t served = uses.load(std::memory_order_relaxed) - uses_before;
    if (patient && served > kBurst + waited / kBusyInterval) continue;
    if (!taken.load(std::memory_order_relaxed) && take()) return;
  }
}

uint32_t fork_generation() { return forks.load(std::memory_order_relaxed); }

}  // namespace pk
