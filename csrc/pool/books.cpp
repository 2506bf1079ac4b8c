// The life of a block, which in the common case takes one lock at either end.
#include "pool/pool.h"

#include <algorithm>

#include "base/error.h"
#include "workspace/arena.h"

namespace pk {
namespace {

// The books of this many blocks outgrow a core's own cache.
constexpr size_t kCrowded = 16384;

// Far enough apart that blocks of different pools never share a serial number.
uint64_t next_serial_base() {
  static constinit std::atomic<uint64_t> pools{0};
  return pools++ << 40U;
}

// Within a workspace's arena, the slice that has the address. Memory that is lent to a workspace is
// otherwise still its owner's, but a free there could be meant for a slice that has ended.
[[gnu::noinline]] Block* innermost(Block* block, uintptr_t address, bool to_free) {
  for (const auto& tenant : block->notes->tenants) {
    if (!tenant->covers(address) || (to_free && tenant->abandoned())) continue;
    if (Block* slice = tenant->block_around(address)) return innermost(slice, address, to_free);
    if (!tenant->lent()) return nullptr;
    if (to_free) {
      fail(PK_ERROR_INVALID_VALUE,
           "Cannot free %p: it is lent to a workspace, and is no live block of that.",
           static_cast<void*>(pointer_to(address)));
    }
  }
  return block;
}

[[gnu::noinline]] void free_slice(Block* block, Stream* stream, Stream::Epoch epoch) {
  Uses last;
  if (stream != nullptr) last.add_earlier(stream->shared_from_this(), epoch);
  block->notes->uses = std::move(last);
  block->notes->cut_from->release(block);
}

}  // namespace

Pool::Pool(const Setup& setup, const Tuning& tuning)
    : setup_(setup),
      ordered_(setup.space != PK_PAGEABLE && !backend().host_only()),
      trace_(setup.kind == PK_POOL_DRY ? nullptr : Trace::find()),
      serial_base_(next_serial_base()) {
  tune(tuning);
}

size_t Pool::rounded(size_t bytes) const {
  if (tuning_.step != 0) [[unlikely]] {
    bytes = round_up(bytes, tuning_.step);
  }
  if (direct()) return bytes;  // so that a memory checker sees the first byte past the end
  const size_t mask = alignment() - 1;
  return (bytes + mask) & ~mask;
}

// The host cannot wait in a stream, and a graph may be launched in any.
Lane* Pool::own_lane(const Request& request) {
  const bool in_stream_order = request.stream && space() == PK_DEVICE && !request.capturing;
  return in_stream_order ? &heap_->lane_of(*request.stream) : nullptr;
}

void* Pool::activate(Block* idle, size_t size, const Request& request) {
  Lane* home = request.stream != nullptr ? &heap_->lane_of(*request.stream) : nullptr;
  idle->arena->live.prepare();
  heap_->prepare(1);
  // Going beside a live block leaves the rest of the hole beside a gap, with no part-used page
  // there.
  const auto live = [](const Block* block) { return block && block->state == Block::State::live; };
  const bool at_end = idle->arena->home == kLarge && live(idle->above) && !live(idle->below);
  Block* block = heap_->carve(idle, at_end ? idle->end() - size : idle->address, size);
  block->arena->live.insert(block->address, block);
  block->state = Block::State::live;
  block->freed = false;
  block->bytes = request.bytes;
  block->lane = home;
  if (home != nullptr) ++home->references;
  block->serial = serial_base_ + ++allocations_;
  if (trace_ != nullptr) [[unlikely]] {
    block->serial = trace_->allocated(request.bytes, space(), device());
  }
  ++live_;
  requested_ += request.bytes;
  used_ += size;
  recent_peak_ = std::max(recent_peak_, used_);
  return block->base();
}

void* Pool::take(const Request& request, size_t patience) {
  const size_t size = rounded(request.bytes);
  const Shelf shelf = size < kLargeBlock ? kSmall : kLarge;
  const Arena* arena = shelves_[shelf];
  if (arena == nullptr || direct() || (over_limit() && used_ + size > tuning_.limit))
    return nullptr;
  // Looking up a stream has shown that its context is alive.
  const bool seen = !ordered_ || (request.stream && &request.stream->context() == arena->context);
  if (!seen && !arena->context->alive()) return nullptr;
  Lane* own = own_lane(request);
  Block* fit = heap_->find(shelf, size, own, patience);
  if (fit == nullptr && heap_->catch_up()) fit = heap_->find(shelf, size, own, patience);
  if (fit == nullptr && shelf == kSmall && setup_.initial != 0) {
    fit = heap_->find(kLarge, size, own, patience);
  }
  return fit != nullptr ? activate(fit, size, request) : nullptr;
}

// Looking also rearms a trigger that use has fallen well below.
bool Pool::collection_due() {
  const auto due = [](size_t now, size_t trigger, size_t& next) {
    if (2 * now < trigger) next = trigger;
    return trigger != 0 && now >= next;
  };
  const bool by_bytes = due(used_, tuning_.collect_bytes, next_collect_bytes_);
  return due(live_, tuning_.collect_blocks, next_collect_blocks_) || by_bytes;
}

[[gnu::flatten]] void* Pool::try_allocate(const Request& request) {
  if (request.capturing || request.bytes > kMaxBytes) return nullptr;
  const Guard guard(lock_);
  if ((tuning_.collect_bytes | tuning_.collect_blocks) != 0 && collection_due()) return nullptr;
  return over_limit() ? nullptr : take(request, Bins::kGlance);
}

Block* Pool::block_around(const void* pointer, bool to_free) {
  const uintptr_t address = address_of(pointer);
  for (const auto& arena : arenas_) {
    Block* block = arena->live.find(address);
    if (block == nullptr || block->address > address) block = arena->live.before(address);
    if (block != nullptr && address < block->address + block->bytes) {
      return block->notes ? innermost(block, address, to_free) : block;
    }
  }
  return nullptr;
}

Block* Pool::block_to_free(const void* pointer) {
  for (const auto& arena : arenas_) {
    Block* block = arena->live.find(address_of(pointer));
    prefetch(block);
    if (block != nullptr && block->base() == pointer && !block->freed && !block->notes)
      return block;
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

void Pool::end_life(Block* block) noexcept {
  block->arena->live.erase(block->address);
  if (block->lane != nullptr) --block->lane->references;
  --live_;
  requested_ -= block->bytes;
  used_ -= block->size;
  if (trace_ != nullptr) [[unlikely]] {
    trace_->freed(block->serial, block->bytes, space(), device());
  }
}

bool Pool::free_at_once(Block* block, Stream* stream, Stream::Epoch epoch, const Context* idle) {
  const auto covered = [&](const Stream& user) {
    return stream != nullptr ? user.same_as(*stream) : &user.context() == idle;
  };
  if (block->holds != 0) return false;
  if (block->notes && (block->notes->used_anywhere || !block->notes->uses.all_on(covered))) {
    return false;
  }
  if (block->inherits_work() && !covered(*block->lane->stream)) return false;
  if (block->notes && block->notes->cut_from != nullptr) [[unlikely]] {
    free_slice(block, stream, epoch);
    return true;
  }
  Lane& lane = stream != nullptr ? heap_->lane_of(*stream) : heap_->clean();
  end_life(block);
  block->notes.reset();
  if (live_ < kCrowded) {
    heap_->make_idle(block, lane, epoch);
  } else {
    heap_->make_idle_soon(block, lane, epoch);
  }
  return true;
}

[[gnu::flatten]] bool Pool::try_free(const void* pointer, Stream* stream, Stream::Epoch epoch,
                                     const Context* idle) {
  const Guard guard(lock_);
  return free_at_once(block_to_free(pointer), stream, epoch, idle);
}

[[gnu::flatten]] bool Pool::try_free_at_home(const void* pointer, StreamRef& home) {
  const Guard guard(lock_);
  Block* block = block_to_free(pointer);
  if (block->lane == nullptr) return false;
  Stream* stream = block->lane->stream.get();
  if (stream->legacy() && free_at_once(block, stream, stream->stamp(), nullptr)) return true;
  home = block->lane->stream;
  return false;
}

void Pool::release_unheld(Block* block) noexcept {
  if (block->notes && block->notes->cut_from != nullptr)
    return block->notes->cut_from->release(block);
  if (block->borrowed) return disown(block);
  end_life(block);
  const bool stranded = std::exchange(block->stranded, false);
  if (stranded) block->notes.reset();
  if (stranded || (block->notes && block->notes->pending())) {
    block->state = Block::State::waiting;
    released_.push(block);
    ++waiting_;
  } else {
    block->notes.reset();
    heap_->make_idle(block, heap_->clean(), 0);
  }
}

}  // namespace pk
