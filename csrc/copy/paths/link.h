// Carries a layout between host and device, as a Wire plans it.
#pragma once

#include "backend/backend.h"
#include "copy/layout/plan.h"
#include "stream/stream.h"

namespace pk {

// Route::staged. Starts at once, in no order with any stream, and is complete on return.
void stage_layout(Context& context, const Layout& layout, Direction direction);

// Route::bounce. False, with nothing queued, if the device has no room for it.
bool queue_bounce(Stream& stream, const Wire& wire);

}  // namespace pk
