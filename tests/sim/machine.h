// The whole simulated machine behind one lock, which the backend and the controls share.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "address_space.h"
#include "scheduler.h"
#include "streams.h"
#include "violation.h"

namespace pk::sim {

class Machine {
 public:
  struct Counts {
    uint64_t calls = 0;
    uint64_t failures = 0;
    uint64_t copies = 0;
    uint64_t kernels = 0;
    uint64_t waits = 0;
    uint64_t blocked_threads = 0;
  };
  struct Fault {
    uint64_t call = 0;  // as `counts.calls` numbers them; 0 for none
    pk_status code = PK_SUCCESS;
    bool for_good = false;
    bool fatal = false;  // it also ends the queued work and the waits
  };

  // Runs body(machine) under the lock, starting the machine if need be.
  template <class Body>
  static auto enter(Body body) {
    const Inside inside;
    Machine& machine = instance();
    const std::lock_guard lock(machine.mutex_);
    try {
      return body(machine);
    } catch (const Violation& violation) {
      machine.violations.emplace_back(violation.what());
      throw;
    }
  }

  // The same for a fallible backend call.
  template <class Body>
  static auto call(Body body) {
    return enter([&](Machine& machine) {
      machine.admit_call();
      return body(machine);
    });
  }

  // The same for a backend call that cannot fail. It does nothing in a forked child.
  template <class Body>
  static void call_quietly(Body body) noexcept {
    if (forked()) return;
    try {
      enter(body);
    } catch (const Violation&) {
      return;  // it has been recorded
    }
  }

  // Runs the releases that are due, outside the lock and on a new thread, as the driver may.
  static void run_releases();

  // True in a child forked after the machine started. Another thread may have held the lock then,
  // so `enter` throws there without touching it.
  static bool forked() noexcept;
  // Whether this thread is in `enter`, where what it allocates is not the library's.
  static bool entered() noexcept { return Inside::depth != 0; }
  // The calling thread's.
  static int& current_device() noexcept;

  // Counts a fallible backend call, and fails it if its turn has come.
  void admit_call();
  // Runs a step, letting go of the lock while a stall is in the way.
  void wait_for(Ticket ticket);
  void wake_waiters() { released_.notify_all(); }

  int device_count() const { return static_cast<int>(contexts_.size()); }
  // The device's live context, or nullptr. Throws if there is no such device.
  Context*& context_slot(int device);
  Context& start_context(int device);
  void reset(int device);
  // Throws if there is no such device.
  bool can_reach(int device, int peer);

  // The range of the allocation that starts at `pointer`, which must be this owner's.
  Range allocation_at(const void* pointer, Owner owner) const;
  // Frees it, with its pages. It is a violation if queued work still touches it.
  void free(Range range);

  std::vector<std::function<void()>> due_releases;  // of graphs that are gone
  Memory memory;
  Scheduler scheduler;
  Streams streams{scheduler};
  Counts counts;
  Fault fault;
  bool old_driver = false;
  bool has_pages = true;
  bool has_kernels = true;
  std::set<std::pair<int, int>> cut_links;  // a device, and one whose memory it cannot reach
  std::deque<std::string> violations;

 private:
  struct Inside {
    Inside() { ++depth; }
    ~Inside() { --depth; }
    static constinit inline thread_local int depth = 0;
  };

  explicit Machine(int device_count);
  static Machine& instance();

  std::mutex mutex_;
  std::condition_variable_any released_;
  std::vector<Context*> contexts_;
  std::vector<Context*> ended_contexts_;  // never destroyed, and so kept in a leak checker's sight
};

}  // namespace pk::sim
