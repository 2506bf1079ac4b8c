// Moves host data that the device cannot reach by itself, at the speed of the link.
//
// The data travels in chunks, each through a pinned slot. The calling thread alone talks to the
// backend: it queues one transfer for each chunk, in a private stream. The host's side of a chunk
// is cut into pieces, which the caller and any workers claim one by one. Slots finish in any order,
// so a worker that loses its core holds up only its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/backend.h"
#include "base/bytes.h"
#include "copy/host/host_copy.h"
#include "copy/layout/route.h"
#include "copy/staging/pacing.h"
#include "copy/staging/slots.h"

namespace pk {

// What is being moved, seen as a run of bytes on the link.
class Payload {
 public:
  // Fills (upload) or empties (download) `slot`, which stands for these bytes of the run. Called
  // from several threads at once. `store` is the best way to fill it.
  virtual void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept = 0;
  // Queues the same bytes' move between `slot` and the device.
  virtual void on_device(const Slot& slot, size_t offset, size_t bytes) = 0;
  virtual Kernels kernels() const { return Kernels::none; }
  // The most that one call of on_host gets: a multiple of kPieceBytes.
  virtual size_t piece_bytes() const { return kPieceBytes; }
  // Whether to start no further chunk. The first is always started.
  virtual bool stops() const { return false; }

 protected:
  ~Payload() = default;
};

// Starts at once, in no order with any stream, and is complete on return. If it throws, nothing
// touches the payload any more. It uses up to `threads`, and returns the bytes moved, which are all
// unless the payload stops.
size_t stage(Context& context, Direction direction, Payload& payload, size_t bytes, size_t threads);

}  // namespace pk
