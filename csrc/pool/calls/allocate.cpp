// What an allocation tries when Books::try_allocate has no hole ready, the cheapest step first:
//
//  1. Destroyed pools give memory back, and so does this one if a trigger or its limit says so.
//  2. Memory that other streams have finished with is recovered, without waiting for them.
//  3. The backing grows. If the limit or the driver refuses, all the holes are searched.
//  4. The pool gives back what is idle, and tries 3 again.
//  5. It waits for its pending frees and gives those back, and if it was the driver that refused,
//     trims the other pools on that memory. It waits again while frees are pending, up to a bound.
//
// In a capture, or between pk_pause_fences and pk_resume_fences, the steps that could take a
// device-wide fence are left out. No lock is held from one step to the next, so other threads may
// take what a step has recovered.
#include "pool/calls/allocate.h"

#include "base/error.h"
#include "pool/lifetime/hold.h"
#include "pool/pools/all_pools.h"
#include "pool/pools/out_of_memory.h"
#include "stream/rounds.h"

namespace pk {
namespace {

// Other threads can free or take memory between a wait and the next try.
constexpr int kMostTries = 8;

void release_if_due(Pool& pool) {
  auto ledger = pool.books().lock();
  const bool due = ledger->counters.fire_triggers() || ledger->counters.over_limit();
  ledger.unlock();
  if (due || pool.setup().direct()) pool.release({});
}

void* reuse(Pool& pool, const PoolRequest& request) {
  void* pointer = nullptr;
  const auto take = [&] {
    return (pointer = pool.books().lock()->take(request, Bins::kFewCandidates)) != nullptr;
  };
  const Stream* own = pool.space() == PK_DEVICE ? request.stream : nullptr;
  // If only a due fence sent us here, there may be a hole, and other streams can keep their memory.
  if (pool.reclaimer().fence_if_due(own, !request.capturing) && take()) return pointer;
  pool.reclaimer().poll(own, !request.capturing, take);
  return pointer;
}

size_t most_needed(Pool& pool, const PoolRequest& request) {
  const auto ledger = pool.books().lock();
  return ledger->rounded(request.bytes) + pool.setup().page_bytes(ledger->counters.limit());
}

[[noreturn]] void give_up(Pool& pool, size_t bytes, const std::string& cause) {
  const std::vector<PoolRef> others = pools_on_same_memory(pool);
  std::vector<Books*> books;
  books.reserve(others.size());
  for (const PoolRef& other : others) books.push_back(&other->books());
  fail_out_of_memory(pool.books(), bytes, cause, books);
}

void* allocate_slowly(Pool& pool, const PoolRequest& request) {
  const size_t limit = pool.tuning().limit;
  if (request.bytes > (limit != 0 ? limit : kMaxBytes)) give_up(pool, request.bytes, "");
  const auto may_block = [&] { return !request.capturing && !fences_are_paused(); };
  if (may_block()) {
    sweep_pools(&pool);
    release_if_due(pool);
  }
  pool.reclaimer().thin_lanes();
  if (void* pointer = reuse(pool, request)) return pointer;
  std::string cause;
  for (int tries = 1;; ++tries) {
    try {
      cause.clear();
      if (void* pointer = pool.backing().grow(request.bytes, &request, tries == 1)) return pointer;
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
      cause = error.what();
    }
    if (void* pointer = pool.books().lock()->take(request, SIZE_MAX)) return pointer;
    // First give back what is idle now, then wait for the rest, and then for late frees.
    if (tries == kMostTries || (tries > 2 && !pool.reclaimer().has_pending())) {
      give_up(pool, request.bytes, cause);
    }
    pool.release({.bytes = most_needed(pool, request),
                  .pending = tries == 1 ? Pending::poll : Pending::wait,
                  .may_block = may_block(),
                  .request = &request});
    if (tries == 2 && may_block() && !cause.empty()) trim_pools_on_same_memory(pool);
  }
}

[[gnu::noinline]] void* allocate_cold(Pool& pool, const PoolRequest& request) {
  // Other lookups may push the stream out of this thread's cache.
  const StreamRef keep = request.stream != nullptr ? request.stream->shared_from_this() : nullptr;
  const PoolRef keep_pool = pool.shared_from_this();
  void* pointer = allocate_slowly(pool, request);
  if (request.capturing) {
    try {
      Hold(pointer).give_to_graph(*keep);
    } catch (...) {
      pool.books().try_free(pointer, nullptr, 0, nullptr);
      throw;
    }
  }
  return pointer;
}

}  // namespace

void* allocate_from(Pool& pool, const PoolRequest& request) {
  void* pointer = pool.books().try_allocate(request);
  return pointer != nullptr ? pointer : allocate_cold(pool, request);
}

}  // namespace pk
