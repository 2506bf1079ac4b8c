#pragma once

#include "backend/backend.h"

namespace pk {

// Pages of ordinary private memory. The kernel supplies them at first touch, so a page that is
// "moved" is in fact given back at one address and taken anew at another.
Pages& host_pages();

// Host and device memory lie below the first of these. The 128 TiB between them are for dry pools.
inline constexpr uintptr_t kRealAddressesEnd = uintptr_t{1} << 49;
inline constexpr uintptr_t kDryAddressesEnd = kRealAddressesEnd + (uintptr_t{1} << 47);

// Addresses that never get any memory.
Pages& dry_pages();

}  // namespace pk
