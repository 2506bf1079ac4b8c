// Reserved addresses with pages mapped into them. Idle pages move to where a hole is needed, so
// fragmentation costs only addresses.
#pragma once

#include <memory>

#include "pool/backing/backing.h"

namespace pk {

// For pageable memory, or that of a device with virtual memory management.
std::unique_ptr<Backing> make_paged_backing(Books& books);

}  // namespace pk
