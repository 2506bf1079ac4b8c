// Carries out a layout, or a part of one, on the host.
#pragma once

#include <cstddef>

#include "copy/host/host_copy.h"
#include "copy/layout/layout.h"

namespace pk {

// Copies elements [first, first + count) of the iteration order, between host addresses that do
// not overlap. The layout is a simplified one or one of its sides. No other byte is written, and no
// other element read, so threads may copy disjoint ranges at once unless dst_overlaps_itself.
// Demoting is left to the caller.
void copy_range(const Layout& layout, size_t first, size_t count,
                Store store = Store::cached) noexcept;

// Copies a whole simplified layout, on several threads where that pays.
void copy_on_host(const Layout& layout);

// How many threads pay for the host's pass over a layout.
size_t threads_for(const Layout& layout);

}  // namespace pk
