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

// A copy of up to four windows keeps all its threads, and is not timed. Sending some to sleep for
// its second half made a download of 64 MiB 3 to 26% slower.
inline bool is_governed(size_t bytes) { return bytes > 4 * kWindowBytes; }

// With fewer chunks than this on the link, the host is close to keeping it waiting.
inline constexpr size_t kShortQueue = 3;

// A download that has more than this waiting for the host is running out of slots.
inline constexpr size_t kMostUndelivered = 24 * MiB;

struct Progress {
  size_t bytes;
  double seconds;
};

// What a copy saw meanwhile.
struct Window {
  size_t threads;      // that it had, the caller's among them
  Progress host;       // with the time of all threads added up
  Progress link;       // without the time for which it had nothing to move
  size_t queue;        // the fewest chunks on it
  size_t undelivered;  // bytes that it has brought, and that wait for the host
  size_t coming;       // bytes that it has yet to bring
};

// No faster than PCIe 4, as when other processes share it. Main memory keeps up with such a link,
// so an upload needs no help from the cache, and a wait between chunks is worth a sleep.
inline bool is_slow(Progress link) { return static_cast<double>(link.bytes) < 28e9 * link.seconds; }

inline size_t threads_after(const Window& window, size_t ceiling) {
  // The caller also drives the link.
  constexpr double kDriving = 0.3;
  const auto [host, link] = std::pair{window.host, window.link};
  // Rates do not show a thread that waits for a core, so a host that falls behind gets them all.
  // A slow link leaves time to catch up, and a shared one empties the queue at each of its turns.
  const bool behind = window.queue == 0 || window.undelivered > kMostUndelivered;
  if ((behind && !is_slow(link)) || link.seconds <= 0) return ceiling;
  if (host.bytes == 0) return window.threads;
  const double link_rate = static_cast<double>(link.bytes) / link.seconds;
  const double thread_rate = static_cast<double>(host.bytes) / host.seconds;
  // The host should be done when the link is.
  const double catching_up = static_cast<double>(window.undelivered) /
                             static_cast<double>(std::max(window.coming, kWindowBytes));
  const double rate = (1 + catching_up) * link_rate;
  // A short queue needs one more, to fill it again.
  const double refill = window.queue < kShortQueue ? 1 : 0;
  const double needed = std::ceil(rate / thread_rate + kDriving) + refill;
  return static_cast<size_t>(std::min(needed, static_cast<double>(ceiling)));
}

}  // namespace pk
