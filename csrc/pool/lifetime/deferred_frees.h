#pragma once

#include <functional>
#include <map>

#include "base/lock.h"
#include "pool/books/block.h"

namespace pk {

// Freed blocks that wait for more than one stream. Each queues behind the first stream that it
// still waits for, so a stalled stream costs one query however many blocks it holds.
class DeferredFrees {
 public:
  // A block without extras may be in use anywhere.
  void add(BlockQueue& blocks);

  // Gives the blocks that may be in use anywhere a fence over every context.
  void fence_unknown_users(bool even_postponed);
  bool has_unknown_users() {
    const Guard guard(lock_);
    return !unfenced_.empty();
  }
  void wait();
  // Hands over the blocks whose work is complete.
  void collect(const std::function<void(Block*)>& done);

 private:
  Lock lock_;
  BlockQueue arrivals_;   // not yet sorted into `behind_`
  BlockQueue postponed_;  // as `unfenced_`, but fenced only by a caller that waits
  // These need a device-wide fence. Each has its place in line in `epoch`, since a fence covers
  // only the blocks that were here before it was taken.
  BlockQueue unfenced_;
  uint64_t unfenced_so_far_ = 0;
  std::map<const Stream*, BlockQueue> behind_;
};

}  // namespace pk
