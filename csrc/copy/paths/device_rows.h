// A gather or a scatter whose arrays and indices are all on one device. A kernel checks the indices
// there, so that the host waits only for its verdict.
#pragma once

#include "copy/layout/layout.h"
#include "copy/order/order.h"

namespace pk {

// One end's indices, as the caller gave them.
struct GivenRows {
  Layout layout;  // they are its source
  End end;
  int64_t limit;  // the rows of the array that they pick from
};

// Queues the copy, after waiting for the stream. `order` has followed all ends; the two arrays do
// not overlap, nor does the destination overlap itself. One of `to` and `from` may be null.
//
// False, with nothing written, if the host has to look at the indices: where one is out of bounds,
// where a destination's row is named twice, or where the kernel cannot be used.
bool queue_checked_rows(Layout layout, const GivenRows* to, const GivenRows* from,
                        const Order& order);

}  // namespace pk
