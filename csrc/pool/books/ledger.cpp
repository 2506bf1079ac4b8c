#include "pool/books/ledger.h"

#include <algorithm>

#include "pool/books/registry.h"
#include "stream/rounds.h"

namespace pk {
namespace {

// The records of this many blocks outgrow a core's own cache, so frees then use make_idle_soon.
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

Block* filed_around(const PoolZone& zone, uintptr_t address) {
  Block* block = zone.live.find(address);
  if (block == nullptr || block->address > address) block = zone.live.before(address);
  return block != nullptr && address < block->address + block->bytes ? block : nullptr;
}

bool is_plain_block_at(const Block* block, const void* pointer) {
  return block != nullptr && block->base() == pointer && !block->freed && !block->extras;
}

[[gnu::noinline]] void free_slice(Block* block, Stream* stream, Epoch epoch) {
  Uses last;
  if (stream != nullptr) last.add_earlier(stream->shared_from_this(), epoch);
  block->extras->uses = std::move(last);
  block->extras->cut_from->release(block);
}

// An extent can be given back only whole, so one small block that lives long would keep all of a
// huge one. This prefers `best`, or else any hole, whose extent is in proportion to the request.
[[gnu::noinline]] Range* fit_in_proportion(Heap& heap, Range& best, size_t size, Lane* own) {
  constexpr size_t kCutFreely = 96 * MiB;
  const auto in_proportion = [&](const Range& hole) {
    return hole.zone->extent_bytes_at(hole.address) <= std::max(kCutFreely, 4 * size);
  };
  return in_proportion(best) ? &best
                             : heap.find_if(best.zone->size_class, size, own, in_proportion);
}

// Whether its memory, once freed, may serve only the stream that it was allocated on, until a
// device-wide fence has been passed.
bool stays_home(const Block& block) {
  return block.fences_reuse || (block.round != 0 && block.round > passed_round());
}

void disown(Block* block) noexcept {
  zone_of(*block).live.erase(block->address);
  unclaim_range(block->address);
  delete block;
}

}  // namespace

Ledger::Ledger(const PoolSetup& setup, bool ordered)
    : heap_(std::make_unique<Heap>(std::type_identity<Block>())),
      setup_(setup),
      ordered_(ordered),
      trace_(setup.dry() ? nullptr : Trace::find()),
      serial_base_(next_serial_base()) {}

size_t Ledger::rounded(size_t bytes) const {
  if (const size_t step = counters.tuning().step; step != 0) [[unlikely]] {
    bytes = round_up(bytes, step);
  }
  if (setup_.direct()) return bytes;  // so that a memory checker sees the first byte past the end
  const size_t mask = setup_.alignment() - 1;
  return (bytes + mask) & ~mask;
}

Lane& Ledger::lane_of(Stream& stream) {
  Lane* lane = heap().find_lane(stream);
  return lane != nullptr ? *lane : heap().add_lane(stream.shared_from_this());
}

// A lane's memory may still have work queued in its stream, so it suits only later work there. The
// host may touch pinned memory at once, and a captured graph may be launched in any stream.
Lane* Ledger::own_lane(const PoolRequest& request) {
  const bool in_stream_order = request.stream && setup_.space == PK_DEVICE && !request.capturing;
  return in_stream_order ? &lane_of(*request.stream) : nullptr;
}

void* Ledger::activate(Range* idle, size_t size, const PoolRequest& request) {
  PK_ASSERT(idle->state == Range::State::idle && size >= request.bytes);
  PK_ASSERT(!idle->lane->stream || idle->lane->stream.get() == request.stream);
  Lane* home = request.stream != nullptr ? &lane_of(*request.stream) : nullptr;
  // A large block goes at the end of the hole that touches a live block. The rest of the hole then
  // stays at the open end, where its pages are wholly idle and so can move or be given back.
  const auto live = [](const Range* range) { return range && range->state == Range::State::live; };
  const bool at_end = idle->zone->home == kLarge && live(idle->above) && !live(idle->below);
  const uintptr_t address = at_end ? idle->end() - size : idle->address;
  recent_.prepare(address);
  heap().prepare(1);
  if (!idle->lane->stream) fence_plan_.count_clean_memory(size);
  auto* block = static_cast<Block*>(heap().carve(idle, address, size));
  PK_ASSERT(block->holds == 0 && !block->extras);
  recent_.add(block);
  block->state = Range::State::live;
  block->freed = false;
  block->fences_reuse = false;
  block->bytes = request.bytes;
  block->lane = home;
  if (home != nullptr) ++home->references;
  block->serial = serial_base_ + counters.add_block(request.bytes, size);
  if (trace_ != nullptr) [[unlikely]] {
    block->serial = trace_->allocated(request.bytes, setup_.space, setup_.device);
  }
  return block->base();
}

void* Ledger::take(const PoolRequest& request, size_t candidates) {
  const size_t size = rounded(request.bytes);
  const SizeClass size_class = size_class_of(size);
  const PoolZone* zone = serving_[size_class];
  if (zone == nullptr || gate.suspended || setup_.direct() ||
      (counters.over_limit() && counters.used() + size > counters.limit())) {
    return nullptr;
  }
  // The caller has just looked the stream up, so a zone of the same context is known to be alive.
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

Block* Ledger::block_around(const void* pointer, bool to_free) {
  const uintptr_t address = address_of(pointer);
  Block* block = recent_.around(address);
  for (auto zone = zones_.begin(); block == nullptr && zone != zones_.end(); ++zone) {
    block = filed_around(**zone, address);
  }
  return block != nullptr && block->extras ? innermost(block, address, to_free) : block;
}

Block* Ledger::block_to_free(const void* pointer) {
  Block* block = recent_.starting_at(address_of(pointer));
  return is_plain_block_at(block, pointer) ? block : search_to_free(pointer);
}

Block* Ledger::search_to_free(const void* pointer) {
  for (const auto& zone : zones_) {
    Block* block = zone->live.find(address_of(pointer));
    prefetch(block);
    if (is_plain_block_at(block, pointer)) return block;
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

void Ledger::end_life(Block* block) noexcept {
  PK_ASSERT(block->state == Range::State::live && block->holds == 0);
  PK_ASSERT(block->lane == nullptr || block->lane->references > 0);
  recent_.remove(block);
  if (block->lane != nullptr) --block->lane->references;
  if (block->fences_reuse) {
    block->round = open_round;
    if (block->round != latest_round_) note_round(latest_round_ = block->round);
  }
  counters.remove_block(block->bytes, block->size);
  if (trace_ != nullptr) [[unlikely]] {
    trace_->freed(block->serial, block->bytes, setup_.space, setup_.device);
  }
}

bool Ledger::free_at_once(Block* block, Stream* stream, Epoch epoch, const Context* idle) {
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
  if (counters.live() < kCrowded) {
    heap().make_idle(block, lane, epoch);
  } else {
    heap().make_idle_soon(block, lane, epoch);
  }
  return true;
}

void Ledger::drop_hold(Block* block) noexcept {
  PK_ASSERT(block->holds > 0);
  if (--block->holds == 0 && block->freed) release_unheld(block);
}

void Ledger::release_unheld(Block* block) noexcept {
  if (block->is_slice()) return block->extras->cut_from->release(block);
  if (block->foreign) return disown(block);
  end_life(block);
  const bool anywhere = std::exchange(block->used_anywhere, false);
  if (anywhere) block->extras.reset();
  // A block that any stream may be using gets a device-wide fence from DeferredFrees, and needs no
  // round besides. One that keeps its round will return to its stream's lane, which must last.
  if (anywhere || (block->extras && block->extras->unfenced()) || !stays_home(*block)) {
    block->round = 0;
  }
  if (block->round != 0) ++block->lane->references;
  if (anywhere || (block->extras && block->extras->pending())) {
    block->state = Range::State::waiting;
    released_.push(block);
    ++waiting_;
  } else {
    block->extras.reset();
    make_idle_after_uses(block);
  }
}

void Ledger::make_idle_after_uses(Block* block) noexcept {
  Lane* lane = &heap().clean();
  if (block->round != 0) {
    --block->lane->references;
    Lane* present = heap().find_lane(*block->lane->stream);  // its own may have been sealed
    lane = present != nullptr ? present : block->lane;
  }
  heap().make_idle(block, *lane, 0);
}

void Ledger::end_wait(Block* block) {
  PK_ASSERT(block->state == Range::State::waiting && !block->extras && waiting_ > 0);
  --waiting_;
  make_idle_after_uses(block);
}

bool Ledger::forget(uintptr_t address) {
  Block* block = block_around(pointer_to(address));
  if (!setup_.direct() || setup_.shared || setup_.space != PK_DEVICE || block == nullptr ||
      block->holds != 0 || !zone_of(*block).context->alive()) {
    return false;
  }
  end_life(block);
  block->extras.reset();
  counters.remove_reserved(block->size);
  unclaim_range(address);
  heap().remove_extent(block);
  return true;
}

void Ledger::serve_from(PoolZone& zone) {
  if (PoolZone* before = std::exchange(serving_[zone.home], &zone)) {
    heap().reclassify(*before, kRetired);
  }
  heap().reclassify(zone, zone.home);
}

Ledger::Zones Ledger::take_finished_zones(bool closed) {
  Zones finished;
  finished.reserve(zones_.size());
  for (auto& zone : zones_) {
    const bool lost = zone->size_class == kRetired && zone->context && !zone->context->alive();
    if (zone->empty() && (closed || lost)) finished.push_back(std::move(zone));
  }
  std::erase(zones_, nullptr);
  if (closed && zones_.empty()) {
    PK_ASSERT(counters.reserved() == 0 && counters.live() == 0 && waiting_ == 0);
    heap_.reset();
  }
  return finished;
}

}  // namespace pk
