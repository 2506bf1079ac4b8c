// What an allocation tries, in order, when no hole is ready.
#include <algorithm>

#include "base/error.h"
#include "pool/hold.h"
#include "pool/pool.h"
#include "pool/pools.h"

namespace pk {
namespace {

// Segments cannot move, so idle ones go once they outweigh both this and the live peak.
constexpr size_t kIdleSegmentsKept = 256 * MiB;
// Other threads can free or take memory between a wait and the next try.
constexpr int kMostTries = 8;

}  // namespace

void* Pool::reuse(const Request& request) {
  void* pointer = nullptr;
  reclaim_briefly(space() == PK_DEVICE ? request.stream : nullptr, !request.capturing, [&] {
    const Guard guard(lock_);
    return (pointer = take(request, Bins::kGlance)) != nullptr;
  });
  return pointer;
}

void Pool::collect_if_due() {
  bool due = direct();
  {
    const Guard guard(lock_);
    due |= collection_due();
    if (used_ >= next_collect_bytes_) next_collect_bytes_ = 2 * used_;
    if (live_ >= next_collect_blocks_) next_collect_blocks_ = 2 * live_;
    due |= over_limit();
    const Arena* arena = shelves_[kLarge];
    const size_t kept = std::max({kIdleSegmentsKept, recent_peak_, setup_.initial});
    due |= arena != nullptr && arena->pages == nullptr && reserved_ - used_ > kept;
  }
  if (due) release(Patience::poll, kMaxBytes, nullptr, true);
}

void* Pool::allocate_slowly(const Request& request) {
  const size_t limit = tuning().limit;
  if (request.bytes > (limit != 0 ? limit : kMaxBytes)) run_out(request.bytes, "");
  const bool may_block = !request.capturing;
  if (may_block) {
    sweep_pools(this);
    collect_if_due();
  }
  if (void* pointer = reuse(request)) return pointer;
  std::string cause;
  for (int tries = 1;; ++tries) {
    try {
      cause.clear();
      if (void* pointer = grow(request.bytes, &request, tries == 1)) return pointer;
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
      cause = error.what();
    }
    // First give back what is idle now, then wait for the rest, and then for late frees.
    if (tries == kMostTries || (tries > 2 && !has_pending())) run_out(request.bytes, cause);
    const Patience patience = tries == 1 ? Patience::poll : Patience::wait;
    release(patience, request.bytes + page_bytes_under(limit), &request, may_block);
    if (tries == 2 && may_block && !cause.empty()) trim_rivals(*this);
  }
}

void* Pool::allocate(const Request& request) {
  if (void* pointer = try_allocate(request)) return pointer;
  // Other lookups may push the stream out of this thread's cache.
  const StreamRef keep = request.stream != nullptr ? request.stream->shared_from_this() : nullptr;
  void* pointer = allocate_slowly(request);
  if (request.capturing) {
    try {
      Hold(pointer).give_to_graph(*keep);
    } catch (...) {
      try_free(pointer, nullptr, 0, nullptr);
      throw;
    }
  }
  return pointer;
}

}  // namespace pk
