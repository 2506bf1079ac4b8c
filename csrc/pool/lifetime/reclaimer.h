// Recovers a pool's freed memory from streams: what their work has left goes to the clean lane.
#pragma once

#include <functional>

#include "pool/books/books.h"
#include "pool/lifetime/deferred_frees.h"

namespace pk {

// It is called with no lock.
class Reclaimer {
 public:
  explicit Reclaimer(Books& books) : books_(books) {}

  // Recovers what is complete already, until there is `enough`. That takes a moment to learn, since
  // the events are only now recorded. The lane of `except` is left as it is.
  void poll(const Stream* except, bool may_fence, const std::function<bool()>& enough);
  // Waits for the work on all memory that has been freed by now, and recovers it.
  void wait(bool may_fence);
  // Takes the device-wide fence that any freed memory waits for, unless a capture is known.
  void fence(bool may_wait);
  // Whether the books have asked for a fence ahead of need. If `may_fence`, it has been seen to.
  bool fence_if_due(const Stream* except, bool may_fence);
  bool has_pending();
  // If short-lived streams have left many lanes, drops those whose work is complete.
  void thin_lanes();

 private:
  enum class Wait : uint8_t { no, for_streams, for_devices };

  bool reclaim(const Stream* except, Wait wait);
  Round latest_round();
  void fence_for_growth(const Stream* except, bool pending);

  Books& books_;
  DeferredFrees deferred_;
  Round fenced_at_last_look_ = 0;  // under the books' lock
};

}  // namespace pk
