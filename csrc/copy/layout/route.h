// Which way a contiguous copy goes. Pure: it touches no memory and no device.
#pragma once

#include <cstdint>

#include "pykernels.h"

namespace pk {

enum class Direction : uint8_t { upload, download };

enum class Route : uint8_t {
  host,    // the CPU alone
  device,  // one transfer within device memory
  dma,     // one transfer between device and pinned memory
  driver,  // the driver's own single-threaded staging of pageable memory
  staged   // ours
};

// `threads` is asked only where it matters, since it costs system calls. On one thread, our
// staging downloads 15% slower than the driver's.
template <class Threads>
Route choose_route(pk_space dst, pk_space src, Threads threads) {
  if (dst != PK_DEVICE && src != PK_DEVICE) return Route::host;
  if (dst == src) return Route::device;
  if (dst == PK_PINNED || src == PK_PINNED) return Route::dma;
  return threads() > 1 ? Route::staged : Route::driver;
}

}  // namespace pk
