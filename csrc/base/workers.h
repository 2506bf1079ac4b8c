// The shared worker threads. They start on first need, never call the backend, block all
// asynchronous signals, and sleep when idle.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

#include "base/bytes.h"

namespace pk {

// A detached thread that blocks all asynchronous signals. False if the system refuses one.
bool start_thread(void* (*main)(void*), void* argument);

// Work that its owner can finish alone, and that workers may join.
class Job {
 public:
  virtual ~Job() = default;
  // Runs on a worker until nothing is left to claim, or until it is dismissed. A worker may arrive
  // late, after the owner has finished and gone, so this touches the owner's memory only under a
  // claim.
  virtual void help() noexcept = 0;

  // How many workers it may have now.
  size_t share() const { return share_.load(std::memory_order_relaxed); }

 protected:
  // Whether the job has too many workers, and no longer counts the calling one.
  bool dismissed() noexcept;
  // Makes workers that sleep in help() ask that again.
  virtual void wake_workers() noexcept {}

 private:
  friend class Workers;

  alignas(kCacheLine) std::atomic<size_t> share_{0};
  std::atomic<size_t> joined_{0};
  cpu_set_t cpus_{};  // for its workers
};

// Offers a job to up to `helpers` workers while it lives. Neither end waits for a worker. They run
// on the CPUs of `node`, a NUMA node, if it has enough.
class Offer {
 public:
  Offer(std::shared_ptr<Job> job, size_t helpers, int node = -1);
  ~Offer();
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

 private:
  const Job* job_ = nullptr;
};

// On an H200 machine, workers that are awake move 1 MiB 1.7 to 3 times as fast as the driver, and
// ones that must be woken 0.8 to 1.25 times. So that size gets them only in a run of copies.
inline constexpr size_t kThreadedInARun = 1 * MiB;
// From this size on, a job gets workers even if they must be woken.
inline constexpr size_t kAlwaysThreaded = 2 * MiB;

// Wakes a few workers for a job that is about to be offered: they take 50 us to wake, and so does
// the wait for the stream that comes first. They sleep again if no job comes.
void rouse_workers();

// The most threads on one job, its owner included: PYKERNELS_THREADS, else as the process's CPU
// affinity and cgroup quota allow.
size_t thread_count();

// How many of them pay for moving this many bytes now.
size_t threads_for(size_t bytes);

// Calls task(0) to task(count - 1) on up to `threads` threads, the caller's among them. The task
// must not throw.
void parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& task);

}  // namespace pk
