// The routes that a copy can take, and the choice for a contiguous one. Pure: it touches no memory
// and no device.
#pragma once

#include <cstdint>
#include <optional>

#include "pykernels.h"

namespace pk {

enum class Direction : uint8_t { upload, download };

enum class Route : uint8_t {
  host,    // the CPU alone
  staged,  // the host fills or empties our slots, and the device does the rest

  // Only for contiguous copies.
  device,   // one transfer within device memory
  peer,     // one transfer between two devices
  dma,      // one transfer between device and pinned memory, which is left in the stream
  driver,   // the driver's synchronous copy, which stages pageable memory on one thread
  unknown,  // it depends on what a foreign end is, so the driver must be asked that

  // Only for the others.
  fill,    // one host value to all of a device array
  kernel,  // a kernel reads one end and writes the other
  rows,    // the driver's 2-D copy, between pinned and device memory
  bounce,  // dense pinned memory crosses the link as it is, to or from a kernel
  relay    // between device arrays, through the host
};

// What is known of a contiguous copy.
struct Contiguous {
  std::optional<pk_space> dst, src;  // none for foreign memory that has not been looked up
  bool two_devices;                  // whether the ends are, or may be, on different devices
  bool queued = false;               // whether a pinned end may be left to the stream
  bool stageable = true;             // false if only the driver may touch these ends
};

// `threads` gives the number that could stage the copy. It is called only where that matters, since
// it costs system calls. On one thread, our staging downloads 15% slower than the driver's.
template <class Threads>
Route contiguous_route(const Contiguous& copy, Threads threads) {
  const auto& [dst, src, two_devices, queued, stageable] = copy;
  if (!dst || !src) return two_devices || threads() > 1 ? Route::unknown : Route::driver;
  if (dst != PK_DEVICE && src != PK_DEVICE) return Route::host;
  if (dst == src) return two_devices ? Route::peer : Route::device;
  if (dst == PK_PINNED || src == PK_PINNED) return queued ? Route::dma : Route::driver;
  return threads() > 1 && stageable ? Route::staged : Route::driver;
}

}  // namespace pk
