#pragma once

#include "pool/lifetime/hold.h"

namespace pk {

// The block around memory that a caller lends to a workspace. Foreign memory gets one for as long
// as it is held, so that work on it is tracked as on ours. Throws unless all of it is in `space`.
Hold hold_lent_memory(void* memory, size_t bytes, pk_space space);

}  // namespace pk
