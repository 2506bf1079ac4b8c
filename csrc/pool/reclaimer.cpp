#include "pool/reclaimer.h"

#include <chrono>

namespace pk {

// Returns whether any memory is still pending.
bool Reclaimer::reclaim(const Stream* except, bool waits) {
  const auto excepted = [&](const Lane& lane) {
    return lane.stream.get() == except && !lane.sealed;
  };
  std::vector<std::pair<StreamRef, Epoch>> streams;
  BlockQueue released;
  bool any_waiting = false;
  {
    const Guard guard(books_.lock());
    if (books_.gone()) return false;
    if (waits) books_.heap().seal_lanes();
    books_.heap().for_each_stream_lane([&](const Lane& lane) {
      if (lane.oldest && !excepted(lane)) streams.emplace_back(lane.stream, lane.epoch);
    });
    books_.take_released(released);
    any_waiting = books_.waiting() != 0;
  }
  if (streams.empty() && !any_waiting) return false;
  deferred_.add(released);
  for (const auto& [stream, epoch] : streams) waits ? stream->wait(epoch) : stream->poll(epoch);
  if (waits) deferred_.wait();
  deferred_.collect([&](Block* block) {
    block->extras.reset();
    const Guard guard(books_.lock());
    books_.end_wait(block);
  });
  const Guard guard(books_.lock());
  if (books_.gone()) return false;
  bool pending = books_.waiting() != 0;
  books_.heap().for_each_stream_lane([&](Lane& lane) {
    if (excepted(lane)) return;
    books_.heap().hand_over(lane, lane.stream->passed());
    pending |= lane.oldest != nullptr;
  });
  return pending;
}

void Reclaimer::poll(const Stream* except, bool may_fence, const std::function<bool()>& enough) {
  // An event behind finished work completes well within this, and growing by one page costs more.
  constexpr std::chrono::microseconds kBriefWait{25};
  constexpr int kLeastPolls = 4;
  const auto deadline = std::chrono::steady_clock::now() + kBriefWait;
  for (int polls = 1;; ++polls) {
    const bool pending = reclaim(except, false);
    // Even if there is enough. Or the next shortage would find nothing passed, and grow the pool.
    if (pending && polls == 1 && may_fence) deferred_.fence_unknown_users(false);
    if (enough() || !pending) return;
    if (polls >= kLeastPolls && std::chrono::steady_clock::now() > deadline) return;
  }
}

void Reclaimer::wait(bool may_fence) {
  if (may_fence) deferred_.fence_unknown_users(true);
  reclaim(nullptr, true);
}

void Reclaimer::thin_lanes() {
  if (const Guard guard(books_.lock()); books_.gone() || !books_.heap().has_many_lanes()) return;
  poll(nullptr, false, [] { return false; });
  const Guard guard(books_.lock());
  if (!books_.gone()) books_.heap().prune_lanes();
}

bool Reclaimer::has_pending() {
  const Guard guard(books_.lock());
  if (books_.gone()) return false;
  bool pending = books_.waiting() != 0;
  books_.heap().for_each_stream_lane([&](const Lane& lane) { pending |= lane.oldest != nullptr; });
  return pending;
}

}  // namespace pk
