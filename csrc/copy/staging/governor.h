// How many threads a staged copy uses: the fewest that keep the link full. Pure.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "base/bytes.h"

namespace pk {

// The count is chosen again each time that the link has moved this much.
inline constexpr size_t kWindowBytes = 16 * MiB;

// With fewer chunks than this on the link, the host is close to keeping it waiting.
inline constexpr size_t kShortQueue = 3;

struct Progress {
  size_t bytes;
  double seconds;
};

// What a copy saw meanwhile.
struct Window {
  size_t threads;   // that it had, the caller's among them
  Progress host;    // with the time of all threads added up
  Progress link;    // without the time for which it had nothing to move
  bool link_short;  // whether its queue came close to that
};

// No faster than PCIe 4, as when other processes share it. Main memory keeps up with such a link,
// so an upload needs no help from the cache, and a wait between chunks is worth a sleep.
inline bool is_slow(Progress link) { return static_cast<double>(link.bytes) < 28e9 * link.seconds; }

inline size_t threads_after(const Window& window, size_t ceiling) {
  // Threads also wait for work, and the caller drives the link.
  constexpr double kMargin = 1.1;
  constexpr double kDriving = 0.3;
  const auto [host, link] = std::pair{window.host, window.link};
  if (host.bytes == 0) return window.threads;
  if (link.seconds <= 0) return ceiling;
  const double link_rate = static_cast<double>(link.bytes) / link.seconds;
  const double thread_rate = static_cast<double>(host.bytes) / host.seconds;
  // A short queue needs one more, to fill it again.
  const double needed =
      std::ceil(kMargin * link_rate / thread_rate + kDriving) + (window.link_short ? 1 : 0);
  return static_cast<size_t>(std::min(needed, static_cast<double>(ceiling)));
}

}  // namespace pk
