// How much memory the work behind each key has needed.
#pragma once

#include <cstdint>

#include "pykernels.h"

namespace pk {

// `space` is PK_DEVICE or PK_PINNED.
uint64_t footprint(uint64_t key, pk_space space);
void set_footprint(uint64_t key, pk_space space, uint64_t bytes);
void raise_footprint(uint64_t key, pk_space space, uint64_t bytes);

}  // namespace pk
