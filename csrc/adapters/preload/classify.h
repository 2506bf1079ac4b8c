// Whether a call is one that we can speed up with the driver's own result. It only asks questions.
#pragma once

#include "copy.h"
#include "driver.h"

namespace pk::preload {

struct Verdict {
  Reason refusal;
  bool upload = false;
};

// Accepts only a valid copy between pageable memory and plain memory of the current device, in a
// stream of that device's primary context that is not capturing.
Verdict classify(const Driver& cu, const Copy& copy);

// Whether the copy can be made as two that meet at this host address. The driver takes a range with
// registered memory in its middle, and refuses one that begins there and runs on.
bool can_split_at(const Driver& cu, uintptr_t address);

// Whether the driver is about to lock these pages, or new ones if `memory` is nullptr, as far as
// questions can tell.
bool would_pin(const Driver& cu, const void* memory, size_t bytes);

}  // namespace pk::preload
