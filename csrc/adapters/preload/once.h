#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>

namespace pk::preload {

// A table of functions that is filled at first need. No lock is held while it is looked up: that
// takes the loader's, and the caller may have that one already.
template <class Table>
class Once {
 public:
  // find(table) says whether it is complete. After a failure it is not tried again.
  template <class Find>
  const Table* get(Find find) {
    State state = state_.load(std::memory_order_acquire);
    if (state == State::empty) {
      Table found{};
      const bool complete = find(found);
      if (state_.compare_exchange_strong(state, State::filling)) {
        table_ = found;
        state_.store(complete ? State::ready : State::failed, std::memory_order_release);
      }
    }
    // Bounded, since a fork may have left the filling thread behind.
    for (int tries = 0; tries < 100 && state_ == State::filling; ++tries) sched_yield();
    return state_ == State::ready ? &table_ : nullptr;
  }

 private:
  enum class State : uint8_t { empty, filling, ready, failed };

  std::atomic<State> state_{State::empty};
  Table table_{};
};

}  // namespace pk::preload
