// A stream as the library knows it. A handle can die or be reissued at any time; this can be kept.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "backend/backend.h"
#include "base/lock.h"
#include "stream/epoch.h"
#include "stream/fence.h"

namespace pk {

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(Context& context, StreamHandle handle, uint64_t id, bool durable)
      : context_(context), handle_(handle), id_(id), durable_(durable) {}

  Context& context() const { return context_; }
  StreamHandle handle() const { return handle_; }
  uint64_t id() const { return id_; }
  bool legacy() const { return handle_ == nullptr; }
  // Whether the stream can be asked at any time. If not, only while the caller vouches for the
  // handle: during the call that named it, or from pk_record_stream to pk_free.
  bool durable() const { return durable_; }
  bool closed() const { return closed_; }
  // A closed stream stands only for the work it had then, even if its handle lives on.
  bool same_as(const Stream& other) const {
    return this == &other ||
           (id_ == other.id_ && &context_ == &other.context_ && !closed_ && !other.closed_);
  }

  Capture capture() const { return context_.capture(handle_); }
  // Unlike capture(), safe on a stream that has been closed or lost.
  bool capturing();
  // Throws unless work can be sent here, and run now. `action` completes "Cannot ...".
  void require_no_capture(const char* action) const;

  // The work now in the stream, or all it ever had if it is closed. Nothing during a capture.
  std::optional<Fence> fence();

  // The epoch of the work now in the stream, which is not capturing. For a durable stream this is
  // free, since its event can wait until someone asks; for another it records one.
  Epoch stamp() { return durable_ ? open_.load() : stamp_with_event(); }
  Epoch passed() const { return passed_.load(); }
  // For a durable stream: ends the present epoch, which the caller passes once it has waited.
  Epoch end_epoch() { return open_++; }
  void pass(Epoch epoch);
  // These try to raise passed() to `epoch`, which a capture on the stream can prevent.
  void poll(Epoch epoch);
  void wait(Epoch epoch);
  // For a stream that is not durable: a fence at or after the epoch.
  Fence fence_after(Epoch epoch) { return mark_after(epoch).fence; }

  // Waits for the work now in the stream.
  void synchronize();
  // Goes before a call in which the driver waits for that work: see poll_before_waiting.
  void catch_up_if_interruptible();

  // The handle is about to die.
  void close();

 private:
  class Visit;
  struct Mark {
    Fence fence;
    Epoch epoch = 0;  // 0: no mark
  };

  Epoch stamp_with_event();
  bool watch_latest();
  Mark mark_after(Epoch epoch);

  Context& context_;
  StreamHandle handle_;
  uint64_t id_;
  bool durable_;

  std::atomic<bool> closed_{false};
  std::atomic<int> visitors_{0};  // calls on the handle that close() must outwait
  Fence last_;                    // set before closed_

  std::atomic<Epoch> open_{1};
  std::atomic<Epoch> passed_{0};
  Lock marks_;
  Mark watched_;  // stays put until it is passed, so that a busy stream still makes progress
  Mark latest_;   // only if not durable
};

// Later work in `stream` waits for the work now in `other`.
void order_after(Stream& stream, Stream& other);

}  // namespace pk
