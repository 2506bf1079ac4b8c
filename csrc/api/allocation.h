#pragma once

#include "base/error.h"
#include "copy/order/background.h"
#include "pool/calls/defaults.h"

namespace pk {

// A pool knows nothing of background copies, which may be all that holds the memory it lacks.
template <class Allocate>
auto outwaiting_copies(Allocate allocate) {
  try {
    return allocate();
  } catch (const Error& error) {
    if (error.code() != PK_ERROR_OUT_OF_MEMORY || !await_background_holders()) throw;
  }
  return allocate();
}

}  // namespace pk
