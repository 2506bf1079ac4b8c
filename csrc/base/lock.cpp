#include "base/lock.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>

#include "base/wait.h"

namespace pk {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds, std::chrono::nanoseconds;

// A lock that nobody takes for this long is not in constant use.
constexpr nanoseconds kQuiet{600};
// After this long a waiter takes the lock whenever it is free.
constexpr microseconds kPatience{200};
constexpr nanoseconds kFirstPause{250};
constexpr nanoseconds kLongestPause{32'000};
// After this long it sleeps between its tries.
constexpr microseconds kSpinning{500};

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
    if (!Lock::take(busy)) Lock::contend(busy);
  }
  static void leave() { busy.store(Lock::State::free, std::memory_order_release); }

  static constinit inline std::atomic<Lock::State> busy{Lock::State::free};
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

// The answer is only a hint, since another waiter may set the mark again.
bool Lock::stays_free(std::atomic<State>& state) {
  State seen = State::free;
  if (!state.compare_exchange_strong(seen, State::watched, std::memory_order_relaxed)) return false;
  spin_for(kQuiet);
  return state.load(std::memory_order_relaxed) == State::watched;
}

void Lock::contend(std::atomic<State>& state) {
  const auto start = Clock::now();
  for (nanoseconds pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    const auto waited = Clock::now() - start;
    waited < kSpinning ? spin_for(pause) : std::this_thread::sleep_for(microseconds(50));
    if (state.load(std::memory_order_relaxed) == State::taken) continue;
    if ((waited >= kPatience || stays_free(state)) && take(state)) return;
  }
}

uint32_t fork_generation() { return forks.load(std::memory_order_relaxed); }

}  // namespace pk
