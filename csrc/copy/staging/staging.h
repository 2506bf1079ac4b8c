// Moves host data that the device cannot reach by itself, at the speed of the link.
//
// The data travels in chunks, each through a pinned slot. The calling thread alone talks to the
// backend: it queues one transfer for each chunk, in a private stream. The host's side of a chunk
// is cut into pieces, which the caller and any workers claim one by one. Slots finish in any order,
// so a worker that loses its core holds up only its own.
//
// Invariant: a queued transfer waits for nothing but the link. All copies of a device share the
// slots, so one that stood behind a caller's kernel would hold up the rest.
#pragma once

#include <cstddef>
#include <optional>

#include "backend/backend.h"
#include "copy/layout/route.h"
#include "copy/staging/payload.h"
#include "stream/fence.h"

namespace pk {

// Starts at once, in no order with any stream, and is complete on return. If it throws, nothing
// touches the payload any more. It uses up to `threads`, and returns the bytes moved, which are all
// unless the payload stops.
size_t stage(Context& context, Direction direction, Payload& payload, size_t bytes, size_t threads);

// The same for an upload, but it returns once the last chunk is queued. The result is the upload's
// tail: the end of the transfers that are still on the link. It is empty if none is left.
Fence start_upload(Context& context, Payload& payload, size_t bytes, size_t threads);

// The same while an earlier upload's `tail` is still crossing, for a payload that can_compare().
// It fills a first slot at once, but sends nothing before `earlier`, a fence that follows that tail
// in the caller's stream. If that fence is not passed right after the tail, the stream has other
// work, which may be long, and it gives up with nothing sent.
//
// Even so, a host function or a kernel that the stream follows may have written the source
// meanwhile. So what was read early is compared with the source, and if they differ all is sent
// again.
std::optional<Fence> start_upload_behind(const Fence& tail, const Fence& earlier, Context& context,
                                         Payload& payload, size_t bytes, size_t threads);

}  // namespace pk
