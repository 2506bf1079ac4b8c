// A stream as the library knows it. A caller's handle can be destroyed or reissued at any time;
// this object can be kept, and says how far the stream's work has come.
//
// A stream is *durable* if its handle may be used at any time: the legacy stream, ours, and
// registered ones. Any other handle is used only while the caller vouches for it.
//
// An *epoch* numbers the work queued so far. A free stamps its memory with one, and another stream
// may have that memory once passed() has reached it. On a durable stream a stamp only reads the
// open epoch, and the event is recorded when somebody polls. On any other it must record the event
// at once. passed() only rises, and never reaches an epoch whose work may still be running. A
// stream whose context has ended passes every epoch at the next poll.
//
// `marks_` guards the events that stand for epochs. It is not held while waiting, and poll() gives
// up if it is taken. passed() and a durable stream's stamp() take no lock.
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
  // If not, the caller vouches for the handle during the call that named it, and from
  // pk_record_stream to pk_free.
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

  // Call this before the handle is destroyed or unregistered. It fences the work so far, which from
  // then on stands for the stream, and waits until no other thread is using the handle.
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
