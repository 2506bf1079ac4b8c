#pragma once

#include <cstdint>

#include "pykernels.h"

namespace pk::cp2k {

// The "Used" of the report, for PK_PINNED or PK_DEVICE.
uint64_t used_with_idle_chunks(pk_space space);

}  // namespace pk::cp2k
