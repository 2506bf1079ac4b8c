// The two ends of a copy, and the stream that orders it.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "copy/layout/layout.h"
#include "pool/hold.h"
#include "stream/fence.h"
#include "stream/streams.h"

namespace pk {

// Our block that holds a range, or none if the memory is foreign. Throws if the range is null,
// wraps around, has been freed, or leaves the block around `anchor`: the address that the caller
// gave. `role` names it in messages: "source".
Hold find_block(const void* start, size_t bytes, const void* anchor, const char* role);

struct End {
  // Finds out what the memory is. `found` is what find_block gave.
  End(const void* start, size_t bytes, Hold found);
  // For foreign memory that is known to be the host's.
  explicit End(Span pageable) : pointer(pageable.begin), bytes(pageable.bytes) {}

  bool on_device() const { return space == PK_DEVICE; }

  Span span() const { return {pointer, bytes}; }
  // For copies that the driver does not check: a kernel that strays kills the context.
  void require_no_overrun(const char* role) const;

  std::byte* pointer;
  size_t bytes;
  // As the copy must treat it: pageable if only partly pinned, or if the backend has no device.
  pk_space space = PK_PAGEABLE;
  int device = -1;
  bool managed = false;
  bool overruns = false;  // foreign device memory that goes on past its allocation
  Hold block;             // if it is ours
};

using Ends = std::span<const End* const>;

// When a copy between device and pinned memory returns.
enum class Pinned : uint8_t { complete, queued };

// Where a copy stands among the caller's streams.
class Order {
 public:
  // In no stream: for a copy on the host that may start now.
  Order() = default;
  // With `complete`, no work is ever left in the stream.
  Order(pk_stream handle, const End& dst, const End& src, bool complete = false);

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

  int src_device_ = -1;
  StreamRef stream_;
  StreamRef callers_;
  bool complete_ = true;
  bool capturing_ = false;
};

}  // namespace pk
