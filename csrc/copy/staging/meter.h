#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "copy/staging/governor.h"

namespace pk {

// Watches a copy's queue on the link, to fill in a Window.
class Meter {
 public:
  void queue_is(size_t chunks) {
    shortest_ = std::min(shortest_, chunks);
    if ((chunks == 0) == idle_) return;
    idle_ = chunks == 0;
    working_ += idle_ ? Clock::now() - start_ : start_ - Clock::now();  // the ends less the starts
  }

  void crossed(size_t bytes) { crossed_ += bytes; }
  bool is_full() const { return crossed_ >= kWindowBytes; }

  Window take(size_t threads, Progress host) {
    const Clock::duration passed = Clock::now() - start_;
    const std::chrono::duration<double> working = idle_ ? working_ : working_ + passed;
    // Earlier windows count for less and less. Processes that share a link take turns on it.
    link_ = {link_.bytes * 3 / 4 + crossed_, link_.seconds * 3 / 4 + working.count()};
    const Window window{threads, host, link_, shortest_ < kShortQueue};
    start_ += passed;
    working_ = {};
    crossed_ = 0;
    shortest_ = SIZE_MAX;
    return window;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
  Clock::duration working_{};
  bool idle_ = true;
  size_t crossed_ = 0;
  size_t shortest_ = SIZE_MAX;
  Progress link_{};
};

}  // namespace pk
