// The background copies that have not ended, and which of them goes next.
//
// Copies are numbered as they are added, and queued by their Origin. One is *blocked* while an
// earlier one *conflicts* with it, which means that either writes bytes that the other touches. It
// waits only for the newest such copy, and looks again when that ends, so conflicting copies run in
// the order of their numbers. An unblocked copy starts once its fences have been passed. Within an
// origin the oldest unblocked one goes first, and the origins take turns, so a stalled stream holds
// up no other.
//
// It has no lock; that of the runners in background.cpp guards it. Only `add` needs memory, so a
// copy can always finish, and no step takes longer for the number of copies that wait.
#pragma once

#include <sched.h>

#include <atomic>
#include <compare>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "copy/order/access_index.h"
#include "stream/fence.h"

namespace pk {

struct BackgroundCopy;
using BackgroundRef = std::shared_ptr<BackgroundCopy>;

// What copies must share to wait for the same streams, and to be awaited together.
struct Origin {
  StreamRef stream;  // none for a default one, if no GPU work could be pending
  uint64_t devices;  // a bit for each
  bool holds_blocks;

  auto operator<=>(const Origin&) const = default;
};

struct BackgroundCopy : std::enable_shared_from_this<BackgroundCopy> {
  using ByNumber = std::map<uint64_t, BackgroundCopy*>;

  BackgroundCopy(Batch pairs, std::vector<Fence> after, Origin origin)
      : accesses(pairs),
        origin(std::move(origin)),
        batch(std::make_unique<Batch>(std::move(pairs))),
        after(std::move(after)) {}

  const AccessSet accesses;
  const Origin origin;
  void (*make)(const Batch&) = nullptr;
  cpu_set_t cpus{};
  std::unique_ptr<Batch> batch;
  std::vector<Fence> after;

  // The schedule's.
  uint64_t number = 0;
  AccessIndex<BackgroundCopy>::Entries entries;
  ByNumber::node_type place;                // for its queue's `unblocked`, while it is not there
  BackgroundCopy* first_blocked = nullptr;  // those that wait for this one
  BackgroundCopy* next_blocked = nullptr;

  pk_status status = PK_SUCCESS;
  char message[512] = "";
  std::atomic<bool> ended{false};  // set after those two
};

class Schedule {
 public:
  // How many copies of one origin may run at once.
  static constexpr size_t kMostRunning = 4;

  uint64_t next_number() const { return added_ + 1; }
  void add(const BackgroundRef& copy);
  // A copy that can start, which from now on counts as running. The origins take turns. With none,
  // `stalled` says whether one waits only for a device.
  BackgroundRef start_next(bool& stalled);
  void finish(BackgroundCopy& copy) noexcept;
  template <class Visit>
  void clear(Visit visit) {
    for (const auto& [origin, queue] : queues_) {
      for (const auto& [number, copy] : queue->copies) visit(*copy);
    }
    index_ = {};
    queues_.clear();
    turns_.clear();
    blocked_.clear();
  }

  // These find one of the copies with a number below `before`, or none.
  BackgroundRef conflict(Span written, Span read, uint64_t before) const;
  template <class Predicate>
  BackgroundRef from(Predicate wanted, uint64_t before) const {
    for (const auto& [origin, queue] : queues_) {
      if (queue->copies.begin()->first < before && wanted(origin)) {
        return std::prev(queue->copies.lower_bound(before))->second;
      }
    }
    return nullptr;
  }

 private:
  struct Queue {
    std::map<uint64_t, BackgroundRef> copies;  // never empty
    BackgroundCopy::ByNumber unblocked;        // that wait for no other copy, and have not started
    size_t running = 0;
  };
  using Queues = std::list<Queue>;

  void block_or_release(BackgroundCopy& copy) noexcept;

  AccessIndex<BackgroundCopy> index_;
  std::map<Origin, Queues::iterator> queues_;
  Queues turns_;    // those with an unblocked copy, the longest unserved first
  Queues blocked_;  // the rest
  uint64_t added_ = 0;
};

}  // namespace pk
