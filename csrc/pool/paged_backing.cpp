// Making a hole where there is none: by moving pages, and by taking memory from the backend.
#include <algorithm>

#include "backend/host_pages.h"
#include "base/error.h"
#include "base/host_memory.h"
#include "heap/moves.h"
#include "pool/pool.h"
#include "pool/registry.h"
#include "share/shared_segments.h"
#include "stream/streams.h"

namespace pk {
namespace {

// A move costs about 50 us a page whatever its size, so pages are as large as waste allows.
constexpr size_t kLargestPage = 16 * MiB;
constexpr size_t kPagesInLimit = 512;
// A pool may hold this share more than its live peak before it prefers moving pages to growing.
constexpr size_t kSlackPercent = 2;
// Addresses cost nothing, and a block cannot span two reservations.
constexpr std::array<size_t, 2> kFirstReservation = {4 * GiB, 64 * GiB};
// A request this large first asks what is available, rather than drain the device and then fail.
constexpr size_t kCheckedFrom = 1 * GiB;

// A registration of its own would lock 4 MiB for each block of 2.1 MiB. So once a pool holds enough
// that the spare room is a small share, such a block's registration has room for more of its size.
size_t pinned_segment_bytes(size_t size, size_t reserved, size_t room) {
  constexpr size_t kReservedPerSpare = 8;
  // Rounding this much up wastes 3%, and one survivor keeps all of it.
  constexpr size_t kMostSpare = 64 * MiB;
  const size_t least = round_up(size, kHugePage);
  if (least % size <= least / 100 * kSlackPercent) return least;
  const size_t spare = std::min(reserved / kReservedPerSpare, kMostSpare);
  const size_t shared = round_up(size + spare / size * size, kHugePage);
  return shared <= room ? shared : least;
}

void* acquire_segment(const Pool::Setup& setup, Context* context, size_t size,
                      const Pool::Request* request) {
  const pk_space space = setup.space;
  if (setup.shared) return acquire_shared(space, context, size, request ? request->file : nullptr);
  if (space == PK_PAGEABLE) return map_host(size, Sharing::copied);
  return space == PK_DEVICE ? context->allocate_device(size) : context->allocate_pinned(size);
}

}  // namespace

size_t page_bytes_under(size_t limit) {
  if (limit == 0) return kLargestPage;
  return std::clamp(std::bit_floor(limit / kPagesInLimit), kHugePage, kLargestPage);
}

// Keeps the request's lane from being pruned while the lock is let go.
class Pool::LaneUse {
 public:
  LaneUse(Pool& pool, const Request* request) : pool_(pool) {
    const Guard guard(pool.lock_);
    lane_ = request != nullptr ? pool.own_lane(*request) : nullptr;
    if (lane_ != nullptr) ++lane_->references;
  }
  ~LaneUse() {
    const Guard guard(pool_.lock_);
    if (lane_ != nullptr) --lane_->references;
  }
  LaneUse(const LaneUse&) = delete;
  LaneUse& operator=(const LaneUse&) = delete;

  Lane* lane() const { return lane_; }

 private:
  Pool& pool_;
  Lane* lane_;
};

// The busy blocks of one growth step.
struct Pool::Move {
  Arena& arena;
  Block* fill = nullptr;
  BlockQueue flanks{};
  BlockQueue donors{};
  size_t moved = 0;  // bytes; the rest of the fill is new
  Stream::Epoch epoch = 0;
};

void Pool::note_reserved(size_t bytes, size_t allocations) {
  reserved_ += bytes;
  peak_reserved_ = std::max(peak_reserved_, reserved_);
  driver_allocations_ += allocations;
}

size_t Pool::room() const {
  return tuning_.limit == 0 ? kMaxBytes : tuning_.limit - std::min(tuning_.limit, reserved_);
}

void Pool::open_shelves() {
  if (closed_) fail(PK_ERROR_INVALID_VALUE, "The pool has been destroyed.");
  Context* context = nullptr;
  Pages* pages = nullptr;
  if (space() == PK_PAGEABLE) {
    pages = setup_.kind == PK_POOL_DRY ? &dry_pages() : &host_pages();
  } else {
    const Arena* current = shelves_[kSmall];
    context = current && current->context->alive() ? current->context : &find_context(device());
    if (space() == PK_DEVICE && !direct()) pages = context->pages();
  }
  if (direct()) pages = nullptr;

  const Guard guard(lock_);
  for (const Shelf shelf : {kSmall, kLarge}) {
    const size_t page = shelf == kLarge && pages ? page_bytes_under(tuning_.limit) : kHugePage;
    const auto suits = [&](const auto& arena) {
      return arena && arena->context == context && arena->page_bytes == page &&
             arena->home == shelf;
    };
    if (suits(shelves_[shelf])) continue;
    auto found = std::ranges::find_if(arenas_, suits);
    if (found == arenas_.end()) {
      const bool only_large = shelf == kLarge && setup_.initial == 0 && !direct();
      found =
          arenas_.insert(found, std::make_unique<Arena>(*this, shelf, context, pages, page,
                                                        only_large ? kLargeBlock : alignment()));
    }
    if (shelves_[shelf] != nullptr) heap_->reshelve(*shelves_[shelf], kRetired);
    shelves_[shelf] = found->get();
    heap_->reshelve(**found, shelf);
  }
}

void Pool::reserve_addresses(Arena& arena, size_t size) {
  size = round_up(size, arena.page_bytes);
  size_t wanted = kFirstReservation.at(arena.shelf);
  {
    const Guard guard(lock_);
    if (tuning_.limit != 0) wanted = std::min(wanted, 8 * tuning_.limit);
    for (const auto& [address, extent] : arena.extents) wanted = std::max(wanted, 2 * extent.size);
  }
  wanted = round_up(std::max(wanted, 2 * size), arena.page_bytes);
  void* base = nullptr;
  while (base == nullptr) {
    try {
      base = arena.pages->reserve(wanted);
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY || wanted == size) throw;
      wanted = std::max(size, round_down(wanted / 8, arena.page_bytes));
    }
  }
  try {
    const Guard guard(lock_);
    heap_->make_gap(heap_->add_extent(arena, address_of(base), wanted));
  } catch (...) {
    arena.pages->unreserve(base, wanted);
    throw;
  }
}

// Returns false if the limit forbids it.
bool Pool::plan_move(Move& move, size_t size, Lane* own, bool with_slack) {
  Arena& arena = move.arena;
  std::unique_lock guard(lock_);
  std::optional<MovePlan> site;
  for (;;) {
    const size_t peak = std::max(recent_peak_, used_ + size);
    const size_t allowed = with_slack ? peak + peak / 100 * kSlackPercent : 0;
    const size_t slack = std::min(room(), allowed - std::min(allowed, reserved_));
    site = plan_moves(arena, size, slack, heap_->clean(), own);
    if (site) break;
    guard.unlock();
    reserve_addresses(arena, size);
    guard.lock();
  }
  if (site->fill.size - site->moved > room()) return false;

  move.moved = site->moved;
  heap_->prepare(2 * site->donors.size() + 2);
  const auto claim = [&](BlockQueue& queue, const PageRun& run) {
    move.epoch = std::max(move.epoch, run.block->epoch);
    queue.push(heap_->carve(run.block, run.address, run.size));
  };
  for (Block* flank : {site->below, site->above}) {
    if (flank != nullptr) claim(move.flanks, {flank, flank->address, flank->size});
  }
  for (const PageRun& run : site->donors) claim(move.donors, run);
  move.fill = heap_->carve(site->fill.block, site->fill.address, site->fill.size);
  return true;
}

// All or nothing. A moved page is mapped at its new address while the old one stays, so work that
// is queued there goes on undisturbed.
void Pool::map_pages(Move& move) {
  Arena& arena = move.arena;
  const size_t page = arena.page_bytes;
  const uintptr_t start = move.fill->address;
  uintptr_t end = start;
  try {
    {
      const Guard guard(lock_);
      Arena::Extent& extent = arena.extent_at(start);
      const uintptr_t claimed = extent.first->address + extent.claimed;
      const size_t more = move.fill->end() - std::min(move.fill->end(), claimed);
      claim_pages(claimed, more, this);
      extent.claimed += more;
    }
    for (const Block* donor = move.donors.front(); donor != nullptr; donor = donor->next) {
      for (uintptr_t old = donor->address; old < donor->end(); old += page, end += page) {
        const PageHandle handle = arena.mapped.at(old);
        arena.pages->map(pointer_to(end), page, arena.mapped[end] = handle);
      }
    }
    for (; end < move.fill->end(); end += page) {
      std::optional<PageHandle> made;
      try {
        made = arena.pages->create(page);
        arena.pages->map(pointer_to(end), page, arena.mapped[end] = *made);
      } catch (...) {
        if (made) arena.pages->release(*made);
        throw;
      }
    }
    arena.pages->open(pointer_to(start), end - start, peers_);
  } catch (...) {
    if (end > start) arena.pages->unmap(pointer_to(start), end - start);
    for (uintptr_t at = start; at < move.fill->end(); at += page) {
      if (at >= start + move.moved && at < end) arena.pages->release(arena.mapped.at(at));
      arena.mapped.erase(at);
    }
    throw;
  }
}

void* Pool::grow_pages(Arena& arena, size_t size, const Request* request, bool with_slack) {
  const LaneUse own(*this, request);
  Move move{arena};
  if (!plan_move(move, size, own.lane(), with_slack)) return nullptr;
  try {
    map_pages(move);
  } catch (...) {
    const Guard guard(lock_);
    heap_->make_gap(move.fill);
    move.flanks.take_all(move.donors);
    while (!move.flanks.empty()) {
      Block* block = move.flanks.pop();
      heap_->make_idle(block, *block->lane, block->epoch);
    }
    throw;
  }
  const Guard guard(lock_);
  while (!move.donors.empty()) {
    Block* donor = move.donors.pop();
    for (uintptr_t old = donor->address; old < donor->end(); old += arena.page_bytes) {
      arena.mapped.erase(old);
    }
    donor->state = Block::State::vacated;
    ++donor->lane->references;
    arena.vacated.push(donor);
  }
  const size_t fresh = move.fill->size - move.moved;
  note_reserved(fresh, fresh / arena.page_bytes);
  pages_moved_ += move.moved / arena.page_bytes;
  // The new owner comes after every pending free on these pages, since all were in its own stream.
  Lane& lane = own.lane() != nullptr ? *own.lane() : heap_->clean();
  while (!move.flanks.empty()) heap_->make_idle(move.flanks.pop(), lane, move.epoch);
  Block* joined = heap_->make_idle(move.fill, lane, move.epoch);
  return request != nullptr ? activate(joined, size, *request) : joined->base();
}

// A program may cudaFree a block of a direct pool, which we learn when its address comes again.
bool Pool::forget(uintptr_t address) {
  const Guard guard(lock_);
  Block* block = block_around(pointer_to(address));
  if (!direct() || setup_.shared || space() != PK_DEVICE || block == nullptr || block->holds != 0 ||
      !block->arena->context->alive()) {
    return false;
  }
  end_life(block);
  block->notes.reset();
  reserved_ -= block->size;
  unclaim_range(address);
  heap_->remove_extent(block);
  return true;
}

void* Pool::grow_segment(Arena& arena, size_t size, const Request* request, bool with_slack) {
  size_t segment = direct() ? size : round_up(size, kHugePage);
  {
    const Guard guard(lock_);
    if (segment > room()) return nullptr;
    if (with_slack && space() == PK_PINNED && !direct()) {
      // Large blocks cannot use room among small ones, so that goes by the small ones alone.
      const size_t held = arena.home == kSmall ? arena.extents.size() * kHugePage : reserved_;
      segment = pinned_segment_bytes(size, held, room());
    }
  }
  // Memory at the address of a block that was lost in a reset is set aside until there is other.
  const auto undo = [&](void* base) { free_segment(setup_, arena.context, base, segment); };
  std::vector<std::unique_ptr<void, decltype(undo)>> taken;
  for (Claim earlier{this, 0}; earlier.pool != nullptr;) {
    if (taken.empty() || !earlier.pool->forget(earlier.address)) {
      taken.emplace_back(nullptr, undo)
          .reset(acquire_segment(setup_, arena.context, segment, request));
    }
    earlier = claim_range(address_of(taken.back().get()), segment, *this);
  }
  const uintptr_t address = address_of(taken.back().get());
  const Guard guard(lock_);
  Block* whole = nullptr;
  try {
    whole = heap_->make_idle(heap_->add_extent(arena, address, segment), heap_->clean(), 0);
  } catch (...) {
    unclaim_range(address);
    throw;
  }
  std::ignore = taken.back().release();
  note_reserved(segment, 1);
  return request != nullptr ? activate(whole, size, *request) : whole->base();
}

// Returns nullptr if the limit forbids it. With no request, the memory is left idle.
void* Pool::grow(size_t bytes, const Request* request, bool with_slack) {
  const Guard growing(growth_);
  open_shelves();
  std::unique_lock guard(lock_);
  const size_t size = rounded(bytes);
  Arena& arena = *shelves_[size < kLargeBlock ? kSmall : kLarge];
  if (request != nullptr) {
    if (Lane* own = own_lane(*request)) heap_->absorb_neighbours(*own);
    if (void* pointer = take(*request, with_slack ? Bins::kGlance : SIZE_MAX)) return pointer;
  }
  if (over_limit()) return nullptr;
  const size_t lacking = size - std::min(size, reserved_ - used_);
  guard.unlock();
  if (arena.pages == nullptr) return grow_segment(arena, size, request, with_slack);
  if (lacking >= kCheckedFrom && lacking > arena.pages->available()) {
    fail(PK_ERROR_OUT_OF_MEMORY, "There is not that much memory free.");
  }
  unmap_vacated(arena);
  return grow_pages(arena, size, request, with_slack);
}

void Pool::take_initial() {
  if (setup_.initial == 0) return;
  const size_t limit = tuning().limit;
  const size_t page = page_bytes_under(limit);
  size_t bytes = round_up(setup_.initial, space() == PK_PINNED ? kHugePage : page);
  if (limit != 0) bytes = std::min(bytes, round_down(limit, page));
  try {
    if (bytes != 0) grow(bytes, nullptr, false);
  } catch (const Error& error) {
    if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
    run_out(bytes, error.what());
  }
}

}  // namespace pk
