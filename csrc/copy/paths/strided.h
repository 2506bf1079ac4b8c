#pragma once

#include "copy/layout/layout.h"
#include "copy/order/end.h"

namespace pk {

// Makes one copy, of any layout that is not empty, whichever way the plan says. Returns whether
// work is left in the stream.
bool copy_layout(const Layout& layout, const End& dst, const End& src, const Order& order,
                 Pinned pinned);

}  // namespace pk
