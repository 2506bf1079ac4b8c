#pragma once

#include "copy/layout/layout.h"
#include "copy/order/order.h"

namespace pk {

// Makes one copy, of any layout that is not empty, by the route that the plan gives. Returns
// whether work is left in the stream.
bool copy_layout(const Layout& layout, const End& dst, const End& src, const Order& order,
                 Pinned pinned);

}  // namespace pk
