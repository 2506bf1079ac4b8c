#pragma once

#include <array>

#include "copy/order/end.h"
#include "stream/streams.h"

namespace pk {

// When a copy between device and pinned memory returns.
enum class Pinned : uint8_t { complete, queued };

// How the host's waiting differs from pk_memcpy's.
struct Waits {
  bool for_uploads = false;           // staged ones are complete on return, as in the flat ABI
  bool for_all = false;               // no work is ever left in the stream
  bool not_for_earlier_work = false;  // a busy stream gives PK_ERROR_NOT_READY instead
};

// Whether a new fence has no work to wait for. Even in an idle stream it takes a few microseconds.
bool passes_at_once(const Fence& earlier);

// Where a copy stands among the caller's streams.
class Order {
 public:
  // In no stream: for a copy on the host that may start now.
  Order() = default;
  Order(pk_stream handle, const End& dst, const End& src, Waits waits = {});

  bool may_leave_upload() const { return !complete_ && !finishes_uploads_; }

  // None for a copy on the host while no GPU work can be pending.
  Stream* stream() const { return stream_.get(); }
  const StreamRef& shared_stream() const { return stream_; }
  // The stream that the caller named, which is another if it cannot reach the memory.
  const StreamRef& named_stream() const { return callers_ ? callers_ : stream_; }
  Context& context() const { return stream_->context(); }
  StreamHandle handle() const { return stream_->handle(); }
  bool capturing() const { return capturing_; }

  // Puts the pending work of these ends, as far as we know it, before the copy.
  void follow(Ends ends) const;

  // For copies that need the host: throws under capture, else waits for the earlier work.
  void wait_for_stream() const;
  void require_no_capture() const;
  // Waits for nothing, but refuses a busy stream if the caller asked for that.
  void require_ready() const;

  // Runs steps that queue work. If one fails, what the others queued does not outlive the call.
  template <class Steps>
  void queue(Steps steps) const {
    try {
      steps();
    } catch (...) {
      // Unlike wait_for_stream, this needs no host memory.
      if (stream_ && !capturing_) context().synchronize_stream(handle());
      throw;
    }
  }

  // For work left in the stream: our blocks at both ends remember it. With PK_STREAM_ANY, or if
  // the host can see an end, this waits for it instead. Returns whether any is left.
  bool leave_queued(Ends ends) const;
  bool leave_queued(const End& dst, const End& src) const {
    return leave_queued(std::array{&dst, &src});
  }

 private:
  template <class Visit>
  void for_other_streams(Visit visit) const;
  void wait_for_queued() const;

  int src_device_ = -1;
  StreamRef stream_;
  StreamRef callers_;
  bool complete_ = true;
  bool capturing_ = false;
  bool finishes_uploads_ = false;
  bool refuses_if_busy_ = false;
};

}  // namespace pk
