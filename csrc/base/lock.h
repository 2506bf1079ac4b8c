// The library's mutex. Every one is taken around fork, so a child finds all state whole.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/assert.h"

namespace pk {

// One atomic exchange when free, and a plain store to unlock. A thread that finds it taken backs
// off, and stays out for a while if others are taking it at a high rate. So threads in tight loops
// have long turns, each at full speed with the data in its own cache.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  bool try_lock() {
    if (!state_.take()) return false;
    set_owner(pthread_self());
    return true;
  }
  [[gnu::always_inline]] void lock() {
    PK_ASSERT(!held());
    if (try_lock()) return;
    state_.contend();
    set_owner(pthread_self());
  }
  void unlock() {
    PK_ASSERT(held());
    set_owner({});
    state_.give();
  }
  // By this thread. Only for PK_ASSERT: a release does not define it.
  bool held() const;

 private:
  friend class AllLocks;
  struct State {
    bool take() { return !taken.exchange(true, std::memory_order_acquire); }
    void give() {
      uses.store(uses.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      taken.store(false, std::memory_order_release);
    }
    void contend();  // takes it, after a take() has failed

    std::atomic<bool> taken{false};
    std::atomic<uint32_t> uses{0};  // only the holder writes it
  };

#ifdef PK_CHECKED
  void set_owner(pthread_t thread) { owner_.store(thread, std::memory_order_relaxed); }
  std::atomic<pthread_t> owner_{};
#else
  void set_owner(pthread_t /*thread*/) {}
#endif
  State state_;
  Lock* previous_ = nullptr;
  Lock* next_ = nullptr;
};

#ifdef PK_CHECKED
inline bool Lock::held() const { return owner_.load(std::memory_order_relaxed) == pthread_self(); }
#endif

using Guard = std::lock_guard<Lock>;

// How many forks lie between the process that loaded the library and this one.
uint32_t fork_generation();

// A process-wide T, made at first use. It is never destroyed, since calls may come during exit.
// A function's static would do, but a fork during its construction would hang the child.
template <class T>
T& immortal() {
  static constinit std::atomic<T*> instance{nullptr};
  T* found = instance.load(std::memory_order_acquire);
  if (found != nullptr) [[likely]] {
    return *found;
  }
  T* made = new T();
  if (instance.compare_exchange_strong(found, made)) return *made;
  delete made;
  return *found;
}

}  // namespace pk
