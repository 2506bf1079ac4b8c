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
  batch,
  unclassified,
  one_thread,
  observed,
  failed,
};

// What a thread of the program spends time on, inside the driver's calls or ours.
enum class Activity : uint8_t {
  taken_copy,
  passed_copy,
  quick_pinning,
  plain_pinning,
  unpinning,
  allocation,
  freeing,
  waiting,
};

// These two may be called before any constructor has run.
bool reporting();
bool observing();  // PYKERNELS_OBSERVE: every call is left to the driver

uint64_t nanoseconds_now();

// For one call. This and the next do nothing without a report.
void note_time(Activity activity, uint64_t nanoseconds, size_t bytes = 0);
// A large copy has this pageable end. One that comes again and again is worth pinning.
void note_pageable(uintptr_t address, size_t bytes);

void note_taken(bool upload, size_t bytes, uint64_t nanoseconds);
void note_passed(Reason reason, size_t bytes, uint64_t nanoseconds, size_t copies = 1);
// Only the first failure is shown in the report.
void note_failure(const char* message);
// Records that the program has been given a stand-in, which helps to say why nothing was taken.
void note_hooked();

}  // namespace pk::preload
