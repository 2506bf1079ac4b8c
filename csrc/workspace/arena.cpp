#include "workspace/arena.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "stream/rounds.h"
#include "stream/streams.h"

namespace pk {

Arena::Arena(std::shared_ptr<Lock> lock, Hold block, uintptr_t address, size_t bytes, bool lent)
    : lock_(std::move(lock)),
      parent_(std::move(block)),
      books_(parent_.books()),
      context_(parent_.context()),
      address_(address),
      capacity_(bytes),
      alignment_(alignment_of(books_.setup().space)),
      lent_(lent),
      ordered_(books_.ordered()),
      pinned_(books_.setup().space == PK_PINNED) {}

std::shared_ptr<Arena> Arena::make(std::shared_ptr<Lock> lock, Hold block, uintptr_t address,
                                   size_t bytes, bool lent) {
  std::shared_ptr<Arena> made(new Arena(std::move(lock), std::move(block), address, bytes, lent));
  const auto ledger = made->books_.lock();
  BlockExtras& extras = made->parent_.get()->need_extras();
  for (const auto& inner : extras.suballocators) {
    const auto& other = static_cast<const Arena&>(*inner);
    if (other.covers(address) || made->covers(other.address_)) {
      fail(PK_ERROR_INVALID_VALUE, "The memory at %p is in use by another workspace.",
           static_cast<void*>(pointer_to(address)));
    }
  }
  extras.suballocators.push_back(made);
  if (!lent) extras.tag = "workspace";
  return made;
}

Arena::User& Arena::user(Stream& stream) {
  const auto found =
      std::ranges::find(users_, &stream, [](const User& user) { return user.stream.get(); });
  return found != users_.end() ? *found
                               : users_.emplace_back(User{stream.shared_from_this(), false});
}

[[gnu::noinline]] bool Arena::admitted(const Request& request) {
  PK_ASSERT(lock_->held());
  User& own = user(*request.stream);
  const bool host = for_host(request);
  const auto in_order = [&](const Stream& other) { return !host && other.same_as(*own.stream); };
  const bool clear = !lent_ && !earlier_.unfenced() && earlier_.uses.all_on(in_order);
  if (!host_admitted_ && !clear && (host || !own.admitted)) return false;
  host_admitted_ |= host;
  last_admitted_ = request.stream;
  return true;
}

// Turns `earlier_` into fences, except in streams that are capturing, and returns a copy. Work that
// may be in any stream needs a device-wide fence, which is taken only if `anywhere`.
Arena::Settled Arena::settle(bool anywhere) {
  for (;;) {
    std::unique_lock guard(*lock_);
    Uses uses = earlier_.uses;
    const bool everything = anywhere && earlier_.unfenced();
    const uint64_t edits = edits_;
    guard.unlock();
    if (everything && backend().usable()) {
      for (Context* context : contexts_in_use()) {
        uses.add(all_streams(*context), Fence::everything(*context));
      }
    }
    uses.expire();
    guard.lock();
    if (edits != edits_) continue;
    earlier_.uses = uses;
    if (everything) earlier_.used_anywhere = earlier_.postponed = false;
    ++edits_;
    return {std::move(uses), rewinds_};
  }
}

// Adds to `earlier_` the work that the owner of lent memory has queued on it.
void Arena::follow_owner(const Request& request) {
  Hold owner;
  if (const auto ledger = books_.lock(); parent_) {
    ++parent_.get()->holds;
    owner = Hold::attach(parent_.get());
  }
  if (!owner) return;
  ContextFences fences(request.stream);
  const Uses pending = owner.pending(nullptr, fences);
  const Guard guard(*lock_);
  ++edits_;
  if (!earlier_.uses.absorb(pending)) throw std::bad_alloc();
}

// The reverse: the owner's later calls on lent memory must follow our slices' work.
void Arena::tell_owner() {
  const auto ledger = books_.lock();
  BlockExtras& extras = *parent_->extras;
  {
    const Guard guard(*lock_);
    extras.absorb(earlier_);
  }
  extras.uses.forget_complete_if_many();
}

bool Arena::admit(const Request& request) {
  const Stream* own = for_host(request) ? nullptr : request.stream;
  if (lent_) follow_owner(request);
  std::optional<FencePermit> permit;
  if (std::unique_lock guard(*lock_); earlier_.unfenced()) {
    guard.unlock();
    if (!permit.emplace()) return false;
  }
  auto [others, rewinds] = settle(true);
  permit.reset();
  if (own != nullptr) others = others.apart_from(*own);
  if (!others.standing_streams().empty()) return false;
  own != nullptr ? others.precede(*request.stream) : others.wait();
  const Guard guard(*lock_);
  if (rewinds == rewinds_) {
    (own != nullptr ? user(*request.stream).admitted : host_admitted_) = true;
  }
  return true;
}

Arena::Slice* Arena::slice_around(uintptr_t address) {
  const size_t offset = address - address_;
  if (offset >= offset_) return nullptr;
  Slice& slice = offset >= slices_.back().offset
                     ? slices_.back()
                     : *std::prev(std::ranges::upper_bound(slices_, offset, {}, &Slice::offset));
  return offset - slice.offset < slice.bytes && (!slice.freed || slice.block) ? &slice : nullptr;
}

bool Arena::try_free(const void* pointer, pk_stream handle) {
  PK_ASSERT(lock_->held());
  Slice* slice = slice_around(address_of(pointer));
  if (slice == nullptr || slice->block != nullptr ||
      pointer_to(address_ + slice->offset) != pointer)
    return false;
  if (Stream* home = slice->stream) {
    if (!home->durable() || handle == PK_STREAM_UNKNOWN) return false;
    if (handle == PK_STREAM_HOME) {
      if (slice->any || home->capturing()) return false;
    } else {
      const ResolvedStream seen =
          resolve_stream(handle == PK_STREAM_ANY ? nullptr : handle, books_.setup().device);
      if (seen.stream != home || seen.capturing) return false;
    }
  }
  slice->freed = true;
  return true;
}

Block* Arena::block_of(Slice& slice) {
  PK_ASSERT(books_.is_locked() && lock_->held());
  if (slice.block != nullptr) return slice.block;
  auto block = std::make_unique<Block>();
  BlockExtras& extras = block->need_extras();
  extras.cut_from = this;
  block->state = Range::State::live;
  block->address = address_ + slice.offset;
  block->size = block->bytes = slice.bytes;
  block->zone = parent_->zone;
  if (slice.stream != nullptr && !slice.any) {
    // Others follow a durable home stream, and with it the memory's earlier users.
    if (!slice.stream->durable()) extras.uses = earlier_.uses;
    block->lane = &books_.locked_ledger().lane_of(*slice.stream);
    ++block->lane->references;
  }
  ++blocks_;
  return slice.block = block.release();
}

Block* Arena::block_around(uintptr_t address) {
  const Guard guard(*lock_);
  Slice* slice = slice_around(address);
  return slice != nullptr ? block_of(*slice) : nullptr;
}

void Arena::forget(Slice& slice) noexcept {
  PK_ASSERT(books_.is_locked() && lock_->held());
  const std::unique_ptr<Block> block(std::exchange(slice.block, nullptr));
  slice.freed = true;
  --blocks_;
  if (block->lane != nullptr) --block->lane->references;
  ended_.absorb(*block->extras);
}

void Arena::release(Block* block) noexcept {
  {
    const Guard guard(*lock_);
    forget(*slice_around(block->address));
  }
  end_if_unused();
}

// Most slices need no free of their own, since one standing use covers all those of a durable
// stream. This frees the others: those with holds or other uses, and at least one for each stream
// that cannot be fenced later, because it is not durable or is capturing.
void Arena::free_slices(size_t first) {
  std::vector<const Stream*> unsafe;  // the streams that cannot be fenced later
  {
    const Guard guard(*lock_);
    for (const auto& [stream, admitted] : users_) {
      if (stream->durable()) ended_.uses.add_standing(stream);
      if (!stream->durable() || stream->capturing()) unsafe.push_back(stream.get());
    }
    if (unsafe.empty() && blocks_ == 0) return;
  }
  const std::vector<const Stream*> all_unsafe = unsafe;
  const auto safe_on = [&](const Stream* stream, const Block& block) {
    if (block.holds != 0 || std::ranges::count(all_unsafe, stream) != 0) return false;
    return block.extras->uses.all_on([&](const Stream& user) { return &user == stream; });
  };
  std::vector<std::pair<Hold, Stream*>> careful;
  {
    const auto ledger = books_.lock();
    const Guard guard(*lock_);
    careful.reserve(blocks_ + unsafe.size());
    for (Slice& slice : std::span(slices_).subspan(first)) {
      if (slice.block != nullptr ? slice.block->freed
                                 : slice.freed || std::erase(unsafe, slice.stream) == 0) {
        continue;
      }
      if (Block* block = block_of(slice); safe_on(slice.stream, *block)) {
        forget(slice);
      } else {
        ++block->holds;
        careful.emplace_back(Hold::attach(block), slice.stream);
      }
    }
  }
  for (const auto& [block, stream] : careful) block.free_regardless(stream);
}

// Frees the rest. A slice whose Block is still not freed was missed by free_slices, for want of
// memory or in a race, so it is freed as if any stream might be using it.
void Arena::end_slices(size_t first) noexcept {
  const auto ledger = books_.lock();
  const Guard guard(*lock_);
  for (Slice& slice : std::span(slices_).subspan(first)) {
    slice.freed = true;
    if (slice.block == nullptr || slice.block->freed) continue;
    slice.block->free_for_anywhere();
    if (slice.block->holds == 0) forget(slice);
  }
}

bool Arena::take_back(size_t first) noexcept {
  const Guard guard(*lock_);
  if (blocks_ != 0 && std::ranges::any_of(std::span(slices_).subspan(first), &Slice::block)) {
    return false;
  }
  offset_ = slices_[first].offset;
  slices_.resize(first);
  earlier_.absorb(ended_);
  ended_.clear();
  ++rewinds_;
  ++edits_;
  last_admitted_ = nullptr;
  host_admitted_ = false;
  for (User& user : users_) user.admitted = false;
  if (first == 0) users_.clear();
  return true;
}

bool Arena::rewind(size_t first) noexcept {
  if (const Guard guard(*lock_); first >= slices_.size()) return true;
  try {
    free_slices(first);
  } catch (const std::exception&) {
    const Guard guard(*lock_);
    ended_.used_anywhere = ordered_;
  }
  if (!take_back(first)) {
    end_slices(first);
    if (!take_back(first)) return false;
  }
  if (!ordered_) return true;
  // A lone stream needs no fence to follow itself. Others get theirs now, before more work joins.
  if (const Guard guard(*lock_); !pinned_ && !lent_ && earlier_.uses.streams() <= 1) return true;
  const auto attempt = [](auto step) {
    try {
      step();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): admit tries again
    }
  };
  attempt([&] { settle(false); });
  if (lent_) attempt([&] { tell_owner(); });
  return true;
}

void Arena::wait_for_users() {
  if (!ordered_) return;
  {
    const auto ledger = books_.lock();
    const Guard guard(*lock_);
    earlier_.absorb(ended_);
    for (const Slice& slice : slices_) {
      if (slice.block != nullptr) earlier_.absorb(*slice.block->extras);  // it is still held
    }
    ++edits_;
  }
  settle(true).uses.wait();
}

void Arena::end_if_unused() noexcept {
  Ledger& ledger = books_.locked_ledger();
  if (const Guard guard(*lock_); !abandoned_ || blocks_ != 0) return;
  const std::shared_ptr<Arena> keep = weak_from_this().lock();
  Block* parent = parent_.detach();
  parent->extras->absorb(earlier_);
  parent->extras->absorb(ended_);
  std::erase(parent->extras->suballocators, keep);
  ledger.drop_hold(parent);
}

void Arena::abandon() noexcept {
  const auto ledger = books_.lock();
  if (!lent_) parent_.get()->freed = true;
  {
    const Guard guard(*lock_);
    abandoned_ = true;
  }
  end_if_unused();
}

}  // namespace pk
