// The life of a block, which in the common case takes one lock at either end.
#include "pool/books/books.h"

#include <algorithm>

#include "base/error.h"
#include "pool/books/registry.h"
#include "stream/rounds.h"

namespace pk {
namespace {

// The records of this many blocks outgrow a core's own cache.
constexpr size_t kCrowded = 16384;

// Far enough apart that blocks of different pools never share a serial number.
uint64_t next_serial_base() {
  static constinit std::atomic<uint64_t> pools{0};
  return pools++ << 40U;
}

// Within a workspace's arena, the slice that has the address. Memory that is lent to a workspace is
// otherwise still its owner's, but a free there could be meant for a slice that has ended.
[[gnu::noinline]] Block* innermost(Block* block, uintptr_t address, bool to_free) {
  for (const auto& inner : block->extras->suballocators) {
    if (!inner->covers(address) || (to_free && inner->abandoned())) continue;
    if (Block* slice = inner->block_around(address)) return innermost(slice, address, to_free);
    if (!inner->lent()) return nullptr;
    if (to_free) {
      fail(PK_ERROR_INVALID_VALUE,
           "Cannot free %p: it is lent to a workspace, and is no live block of that.",
           static_cast<void*>(pointer_to(address)));
    }
  }
  return block;
}

[[gnu::noinline]] void free_slice(Block* block, Stream* stream, Epoch epoch) {
  Uses last;
  if (stream != nullptr) last.add_earlier(stream->shared_from_this(), epoch);
  block->extras->uses = std::move(last);
  block->extras->cut_from->release(block);
}

// One small survivor would keep all of a huge extent.
[[gnu::noinline]] Range* fit_in_proportion(Heap& heap, Range& best, size_t size, Lane* own) {
  constexpr size_t kCutFreely = 96 * MiB;
  const auto in_proportion = [&](const Range& hole) {
    return hole.zone->extent_bytes_at(hole.address) <= std::max(kCutFreely, 4 * size);
  };
  return in_proportion(best) ? &best
                             : heap.find_if(best.zone->size_class, size, own, in_proportion);
}

// Whether its memory, once freed, is only for its home stream until a round is passed.
bool stays_home(const Block& block) {
  return block.fences_reuse || (block.round != 0 && block.round > passed_round());
}

void disown(Block* block) noexcept {
  zone_of(*block).live.erase(block->address);
  unclaim_range(block->address);
  delete block;
}

}  // namespace

Books::Books(Pool* pool, const PoolSetup& setup)
    : pool_(pool),
      setup_(setup),
      ordered_(setup.space != PK_PAGEABLE && !backend().host_only()),
      trace_(setup.dry() ? nullptr : Trace::find()),
      heap_(std::make_unique<Heap>(std::type_identity<Block>())),
      serial_base_(next_serial_base()) {}

size_t Books::rounded(size_t bytes) const {
  PK_ASSERT(lock_.held());
  if (tuning_.step != 0) [[unlikely]] {
    bytes = round_up(bytes, tuning_.step);
  }
  if (setup_.direct()) return bytes;  // so that a memory checker sees the first byte past the end
  const size_t mask = setup_.alignment() - 1;
  return (bytes + mask) & ~mask;
}

Lane& Books::lane_of(Stream& stream) {
  Lane* lane = heap().find_lane(stream);
  return lane != nullptr ? *lane : heap().add_lane(stream.shared_from_this());
}

// The host cannot wait in a stream, and a graph may be launched in any.
Lane* Books::own_lane(const PoolRequest& request) {
  const bool in_stream_order = request.stream && setup_.space == PK_DEVICE && !request.capturing;
  return in_stream_order ? &lane_of(*request.stream) : nullptr;
}

void* Books::activate(Range* idle, size_t size, const PoolRequest& request) {
  PK_ASSERT(idle->state == Range::State::idle && size >= request.bytes);
  PK_ASSERT(!idle->lane->stream || idle->lane->stream.get() == request.stream);
  Lane* home = request.stream != nullptr ? &lane_of(*request.stream) : nullptr;
  PoolZone& zone = zone_of(*idle);
  zone.live.prepare();
  heap().prepare(1);
  if (until_fence_ != 0 && !idle->lane->stream) [[unlikely]] {
    until_fence_ -= std::min(until_fence_, size);
    fence_due_ = until_fence_ == 0;
  }
  // Going beside a live block leaves the rest of the hole beside a gap, with no part-used page
  // there.
  const auto live = [](const Range* range) { return range && range->state == Range::State::live; };
  const bool at_end = zone.home == kLarge && live(idle->above) && !live(idle->below);
  auto* block =
      static_cast<Block*>(heap().carve(idle, at_end ? idle->end() - size : idle->address, size));
  PK_ASSERT(block->holds == 0 && !block->extras);
  zone.live.insert(block->address, block);
  block->state = Range::State::live;
  block->freed = false;
  block->fences_reuse = false;
  block->bytes = request.bytes;
  block->lane = home;
  if (home != nullptr) ++home->references;
  block->serial = serial_base_ + ++allocations_;
  if (trace_ != nullptr) [[unlikely]] {
    block->serial = trace_->allocated(request.bytes, setup_.space, setup_.device);
  }
  ++live_;
  requested_ += request.bytes;
  used_ += size;
  total_used_ += size;
  PK_ASSERT(requested_ <= used_ && used_ <= reserved_);
  recent_peak_ = std::max(recent_peak_, used_);
  return block->base();
}

void* Books::take(const PoolRequest& request, size_t candidates) {
  const size_t size = rounded(request.bytes);
  const SizeClass size_class = size_class_of(size);
  const PoolZone* zone = serving_[size_class];
  if (zone == nullptr || suspended_ || setup_.direct() ||
      (over_limit() && used_ + size > tuning_.limit)) {
    return nullptr;
  }
  // Looking up a stream has shown that its context is alive.
  const bool seen = !ordered_ || (request.stream && &request.stream->context() == zone->context);
  if (!seen && !zone->context->alive()) return nullptr;
  Lane* own = own_lane(request);
  Range* fit = heap().find(size_class, size, own, candidates);
  if (fit == nullptr && heap().catch_up()) fit = heap().find(size_class, size, own, candidates);
  if (fit == nullptr && size_class == kSmall && setup_.initial != 0) {
    fit = heap().find(kLarge, size, own, candidates);
  }
  if (fit != nullptr && zone->keeps_extents_whole && candidates != SIZE_MAX) [[unlikely]] {
    fit = fit_in_proportion(heap(), *fit, size, own);
  }
  return fit != nullptr ? activate(fit, size, request) : nullptr;
}

// Looking also rearms a trigger that use has fallen well below.
bool Books::trigger_reached() {
  const auto due = [](size_t now, size_t trigger, size_t& next) {
    if (2 * now < trigger) next = trigger;
    return trigger != 0 && now >= next;
  };
  const bool by_bytes = due(used_, tuning_.collect_bytes, next_collect_bytes_);
  return due(live_, tuning_.collect_blocks, next_collect_blocks_) || by_bytes;
}

bool Books::fire_triggers() {
  PK_ASSERT(lock_.held());
  const bool reached = trigger_reached();
  if (used_ >= next_collect_bytes_) next_collect_bytes_ = 2 * used_;
  if (live_ >= next_collect_blocks_) next_collect_blocks_ = 2 * live_;
  return reached;
}

[[gnu::flatten]] void* Books::try_allocate(const PoolRequest& request) {
  if (request.capturing || request.bytes > kMaxBytes) return nullptr;
  const Guard guard(lock_);
  if ((tuning_.collect_bytes | tuning_.collect_blocks) != 0 && trigger_reached()) return nullptr;
  if (over_limit() || gone() || fence_due_ || heap().has_many_lanes()) return nullptr;
  return take(request, Bins::kFewCandidates);
}

Block* Books::block_around(const void* pointer, bool to_free) {
  PK_ASSERT(lock_.held());
  const uintptr_t address = address_of(pointer);
  for (const auto& zone : zones_) {
    Block* block = zone->live.find(address);
    if (block == nullptr || block->address > address) block = zone->live.before(address);
    if (block != nullptr && address < block->address + block->bytes) {
      return block->extras ? innermost(block, address, to_free) : block;
    }
  }
  return nullptr;
}

Block* Books::block_to_free(const void* pointer) {
  PK_ASSERT(lock_.held());
  for (const auto& zone : zones_) {
    Block* block = zone->live.find(address_of(pointer));
    prefetch(block);
    if (block != nullptr && block->base() == pointer && !block->freed && !block->extras) {
      return block;
    }
  }
  Block* around = block_around(pointer, true);
  if (around != nullptr && around->base() == pointer && !around->freed) return around;
  if (around != nullptr && around->base() != pointer) {
    fail(PK_ERROR_INVALID_VALUE, "Cannot free %p: it is %zu bytes into the block at %p.", pointer,
         address_of(pointer) - around->address, static_cast<void*>(around->base()));
  }
  fail(PK_ERROR_INVALID_VALUE, "Cannot free %p: it has already been freed, or was never allocated.",
       pointer);
}

[[gnu::flatten]] bool Books::fence_reuse(const void* pointer) {
  const Guard guard(lock_);
  Block* block = block_around(pointer);
  if (block == nullptr) return false;
  if (!ordered_) return true;
  if (block->lane == nullptr || block->is_slice() || setup_.space != PK_DEVICE) {
    block->need_extras().used_anywhere = true;  // no stream has its memory at once anyway
  } else if (!setup_.direct()) {                // else the driver's free is the fence
    block->fences_reuse = true;
  }
  return true;
}

void Books::end_life(Block* block) noexcept {
  PK_ASSERT(lock_.held() && block->state == Range::State::live && block->holds == 0);
  PK_ASSERT(live_ > 0 && used_ >= block->size && requested_ >= block->bytes);
  PK_ASSERT(block->lane == nullptr || block->lane->references > 0);
  zone_of(*block).live.erase(block->address);
  if (block->lane != nullptr) --block->lane->references;
  if (block->fences_reuse) {
    block->round = open_round;
    if (block->round != latest_round_) latest_round_ = block->round;
  }
  --live_;
  requested_ -= block->bytes;
  used_ -= block->size;
  if (trace_ != nullptr) [[unlikely]] {
    trace_->freed(block->serial, block->bytes, setup_.space, setup_.device);
  }
}

bool Books::free_at_once(Block* block, Stream* stream, Epoch epoch, const Context* idle) {
  const auto covered = [&](const Stream& user) {
    return stream != nullptr ? user.same_as(*stream) : &user.context() == idle;
  };
  if (block->holds != 0) return false;
  if (block->extras && (block->extras->used_anywhere || !block->extras->uses.all_on(covered))) {
    return false;
  }
  if (block->inherits_work() && !covered(*block->lane->stream)) return false;
  const bool at_home = stream != nullptr && block->lane && block->lane->stream->same_as(*stream);
  if (!at_home && stays_home(*block)) return false;
  if (block->is_slice()) [[unlikely]] {
    free_slice(block, stream, epoch);
    return true;
  }
  Lane& lane = stream != nullptr ? lane_of(*stream) : heap().clean();
  end_life(block);
  block->extras.reset();
  if (live_ < kCrowded) {
    heap().make_idle(block, lane, epoch);
  } else {
    heap().make_idle_soon(block, lane, epoch);
  }
  return true;
}

[[gnu::flatten]] bool Books::try_free(const void* pointer, Stream* stream, Epoch epoch,
                                      const Context* idle) {
  const Guard guard(lock_);
  return free_at_once(block_to_free(pointer), stream, epoch, idle);
}

[[gnu::flatten]] bool Books::try_free_at_home(const void* pointer, StreamRef& home) {
  const Guard guard(lock_);
  Block* block = block_to_free(pointer);
  if (block->lane == nullptr) return false;
  Stream* stream = block->lane->stream.get();
  if (stream->legacy() && free_at_once(block, stream, stream->stamp(), nullptr)) return true;
  home = block->lane->stream;
  return false;
}

void Books::drop_hold(Block* block) noexcept {
  PK_ASSERT(lock_.held() && block->holds > 0);
  if (--block->holds == 0 && block->freed) release_unheld(block);
}

void Books::release_unheld(Block* block) noexcept {
  if (block->is_slice()) return block->extras->cut_from->release(block);
  if (block->foreign) return disown(block);
  end_life(block);
  const bool stranded = std::exchange(block->stranded, false);
  if (stranded) block->extras.reset();
  // A block that may be in use anywhere gets a fence of its own. Any other that has a round keeps
  // its lane while it waits.
  if (stranded || (block->extras && block->extras->unfenced()) || !stays_home(*block)) {
    block->round = 0;
  }
  if (block->round != 0) ++block->lane->references;
  if (stranded || (block->extras && block->extras->pending())) {
    block->state = Range::State::waiting;
    released_.push(block);
    ++waiting_;
  } else {
    block->extras.reset();
    make_idle_after_uses(block);
  }
}

void Books::make_idle_after_uses(Block* block) noexcept {
  Lane* lane = &heap().clean();
  if (block->round != 0) {
    --block->lane->references;
    Lane* present = heap().find_lane(*block->lane->stream);  // its own may have been sealed
    lane = present != nullptr ? present : block->lane;
  }
  heap().make_idle(block, *lane, 0);
}

void Books::end_wait(Block* block) {
  PK_ASSERT(block->state == Range::State::waiting && !block->extras && waiting_ > 0);
  --waiting_;
  make_idle_after_uses(block);
}

bool Books::forget(uintptr_t address) {
  const Guard guard(lock_);
  Block* block = block_around(pointer_to(address));
  if (!setup_.direct() || setup_.shared || setup_.space != PK_DEVICE || block == nullptr ||
      block->holds != 0 || !zone_of(*block).context->alive()) {
    return false;
  }
  end_life(block);
  block->extras.reset();
  remove_reserved(block->size);
  unclaim_range(address);
  heap().remove_extent(block);
  return true;
}

Block* Books::adopt(uintptr_t address, size_t bytes, Context& context) {
  PK_ASSERT(pool_ == nullptr);
  auto block = std::make_unique<Block>();
  block->foreign = true;
  block->state = Range::State::live;
  block->freed = true;
  block->holds = 1;
  block->address = address;
  block->size = block->bytes = bytes;
  const Guard guard(lock_);
  if (zones_.empty() || zones_.back()->context != &context) {
    add_zone(std::make_unique<PoolZone>(*this, kRetired, &context, 0, setup_.alignment()));
  }
  PoolZone& zone = *zones_.back();
  block->zone = &zone;
  zone.live.prepare();
  if (claim_range(address, bytes, *this).owner != nullptr) {
    fail(PK_ERROR_INVALID_VALUE, "The memory at %p is partly in use by a pool or a workspace.",
         static_cast<void*>(block->base()));
  }
  zone.live.insert(address, block.get());
  return block.release();
}

}  // namespace pk
