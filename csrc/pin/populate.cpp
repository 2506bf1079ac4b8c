#include "pin/populate.h"

#include "base/host_memory.h"
#include "base/mappings.h"
#include "base/workers.h"

namespace pk {
namespace {

// The driver can refuse more than there is, while touching it would end in the out-of-memory
// killer. Finding out takes 0.2 ms, which small ranges are spared.
bool fits(size_t bytes) { return bytes < 128 * MiB || bytes <= host_memory().available; }

// Threads contend for the small pages of shared memory. With 16, pinning and freeing 4 MiB took
// twice the driver's time, 16 MiB the same, and 64 MiB three quarters.
bool small_shared_pages_pay(size_t bytes) { return bytes >= 32 * MiB && thread_count() > 1; }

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
  if (mapped->shared && !small_shared_pages_pay(memory.bytes)) return false;
  populate_in_parallel(memory.begin, memory.bytes,
                       mapped->shared ? Advice::not_ours : advise_callers(memory));
  return true;
}

bool populate_new_shared(Span memory) {
  if (!(shared_memory_collapses() || small_shared_pages_pay(memory.bytes)) || !fits(memory.bytes))
    return false;
  populate_shared(memory.begin, memory.bytes, Advice::not_ours);
  return true;
}

}  // namespace pk
