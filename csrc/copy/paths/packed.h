// Sends many arrays over the link as one run of bytes.
#pragma once

#include <span>

#include "copy/layout/route.h"
#include "copy/order/batch.h"
#include "copy/order/order.h"

namespace pk {

// In every pair, the device's end is dense in the iteration order. Starts at once, in no order with
// any stream, and is complete on return.
void stage_packed(Context& context, Direction direction, const Batch& batch,
                  std::span<const Batch::Pair* const> pairs);

// The same for a batch that has only such uploads, but as upload_in_order.
bool upload_packed(const Order& order, const Batch& batch,
                   std::span<const Batch::Pair* const> pairs);

}  // namespace pk
