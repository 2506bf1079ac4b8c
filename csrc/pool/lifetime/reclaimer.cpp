#include "pool/lifetime/reclaimer.h"

#include <algorithm>
#include <chrono>

#include "stream/rounds.h"

namespace pk {
namespace {

// A device-wide fence would spoil a capture that nobody has announced, so an allocation ends a
// round only for this much idle memory, which is two large pages, or for this many addresses.
constexpr size_t kWorthAFence = 32 * MiB;
constexpr size_t kAddressesWorthAFence = 1 * GiB;
// Each lane counts as at least this much, so that short-lived streams leave no more than 64.
constexpr size_t kLeastForALane = kWorthAFence / 64;

bool is_lane_of(const Lane& lane, const Stream* stream) {
  return lane.stream.get() == stream && !lane.sealed;
}

size_t unfenced_bytes(Heap& heap, const Stream* except, Round fenced) {
  size_t total = 0;
  heap.for_each_stream_lane([&](const Lane& lane) {
    if (is_lane_of(lane, except)) return;
    size_t bytes = 0;
    for (const Range* range = lane.oldest; range && bytes < kWorthAFence; range = range->newer) {
      if (range->round > fenced) bytes += range->size;
    }
    if (bytes != 0) total += std::max(bytes, kLeastForALane);
  });
  return total;
}

}  // namespace

// Returns whether any memory is still pending.
bool Reclaimer::reclaim(const Stream* except, Wait wait) {
  const bool waits = wait != Wait::no;
  Round needed = 0;
  std::vector<std::pair<StreamRef, Epoch>> streams;
  BlockQueue released;
  bool any_waiting = false;
  {
    const auto ledger = books_.lock();
    if (ledger->gone()) return false;
    if (waits) ledger->heap().seal_lanes();
    ledger->heap().for_each_stream_lane([&](const Lane& lane) {
      if (lane.oldest && !is_lane_of(lane, except)) streams.emplace_back(lane.stream, lane.epoch);
    });
    ledger->take_released(released);
    any_waiting = ledger->waiting() != 0;
    needed = ledger->latest_round();
  }
  deferred_.add(released);
  if (needed > passed_round()) {
    if (wait == Wait::for_devices) fence_round(needed, true);
    waits ? wait_for_rounds() : poll_rounds();
  }
  if (streams.empty() && !any_waiting) return false;
  for (const auto& [stream, epoch] : streams) waits ? stream->wait(epoch) : stream->poll(epoch);
  if (waits) deferred_.wait();
  deferred_.collect([&](Block* block) {
    block->extras.reset();
    books_.lock()->end_wait(block);
  });
  const auto ledger = books_.lock();
  if (ledger->gone()) return false;
  bool pending = ledger->waiting() != 0;
  size_t fenced = 0;
  ledger->heap().for_each_stream_lane([&](Lane& lane) {
    if (is_lane_of(lane, except)) return;
    fenced += ledger->heap().hand_over(lane, lane.stream->passed(), passed_round());
    pending |= lane.oldest != nullptr;
  });
  if (fenced != 0) ledger->fence_plan().start(fenced, except);
  return pending;
}

void Reclaimer::fence(bool may_wait) {
  const Round needed = books_.lock()->latest_round();
  fence_round_if_permitted(needed, may_wait);
}

void Reclaimer::fence_for_growth(const Stream* except, bool pending) {
  auto ledger = books_.lock();
  if (ledger->gone()) return;
  const bool any_waiting = ledger->waiting() != 0;
  const Round fenced = fenced_round();
  UnfencedAddresses& vacated = ledger->unfenced_addresses();
  if (std::exchange(fenced_at_last_look_, fenced) != fenced) vacated = {};
  const bool for_addresses = vacated.bytes >= kAddressesWorthAFence;
  // Pages that move leave parts of pages on either side, which are lost to large requests until the
  // addresses between can be mapped again. That matters while the pool grows.
  const bool for_remnants = vacated.grew_past && vacated.bytes >= kWorthAFence;
  const bool for_memory = pending && ledger->latest_round() > fenced &&
                          unfenced_bytes(ledger->heap(), except, fenced) >= kWorthAFence;
  ledger.unlock();
  // On an old driver a pool grows rather than wait, but its addresses must come back some time.
  if (for_addresses || for_remnants || for_memory) fence(for_addresses);
  if (any_waiting && deferred_.has_unknown_users()) {
    if (const FencePermit permit; permit) deferred_.fence_unknown_users(false);
  }
}

bool Reclaimer::fence_if_due(const Stream* except, bool may_fence) {
  if (!books_.lock()->fence_plan().take_due(except)) return false;
  if (may_fence) fence_for_growth(except, true);
  return true;
}

void Reclaimer::poll(const Stream* except, bool may_fence, const std::function<bool()>& enough) {
  // An event behind finished work completes well within this, and growing by one page costs more.
  constexpr std::chrono::microseconds kBriefWait{25};
  constexpr int kLeastPolls = 4;
  const auto deadline = std::chrono::steady_clock::now() + kBriefWait;
  for (int polls = 1;; ++polls) {
    const bool pending = reclaim(except, Wait::no);
    // The fence is taken even if there is enough now. Otherwise the next shortage would find no
    // fence passed, and grow the pool.
    if (polls == 1 && may_fence) fence_for_growth(except, pending);
    if (enough() || !pending) return;
    if (polls >= kLeastPolls && std::chrono::steady_clock::now() > deadline) return;
  }
}

void Reclaimer::wait(bool may_fence) {
  if (may_fence) deferred_.fence_unknown_users(true);
  reclaim(nullptr, may_fence ? Wait::for_devices : Wait::for_streams);
}

void Reclaimer::thin_lanes() {
  if (const auto ledger = books_.lock(); ledger->gone() || !ledger->heap().has_many_lanes()) return;
  poll(nullptr, false, [] { return false; });
  const auto ledger = books_.lock();
  if (!ledger->gone()) ledger->heap().prune_lanes();
}

bool Reclaimer::has_pending() {
  const auto ledger = books_.lock();
  if (ledger->gone()) return false;
  bool pending = ledger->waiting() != 0;
  ledger->heap().for_each_stream_lane([&](const Lane& lane) { pending |= lane.oldest != nullptr; });
  return pending;
}

}  // namespace pk
