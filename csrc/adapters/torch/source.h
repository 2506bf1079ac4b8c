// Where torch's memory comes from: the pool that the thread has chosen, or the default one.
#pragma once

#include "pykernels.h"

namespace pk::torch {

// For this thread. NULL is the default pool. Returns the earlier choice.
pk_pool* choose_pool(int device, pk_pool* pool);

// Throws for a failure, as torch's own allocator does.
void require(pk_status status);

// As in torch's allocator, the block's memory later serves another stream only after a device-wide
// fence.
void* take(size_t bytes, int device, pk_stream stream);

// The same for a segment of torch's own allocator.
void* take_segment(size_t bytes, int device, pk_stream stream);

// Frees what those two gave. PK_STREAM_HOME is in stream order on torch's own streams, and touches
// no handle that may have been destroyed. torch has no way to hear of a failure, so if the driver
// fails, the block comes back after a device-wide fence instead.
inline void give_back(void* block) {
  if (pk_free(block, PK_STREAM_HOME) != PK_SUCCESS) pk_free(block, PK_STREAM_UNKNOWN);
}

// Trims every pool that torch has used. Not for use during a capture.
void trim();

}  // namespace pk::torch
