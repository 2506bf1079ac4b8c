// Following work whose stream is unknown, or may have been destroyed.
#pragma once

#include <utility>
#include <vector>

#include "stream/uses.h"

namespace pk {

// Stands for all the streams of a context, so that no single one takes its fence for its own work.
StreamRef all_streams(Context& context);

// A number above all earlier ones, which orders fences and other events across threads.
uint64_t next_moment() noexcept;

// The context-wide fences of one call, which takes at most one for each context.
class ContextFences {
 public:
  // The call works in `stream`, or on the host if there is none.
  explicit ContextFences(const Stream* stream) : stream_(stream) {}

  // Adds all the work now in the context to `pending`. A call that is being captured runs nothing
  // yet, so it adds none and returns false. Throws rather than spoil another capture: one that
  // refuses a FencePermit, or that of a stream in `pending`.
  bool add(Context& context, Uses& pending);
  // Adds the fences that the call has taken so far.
  void add_taken(Uses& uses) const {
    for (const auto& [streams, fence] : taken_) uses.add(streams, fence);
  }
  // Whether the fences follow all work that was queued before this moment.
  bool cover(uint64_t moment) const { return moment < began_; }

 private:
  const Stream* stream_;
  uint64_t began_ = 0;
  std::vector<std::pair<StreamRef, Fence>> taken_;
};

}  // namespace pk
