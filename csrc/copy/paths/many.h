#pragma once

#include <optional>

#include "copy/order/batch.h"
#include "copy/order/order.h"

namespace pk {

// Makes a batch's copies. `order` is that of its leader, and has followed all ends. Pairs on other
// devices are ordered by `stream` afresh, or with none start at once; they are complete on return.
// Returns whether work is left.
bool copy_batch(const Batch& batch, const Order& order, std::optional<pk_stream> stream,
                Pinned pinned);

// The same in no order with any stream, and complete on return: for a background copy.
void copy_batch_now(const Batch& batch);

}  // namespace pk
