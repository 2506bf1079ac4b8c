// A staged upload in the caller's stream. It returns once its source is in the slots, and leaves
// its last transfers, the tail, for the stream to follow. The thread's next upload in that stream
// fills a slot meanwhile, so in a run of uploads the link hardly rests.
#pragma once

#include "copy/order/order.h"
#include "copy/staging/payload.h"

namespace pk {

// Starts after the stream's earlier work. Returns whether a tail is left in the stream, which our
// blocks among `ends` then remember.
bool upload_in_order(const Order& order, Ends ends, Payload& payload, size_t bytes, size_t threads);

}  // namespace pk
