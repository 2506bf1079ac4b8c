// Whether a copy is one that we can make exactly as the driver would. It only asks questions.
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

}  // namespace pk::preload
