// Recovers a pool's freed memory from streams, and moves it to the clean lane, where anyone may
// have it. There is no thread for this: it runs when an allocation finds no hole, and in a trim.
//
// Freed memory waits in one of three ways:
//  - In a stream's lane, until that stream has passed the range's epoch.
//  - There, and for a round too, if undeclared streams may still read it; see stream/rounds.h.
//  - In DeferredFrees, if it has uses in several streams, or in unknown ones.
// The last two may need a device-wide fence, which spoils any graph capture. So poll() and fence()
// take one only with a FencePermit, while wait(true) leaves that judgement to its caller.
//
// Any number of threads may be in it at once. They call without the books' lock, which it takes
// only to note what to ask and to apply the answers, and never while it asks or waits for a stream.
#pragma once

#include <functional>

#include "pool/books/books.h"
#include "pool/lifetime/deferred_frees.h"

namespace pk {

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
  // Returns whether the FencePlan has made a fence due. If so, and `may_fence`, it takes one
  // where enough memory waits for it.
  bool fence_if_due(const Stream* except, bool may_fence);
  bool has_pending();
  // If short-lived streams have left many lanes, drops those whose work is complete.
  void thin_lanes();

 private:
  enum class Wait : uint8_t { no, for_streams, for_devices };

  bool reclaim(const Stream* except, Wait wait);
  void fence_for_growth(const Stream* except, bool pending);

  Books& books_;
  DeferredFrees deferred_;
  Round fenced_at_last_look_ = 0;  // under the books' lock
};

}  // namespace pk
