// The caller's memory, pinned where it is.
#pragma once

#include "base/bytes.h"

namespace pk {

// As pk_pin and pk_unpin.
void pin_in_place(Span memory);
void unpin(const void* pointer);

}  // namespace pk
