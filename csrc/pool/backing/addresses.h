// How many addresses a paged zone reserves at a time. A block cannot span two reservations, so a
// pool takes plenty, unless the process is running short.
#pragma once

#include <cstddef>

#include "heap/zone.h"
#include "pool/books/setup.h"

namespace pk {

// For a block of `size`, in a pool with this limit, or 0. Both sizes are whole pages of the zone.
size_t next_reservation(const PoolSetup& setup, const Zone& zone, size_t size, size_t limit);
// Whether the process has a limit on addresses that makes unused ones worth giving back.
bool addresses_are_scarce(const PoolSetup& setup);
// Of all pools.
void count_reserved_addresses(ptrdiff_t change);

}  // namespace pk
