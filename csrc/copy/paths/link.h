// Carries a layout between host and device, as a Wire plans it.
#pragma once

#include "backend/backend.h"
#include "copy/layout/plan.h"
#include "copy/order/order.h"
#include "stream/stream.h"

namespace pk {

// Route::staged. Starts at once, in no order with any stream, and is complete on return.
void stage_layout(Context& context, const Layout& layout, Direction direction);

// The same for an upload, but as upload_in_order.
bool upload_layout(const Order& order, Ends ends, const Layout& layout);

// Route::bounce. False, with nothing queued, if the device has no room for it.
bool queue_bounce(Stream& stream, const Wire& wire);

}  // namespace pk
