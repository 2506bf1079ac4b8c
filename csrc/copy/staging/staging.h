// Moves host data that the device cannot reach by itself, at the speed of the link.
//
// The data travels in chunks, each through a pinned slot. The calling thread alone talks to the
// backend: it queues one transfer for each chunk, in a private stream. The host's side of a chunk
// is cut into pieces, which the caller and any workers claim one by one. Slots finish in any order,
// so a worker that loses its core holds up only its own.
#pragma once

#include <cstddef>

#include "backend/backend.h"
#include "copy/layout/route.h"
#include "copy/staging/payload.h"

namespace pk {

// Starts at once, in no order with any stream, and is complete on return. If it throws, nothing
// touches the payload any more. It uses up to `threads`, and returns the bytes moved, which are all
// unless the payload stops.
size_t stage(Context& context, Direction direction, Payload& payload, size_t bytes, size_t threads);

}  // namespace pk
