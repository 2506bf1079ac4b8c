#include "pin/populate.h"

#include "base/host_memory.h"
#include "base/mappings.h"

namespace pk {
namespace {

// The driver can refuse more than there is, while touching it would end in the out-of-memory
// killer. Finding out takes 0.2 ms, which small ranges are spared.
bool fits(size_t bytes) { return bytes < 128 * MiB || bytes <= host_memory().available; }

bool is_mostly_present(Span memory) {
  constexpr size_t kSamples = 8;
  for (size_t sample = 0; sample < kSamples; ++sample) {
    if (faults(memory.begin + memory.bytes / (2 * kSamples) * (2 * sample + 1), Access::write))
      return false;
  }
  return true;
}

}  // namespace

bool populate_for_pinning(Span memory) {
  if (memory.bytes < 2 * kHugePage || is_mostly_present(memory)) return false;
  const auto mapped = what_is_mapped(memory);
  if (!mapped || !mapped->writable || !mapped->in_memory || !fits(memory.bytes)) return false;
  populate_in_parallel(memory.begin, memory.bytes);
  return true;
}

bool populate_new_shared(Span memory) {
  if (!fits(memory.bytes)) return false;
  populate_shared(memory.begin, memory.bytes);
  return true;
}

}  // namespace pk
