// What the report has counted in this process, and its words for that.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "report.h"

namespace pk::preload {

struct Tally {
  void add(uint64_t more_calls, uint64_t more_bytes, uint64_t more_nanoseconds) {
    calls.fetch_add(more_calls, std::memory_order_relaxed);
    if (more_bytes != 0) bytes.fetch_add(more_bytes, std::memory_order_relaxed);
    nanoseconds.fetch_add(more_nanoseconds, std::memory_order_relaxed);
  }

  std::atomic<uint64_t> calls{0};
  std::atomic<uint64_t> bytes{0};
  std::atomic<uint64_t> nanoseconds{0};
};

struct Totals {
  Tally& operator[](Reason reason) { return passed[static_cast<size_t>(reason)]; }
  Tally& operator[](Activity activity) { return spent[static_cast<size_t>(activity)]; }

  uint64_t started = 0;
  std::array<Tally, 2> taken{};  // down, up
  std::array<Tally, static_cast<size_t>(Reason::failed) + 1> passed{};
  std::array<Tally, static_cast<size_t>(Activity::waiting) + 1> spent{};
  std::atomic<bool> reuses_buffers{false};
};

// Fills `room` with the report's lines, and returns their length. `failure` may be empty.
size_t describe(Totals& totals, bool hooked, const char* failure, std::span<char> room);

}  // namespace pk::preload
