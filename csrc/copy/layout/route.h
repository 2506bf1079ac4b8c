// The routes that a copy can take, and the choice for a contiguous one. Pure: it touches no memory
// and no device.
#pragma once

#include <cstdint>

#include "pykernels.h"

namespace pk {

enum class Direction : uint8_t { upload, download };

enum class Route : uint8_t {
  host,    // the CPU alone
  staged,  // the host fills or empties our slots, and the device does the rest

  // Only for contiguous copies.
  device,  // one transfer within device memory
  dma,     // one transfer between device and pinned memory
  driver,  // the driver's own single-threaded staging of pageable memory

  // Only for the others.
  fill,    // one host value to all of a device array
  kernel,  // a kernel reads one end and writes the other
  rows,    // the driver's 2-D copy, between pinned and device memory
  bounce,  // dense pinned memory crosses the link as it is, to or from a kernel
  relay    // between device arrays, through the host
};

// `threads` is asked only where it matters, since it costs system calls. On one thread, our
// staging downloads 15% slower than the driver's.
template <class Threads>
Route contiguous_route(pk_space dst, pk_space src, Threads threads) {
  if (dst != PK_DEVICE && src != PK_DEVICE) return Route::host;
  if (dst == src) return Route::device;
  if (dst == PK_PINNED || src == PK_PINNED) return Route::dma;
  return threads() > 1 ? Route::staged : Route::driver;
}

}  // namespace pk
