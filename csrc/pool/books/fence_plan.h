// When a pool takes a device-wide fence ahead of need; see stream/rounds.h.
//
// A busy device takes a while to pass a fence. If one were taken only when memory ran out, the pool
// would have to grow meanwhile, each time. So after fenced memory has changed streams, a fence
// falls due when half of that memory is taken, and at the next few changes of the allocating
// stream. There the last stream's frees are all in, and the next has queued nothing to wait for.
//
// While one is due, allocations take the slow path, which sees to it. The books' lock guards this.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "stream/epoch.h"

namespace pk {

class FencePlan {
 public:
  // `bytes` of fenced memory have become clean, at the request of `stream` if there is one.
  void start(size_t bytes, const Stream* stream) {
    bytes_left_ = bytes / 2;
    turns_left_ = stream != nullptr ? kTurns : 0;
    turn_ = stream;
  }
  void count_clean_memory(size_t taken) {
    if (bytes_left_ == 0) return;
    bytes_left_ -= std::min(bytes_left_, taken);
    due_ = bytes_left_ == 0;
  }

  bool is_due(const Stream* allocating) const { return due_ || begins_turn(allocating); }
  // The same, for the caller who will see to it.
  bool take_due(const Stream* allocating) {
    if (!begins_turn(allocating)) return std::exchange(due_, false);
    --turns_left_;
    turn_ = allocating;
    due_ = false;
    return true;
  }

 private:
  // A few, so that the fences end once each stream has the memory that it needs.
  static constexpr unsigned kTurns = 8;

  bool begins_turn(const Stream* stream) const { return turns_left_ != 0 && stream != turn_; }

  bool due_ = false;
  unsigned turns_left_ = 0;
  size_t bytes_left_ = 0;
  const Stream* turn_ = nullptr;  // only compared, since it may be gone
};

}  // namespace pk
