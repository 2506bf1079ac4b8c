// Our queued copies on foreign memory, which has no block to remember them. Later calls find them
// by address.
#pragma once

#include "copy/order/end.h"

namespace pk {

// The work up to `fence` touches those of the ends that are foreign.
void note_foreign_work(Ends ends, const StreamRef& stream, const Fence& fence);

// What may still touch the span, in other streams than `own`.
Uses pending_foreign_work(Span span, const Stream* own);

}  // namespace pk
