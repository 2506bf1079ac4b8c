#include "stream/stream.h"

#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/wait.h"

namespace pk {

// Counts a thread that is using the handle, so that close() can wait for it.
class Stream::Visit {
 public:
  explicit Visit(Stream& stream) : stream_(stream) { ++stream_.visitors_; }
  ~Visit() { --stream_.visitors_; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

 private:
  Stream& stream_;
};

bool Stream::capturing() {
  if (legacy() || !context_.alive()) return false;
  const Visit visit(*this);
  return !closed_ && capture() == Capture::active;
}

void Stream::require_no_capture(const char* action) const {
  const Capture state = capture();
  if (state == Capture::none) return;
  fail(PK_ERROR_CAPTURING, "Cannot %s %s.", action,
       state == Capture::active ? "on a stream that is capturing a graph"
                                : "on the legacy stream while a blocking stream captures a graph");
}

std::optional<Fence> Stream::fence() {
  if (!context_.alive() || backend().host_only()) return Fence();
  const Visit visit(*this);
  if (closed_) return last_;
  if (capture() != Capture::none) return std::nullopt;
  Fence now(context_, handle_);
  // Another thread may have begun a capture in between, and a captured event must not be queried.
  if (capture() != Capture::none) return std::nullopt;
  return now;
}

Epoch Stream::stamp_with_event() {
  const Guard guard(marks_);
  if (latest_.fence) {
    latest_.fence.renew(handle_);
  } else {
    latest_.fence = Fence(context_, handle_);
  }
  latest_.epoch = open_.load(std::memory_order_relaxed);
  open_.store(latest_.epoch + 1, std::memory_order_relaxed);
  return latest_.epoch;
}

bool Stream::watch_latest() {
  if (!durable_) {
    if (latest_.epoch != 0) watched_ = std::exchange(latest_, {});
  } else {
    // Whoever was given this epoch had queued their work by then, so the fence follows it.
    const Epoch epoch = end_epoch();
    if (auto now = fence()) watched_ = {std::move(*now), epoch};
  }
  return watched_.epoch != 0;
}

void Stream::pass(Epoch epoch) {
  Epoch seen = passed_;
  while (seen < epoch && !passed_.compare_exchange_weak(seen, epoch)) {
  }
}

void Stream::poll(Epoch epoch) {
  if (passed() >= epoch) return;
  if (!context_.alive()) return pass(UINT64_MAX);
  const std::unique_lock guard(marks_, std::try_to_lock);
  while (guard && passed() < epoch && (watched_.epoch != 0 || watch_latest()) &&
         watched_.fence.done()) {
    pass(std::exchange(watched_, {}).epoch);
  }
}

Stream::Mark Stream::mark_after(Epoch epoch) {
  const Guard guard(marks_);
  if (watched_.epoch < epoch && passed() < epoch) watch_latest();
  return watched_;
}

void Stream::wait(Epoch epoch) {
  poll(epoch);
  if (passed() >= epoch) return;
  const Mark mark = mark_after(epoch);
  mark.fence.wait();
  pass(mark.epoch);
}

// Noting the wait keeps freed memory usable during a capture, when the stream cannot be asked.
void Stream::synchronize() {
  require_no_capture("wait for work");
  const Epoch epoch = durable_ ? end_epoch() : 0;
  catch_up_if_interruptible();
  context_.synchronize_stream(handle_);
  pass(epoch);
}

void Stream::catch_up_if_interruptible() {
  if (!interruptible() || context_.idle(handle_)) return;
  const Fence now(context_, handle_);
  poll_before_waiting([&] { return now.done(); }, context_.sleeps_in_waits());
}

void Stream::close() {
  if (closed_) return;
  const auto last = fence();
  if (!last) fail(PK_ERROR_CAPTURING, "Cannot let go of a stream that is capturing a graph.");
  last_ = *last;
  closed_ = true;
  if (context_.alive()) wait_until([&] { return visitors_ == 0; });
}

void order_after(Stream& stream, Stream& other) {
  if (stream.same_as(other)) return;
  // Two streams of one capture may be ordered; a wait across a capture's edge would spoil it.
  if (const Capture own = stream.capture(); own != other.capture() || own == Capture::barred) {
    stream.require_no_capture("wait for outside work");
    other.require_no_capture("wait for work");
  }
  Fence(other.context(), other.handle()).precede(stream.context(), stream.handle());
}

}  // namespace pk
