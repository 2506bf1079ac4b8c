// What the kernel has mapped at the caller's addresses.
#pragma once

#include <optional>

#include "base/bytes.h"

namespace pk {

// Each holds for the whole range.
struct Mapped {
  bool readable = true;
  bool writable = true;
  bool in_memory = true;  // no file on a disk, and no device, is behind it
  bool shared = false;    // this one holds if any part is shared
};

// It reads the process's list of mappings, which can take a millisecond. Nothing without /proc.
std::optional<Mapped> what_is_mapped(Span range);

}  // namespace pk
