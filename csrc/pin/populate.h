// Gives the caller's memory its pages on our threads, ahead of a driver that would take each fault
// itself, on one thread and a small page at a time.
#pragma once

#include "base/bytes.h"

namespace pk {

// As pk_populate, without and with PK_POPULATE_NEW_SHARED. They return whether they acted.
bool populate_for_pinning(Span memory);
bool populate_new_shared(Span memory);

}  // namespace pk
