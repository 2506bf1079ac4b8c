// What PYKERNELS_REPORT prints at exit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pk::preload {

// Why a copy went to the driver.
enum class Reason : uint8_t {
  none,
  small,
  pinned,
  managed,
  one_side,
  captured,
  other_context,
  no_link,
  layout,
  busy,
  unclassified,
  one_thread,
  failed,
};

bool reporting();
uint64_t nanoseconds_now();

void note_taken(bool upload, size_t bytes, uint64_t nanoseconds);
void note_passed(Reason reason, size_t bytes);
// Only the first failure is shown in the report.
void note_failure(const char* message);
// Records that the program has been given a stand-in, which helps to say why nothing was taken.
void note_hooked();

}  // namespace pk::preload
