// Recovers a pool's freed memory from streams: what their work has left goes to the clean lane.
#pragma once

#include <functional>

#include "pool/books.h"
#include "pool/deferred_frees.h"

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
  bool has_pending();
  // If short-lived streams have left many lanes, drops those whose work is complete.
  void thin_lanes();

 private:
  bool reclaim(const Stream* except, bool waits);

  Books& books_;
  DeferredFrees deferred_;
};

}  // namespace pk
