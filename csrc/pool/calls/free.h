#pragma once

#include "pykernels.h"

namespace pk {

// As pk_free.
void free_block(void* pointer, pk_stream stream);
// As the flat ABI's _Free.
void wait_and_free(void* pointer);

}  // namespace pk
