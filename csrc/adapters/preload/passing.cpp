#include "passing.h"

#include <algorithm>
#include <cerrno>

namespace pk::preload {
namespace {

// In nanoseconds. An event in an idle stream takes a few microseconds, and the end of a pageable
// upload runs for about 0.1 ms after its call.
constexpr uint64_t kIdleWithin = 20'000;
constexpr uint64_t kEndsWithin = 300'000;

// Whether the call may block, in a stream that is safe to ask.
bool may_wait(const Copy& copy, Reason reason) {
  if (reason == Reason::pinned) return !copy.async;
  return reason == Reason::observed || reason == Reason::one_thread || reason == Reason::busy ||
         reason == Reason::no_link || reason == Reason::layout;
}

bool is_capturing(const Driver& cu, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return cu.stream_capturing(stream, &status) != CUDA_SUCCESS ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

PassedCopy::PassedCopy(const Copy& copy, Reason reason) : copy_(copy), reason_(reason) {
  if (!reporting()) return;
  const int saved = errno;
  if (copy.refusal == Reason::none && may_wait(copy, reason)) cu_ = driver();
  if (cu_ != nullptr && cu_->event_interval != nullptr) {
    const Relaxed scope(*cu_);
    behind_work_ = !is_capturing(*cu_, copy.stream) && !mark(before_, kIdleWithin);
  }
  errno = saved;
  start_ = nanoseconds_now();
}

PassedCopy::~PassedCopy() {
  if (!reporting()) return;
  const uint64_t call = nanoseconds_now() - start_;
  const int saved = errno;
  const uint64_t copying = std::min(call, time_of_copy(call));
  errno = saved;
  note_passed(reason_, copy_.bytes(), copying);
  if (copying < call) note_time(Activity::waiting, call - copying);
}

// Records a new event, and returns whether the stream passed it within `patience`.
bool PassedCopy::mark(CUevent& event, uint64_t patience) const {
  if (cu_->event_create(&event, CU_EVENT_DEFAULT) != CUDA_SUCCESS ||
      cu_->event_record(event, copy_.stream) != CUDA_SUCCESS) {
    return false;
  }
  return poll_event(*cu_, event, patience) == CUDA_SUCCESS;
}

uint64_t PassedCopy::time_of_copy(uint64_t call) {
  // Events would cost more than a small copy, which alone takes under 50 us and 1 ns a byte.
  if (reason_ == Reason::small) return 50'000 + copy_.bytes();
  if (before_ == nullptr) return call;
  const Relaxed scope(*cu_);
  // If the earlier work is not over even now, the call did not wait for it.
  float milliseconds = 0;
  const bool known = behind_work_ && cu_->event_query(before_) == CUDA_SUCCESS &&
                     mark(after_, kEndsWithin) &&
                     cu_->event_interval(&milliseconds, before_, after_) == CUDA_SUCCESS;
  for (CUevent event : {before_, after_}) {
    if (event != nullptr) cu_->event_destroy(event);
  }
  return known ? static_cast<uint64_t>(milliseconds * 1e6F) : call;
}

}  // namespace pk::preload
