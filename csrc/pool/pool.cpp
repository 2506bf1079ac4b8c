// Recovering freed memory from streams, and giving idle memory back.
#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/host_memory.h"
#include "heap/moves.h"
#include "pool/pool.h"
#include "pool/registry.h"
#include "share/shared_segments.h"

namespace pk {
namespace {

using Awaited = std::vector<std::pair<StreamRef, Stream::Epoch>>;

void await(const Awaited& streams, Pool::Patience patience) {
  for (const auto& [stream, epoch] : streams) {
    patience == Pool::Patience::wait ? stream->wait(epoch) : stream->poll(epoch);
  }
}

bool passed(const Block& block) {
  return !block.lane->stream || block.lane->stream->passed() >= block.epoch;
}

}  // namespace

void free_segment(const Pool::Setup& setup, Context* context, void* base, size_t size) noexcept {
  const pk_space space = setup.space;
  if (setup.shared) return release_shared(space, context, base, size);
  if (space == PK_PAGEABLE) return unmap_host(base, size);
  space == PK_DEVICE ? context->free_device(base, size) : context->free_pinned(base, size);
}

// Moves memory whose work is complete to the clean lane. Returns whether any is still pending.
bool Pool::reclaim(const Stream* except, Patience patience) {
  const auto excepted = [&](const Lane& lane) {
    return lane.stream.get() == except && !lane.sealed;
  };
  Awaited streams;
  BlockQueue released;
  bool any_waiting = false;
  {
    const Guard guard(lock_);
    if (!heap_) return false;
    if (patience == Patience::wait) heap_->seal_lanes();
    heap_->for_each_stream_lane([&](const Lane& lane) {
      if (lane.oldest && !excepted(lane)) streams.emplace_back(lane.stream, lane.epoch);
    });
    released.take_all(released_);
    any_waiting = waiting_ != 0;
  }
  if (streams.empty() && !any_waiting) return false;
  limbo_.add(released);
  await(streams, patience);
  if (patience == Patience::wait) limbo_.wait();
  limbo_.collect([&](Block* block) {
    block->notes.reset();
    const Guard guard(lock_);
    --waiting_;
    heap_->make_idle(block, heap_->clean(), 0);
  });
  const Guard guard(lock_);
  if (!heap_) return false;
  bool pending = waiting_ != 0;
  heap_->for_each_stream_lane([&](Lane& lane) {
    if (excepted(lane)) return;
    heap_->hand_over(lane);
    pending |= lane.oldest != nullptr;
  });
  return pending;
}

// Recovers what is complete already, which takes a moment to learn: the events are only now
// recorded.
void Pool::reclaim_briefly(const Stream* except, bool may_fence,
                           const std::function<bool()>& enough) {
  // An event behind finished work completes well within this, and growing by one page costs more.
  constexpr std::chrono::microseconds kBriefWait{25};
  constexpr int kLeastPolls = 4;
  const auto deadline = std::chrono::steady_clock::now() + kBriefWait;
  for (int polls = 1;; ++polls) {
    const bool pending = reclaim(except, Patience::poll);
    if (enough() || !pending) return;
    if (polls == 1 && may_fence) limbo_.fence_unknown_users(false);
    if (polls >= kLeastPolls && std::chrono::steady_clock::now() > deadline) return;
  }
}

bool Pool::has_pending() {
  const Guard guard(lock_);
  bool pending = waiting_ != 0;
  if (heap_)
    heap_->for_each_stream_lane([&](const Lane& lane) { pending |= lane.oldest != nullptr; });
  return pending;
}

// Addresses that pages have left are neither unmapped nor reissued until their work is complete.
void Pool::unmap_vacated(Arena& arena) {
  const Lane* stuck = nullptr;
  for (const Block* block = arena.vacated.front(); block != nullptr; block = block->next) {
    if (passed(*block) || block->lane == stuck) continue;
    block->lane->stream->poll(block->epoch);
    if (!passed(*block)) stuck = block->lane;
  }
  BlockQueue all;
  all.take_all(arena.vacated);
  while (!all.empty()) {
    Block* block = all.pop();
    if (!passed(*block)) {
      arena.vacated.push(block);
      continue;
    }
    arena.pages->unmap(block->base(), block->size);
    const Guard guard(lock_);
    --block->lane->references;
    heap_->make_gap(block);
  }
}

void Pool::wait_for_vacated() {
  Awaited streams;
  {
    const Guard growing(growth_);
    for (const auto& arena : arenas_) {
      for (const Block* block = arena->vacated.front(); block != nullptr; block = block->next) {
        if (!passed(*block)) streams.emplace_back(block->lane->stream, block->epoch);
      }
    }
  }
  await(streams, Patience::wait);
}

void Pool::release_pages(Arena& arena, size_t& wanted) {
  unmap_vacated(arena);
  if (!arena.vacated.empty()) return;  // an idle page may still be mapped there too
  BlockQueue taken;
  {
    const Guard guard(lock_);
    std::vector<PageRun> runs;
    const auto take = [&](Block* block) {
      if (wanted == 0 || block->arena != &arena) return wanted > 0;
      PageRun run = whole_pages(block);
      run.size = std::min(run.size, round_up(wanted, arena.page_bytes));
      wanted -= std::min(wanted, run.size);
      if (run.size > 0) runs.push_back(run);
      return true;
    };
    heap_->clean().bins[arena.shelf].for_each(arena.page_bytes, take);
    heap_->prepare(2 * runs.size());
    for (const PageRun& run : runs) taken.push(heap_->carve(run.block, run.address, run.size));
  }
  while (!taken.empty()) {
    Block* block = taken.pop();
    arena.pages->unmap(block->base(), block->size);
    for (uintptr_t at = block->address; at < block->end(); at += arena.page_bytes) {
      arena.pages->release(arena.mapped.extract(at).mapped());
    }
    const Guard guard(lock_);
    reserved_ -= block->size;
    heap_->make_gap(block);
  }
}

// The backend may wait for the device to free a segment, so no lock is held then.
void Pool::release_segments(size_t wanted) {
  struct Segment {
    Context* context;
    uintptr_t address;
    size_t size;
  };
  std::vector<Segment> segments;
  {
    const Guard guard(lock_);
    if (!heap_) return;
    std::vector<Block*> whole;
    for (const Bins& bins : heap_->clean().bins) {
      bins.for_each(direct() ? 0 : kHugePage, [&](Block* block) {
        if (wanted > 0 && !block->arena->pages && !block->below && !block->above) {
          whole.push_back(block);
          wanted -= std::min(wanted, block->size);
        }
        return wanted > 0;
      });
    }
    segments.reserve(whole.size());
    for (Block* block : whole) {
      segments.push_back({block->arena->context, block->address, block->size});
      unclaim_range(block->address);
      reserved_ -= block->size;
      heap_->remove_extent(heap_->carve(block, block->address, block->size));
    }
  }
  for (const auto& [context, address, size] : segments) {
    free_segment(setup_, context, pointer_to(address), size);
  }
}

// Arenas that can serve no more requests give their addresses back once they are empty.
void Pool::drop_finished_arenas() {
  std::vector<std::unique_ptr<Arena>> finished;
  {
    const Guard guard(lock_);
    finished.reserve(arenas_.size());
    for (auto& arena : arenas_) {
      const bool empty =
          arena->pages ? arena->mapped.empty() && arena->vacated.empty() : arena->extents.empty();
      const bool lost = arena->shelf == kRetired && arena->context && !arena->context->alive();
      if (empty && (closed_ || lost)) finished.push_back(std::move(arena));
    }
    std::erase(arenas_, nullptr);
    if (closed_ && arenas_.empty()) heap_.reset();
  }
  for (const auto& arena : finished) {
    for (const auto& [address, extent] : arena->extents) {
      claim_pages(address, extent.claimed, nullptr);
      arena->pages->unreserve(pointer_to(address), extent.size);
    }
  }
}

// Gives back about `wanted` idle bytes. Pages that `request` could use as they are stay.
void Pool::release(Patience patience, size_t wanted, const Request* request, bool may_block) {
  reclaim_briefly(nullptr, may_block, [] { return false; });
  if (patience == Patience::wait) {
    if (may_block) limbo_.fence_unknown_users(true);
    reclaim(nullptr, patience);
    wait_for_vacated();
  }
  if (may_block || !ordered_ || (setup_.shared && space() == PK_DEVICE)) release_segments(wanted);
  if (setup_.shared) return;  // it has no pages, and may be pinning gigabytes under the next lock
  const Guard growing(growth_);
  const Arena* needed = nullptr;
  if (request != nullptr) {
    const Guard guard(lock_);
    needed = shelves_[rounded(request->bytes) < kLargeBlock ? kSmall : kLarge];
  }
  for (const auto& arena : arenas_) {
    if (arena->pages != nullptr && arena.get() != needed) release_pages(*arena, wanted);
  }
  drop_finished_arenas();
}

void Pool::tidy(bool may_block) noexcept {
  try {
    release(Patience::poll, kMaxBytes, nullptr, may_block);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

void Pool::trim() {
  release(Patience::wait, kMaxBytes, nullptr, true);
  const Guard guard(lock_);
  earlier_peak_ = std::max(earlier_peak_, std::exchange(recent_peak_, used_));
}

bool Pool::close() {
  const Guard growing(growth_);
  const Guard guard(lock_);
  shelves_ = {};
  return !closed_.exchange(true);
}

bool Pool::gone() {
  const Guard guard(lock_);
  return !heap_;
}

}  // namespace pk
