#include "copy/order/schedule.h"

#include <algorithm>
#include <utility>

namespace pk {
namespace {

bool has_passed(const Fence& fence) {
  try {
    return fence.done();
  } catch (const std::exception&) {
    return true;  // the runner meets the error again
  }
}

}  // namespace

void Schedule::add(const BackgroundRef& copy) {
  const uint64_t number = copy->number = next_number();
  AccessIndex<BackgroundCopy>::prepare(*copy);
  copy->place = BackgroundCopy::ByNumber{{number, copy.get()}}.extract(number);
  if (const auto known = queues_.find(copy->origin); known != queues_.end()) {
    known->second->copies.emplace(number, copy);
  } else {
    Queues fresh(1);
    fresh.front().copies.emplace(number, copy);
    queues_.emplace(copy->origin, fresh.begin());
    blocked_.splice(blocked_.end(), fresh);
  }
  ++added_;
  block_or_release(*copy);
  index_.insert(*copy, number);
}

// It waits for the newest earlier copy that it conflicts with, and looks again once that has ended.
void Schedule::block_or_release(BackgroundCopy& copy) noexcept {
  if (BackgroundCopy* earlier = index_.newest_conflict(copy, copy.number)) {
    copy.next_blocked = std::exchange(earlier->first_blocked, &copy);
    return;
  }
  const auto queue = queues_.find(copy.origin)->second;
  if (queue->unblocked.empty()) turns_.splice(turns_.end(), blocked_, queue);
  queue->unblocked.insert(std::move(copy.place));
}

// Where one copy waits for its streams, so do the later ones of its origin.
BackgroundRef Schedule::start_next(bool& stalled) {
  for (auto queue = turns_.begin(); queue != turns_.end(); ++queue) {
    if (queue->running == kMostRunning) continue;
    BackgroundCopy& copy = *queue->unblocked.begin()->second;
    if (!std::ranges::all_of(copy.after, has_passed)) {
      stalled = true;
      continue;
    }
    queue->unblocked.erase(queue->unblocked.begin());
    ++queue->running;
    Queues& list = queue->unblocked.empty() ? blocked_ : turns_;
    list.splice(list.end(), turns_, queue);
    return copy.shared_from_this();
  }
  return nullptr;
}

void Schedule::finish(BackgroundCopy& copy) noexcept {
  index_.erase(copy);
  for (BackgroundCopy* next = std::exchange(copy.first_blocked, nullptr); next != nullptr;) {
    block_or_release(*std::exchange(next, next->next_blocked));
  }
  const auto known = queues_.find(copy.origin);
  const auto queue = known->second;
  --queue->running;
  queue->copies.erase(copy.number);
  if (!queue->copies.empty()) return;
  blocked_.erase(queue);
  queues_.erase(known);
}

BackgroundRef Schedule::conflict(Span written, Span read, uint64_t before) const {
  BackgroundCopy* found = index_.newest_conflict(written, read, before);
  return found != nullptr ? found->shared_from_this() : nullptr;
}

}  // namespace pk
