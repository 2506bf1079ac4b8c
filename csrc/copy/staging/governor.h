// How many threads a staged copy uses: the fewest that keep the link full. Pure.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "base/bytes.h"

namespace pk {

// The count is chosen again after each this many bytes: a few slots, so that their starts and ends
// average out.
inline constexpr size_t kWindowBytes = 16 * MiB;

// What a copy saw while it moved those bytes.
struct Window {
  size_t threads;    // that it had, the caller's among them
  double seconds;    // that passed
  double busy;       // seconds that they spent on its bytes, added up
  double link_idle;  // seconds for which the link had nothing to move
  bool link_short;   // whether its queue came close to that
};

inline size_t threads_after(const Window& window, size_t ceiling) {
  constexpr double kMargin = 1.05;
  // Had the link never waited, the same work would have had to fit in the time that it ran.
  const double link_seconds = window.seconds - window.link_idle;
  if (link_seconds * static_cast<double>(ceiling) <= window.busy) return ceiling;
  const auto needed = static_cast<size_t>(std::ceil(kMargin * window.busy / link_seconds));
  // The queue hides a lack of threads for a while, and keeps a surplus busy as they refill it.
  const size_t threads =
      window.link_short ? std::max(needed, window.threads + 1) : std::min(needed, window.threads);
  return std::clamp<size_t>(threads, 1, ceiling);
}

}  // namespace pk
