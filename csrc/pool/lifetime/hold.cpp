#include "pool/lifetime/hold.h"

#include "base/error.h"
#include "pool/books/registry.h"
#include "stream/streams.h"

namespace pk {

Hold::Hold(const void* pointer, Purpose purpose) {
  Books* books = owner_of(pointer);
  if (books == nullptr) return;
  const auto ledger = books->lock();
  Block* block = ledger->block_around(pointer);
  if (block == nullptr) {
    fail(PK_ERROR_INVALID_VALUE,
         "%p is in no live block of its pool: it has already been freed, or is past a block's end.",
         pointer);
  }
  if (purpose == Purpose::access) access_ = ledger->gate.begin_access();
  ++block->holds;
  block_ = block;
}

std::vector<Hold> Hold::all_in(Books& books) {
  std::vector<Hold> all;  // declared first: if this throws, dropping them needs the lock
  const auto ledger = books.lock();
  for (const auto& zone : ledger->zones()) {
    if (!zone->context->alive()) continue;
    zone->for_each_range([&](Range* range) {
      if (range->state != Range::State::live) return;
      all.emplace_back().block_ = static_cast<Block*>(range);
      ++all.back().block_->holds;
    });
  }
  return all;
}

Hold Hold::for_free(Books& books, const void* pointer) {
  Hold hold;
  const auto ledger = books.lock();
  hold.block_ = ledger->block_to_free(pointer);
  ++hold.block_->holds;
  return hold;
}

void Hold::drop(Block* block, uint32_t access) noexcept {
  const auto ledger = zone_of(*block).books.lock();
  if (access != 0) ledger->gate.end_access(access);
  ledger->drop_hold(block);
}

Hold required_block(const void* pointer) {
  Hold block(pointer);
  if (!block) fail(PK_ERROR_INVALID_VALUE, "%p is not in a live block of pykernels.", pointer);
  return block;
}

bool Hold::freed() const {
  const auto guard = books().lock();
  return block_->freed;
}

bool Hold::is_slice() const {
  const auto guard = books().lock();
  return block_->is_slice();
}

Hold Hold::again() const {
  const auto guard = books().lock();
  ++block_->holds;
  return attach(block_);
}

void Hold::give_to_graph(Stream& stream) const {
  Hold graphs = again();
  stream.context().hold_for_graph(
      stream.handle(), [](void* block) { drop(static_cast<Block*>(block)); }, block_);
  graphs.detach();
}

void Hold::set_locked(bool locked) const {
  const auto guard = books().lock();
  if (std::exchange(block_->need_extras().locked, locked) == locked) return;
  locked ? ++block_->holds : --block_->holds;
}

void Hold::set_tag(const char* tag) const {
  const auto guard = books().lock();
  block_->need_extras().tag = tag;
}

void Hold::note(const StreamRef& stream, const Fence& fence) const {
  const auto guard = books().lock();
  block_->need_extras().uses.add(stream, fence);
}

void Hold::record(const StreamRef& stream) const {
  if (!books().ordered()) return;
  // Another thread cannot name this one's default stream, but the legacy stream waits for it.
  if (stream->handle() == kPerThreadStream) {
    return record(legacy_stream(stream->context()).shared_from_this());
  }
  const auto guard = books().lock();
  if (block_->freed && !stream->durable()) {
    block_->need_extras().used_anywhere = true;  // nothing says how long that stream will live
  } else {
    block_->need_extras().uses.add_standing(stream);
  }
}

void Hold::record_anywhere() const {
  if (!books().ordered()) return;
  const auto guard = books().lock();
  block_->need_extras().used_anywhere = true;
}

void Hold::record_home() const {
  if (!books().ordered() || block_->lane == nullptr) return;
  const StreamRef& home = block_->lane->stream;
  if (home->durable()) return;
  if (home->handle() == kPerThreadStream) return record(home);
  const auto guard = books().lock();
  block_->need_extras().home_is_used = true;
}

void Hold::begin_export() const {
  const auto guard = books().lock();
  ++block_->need_extras().exports;
}

void Hold::end_export() const noexcept {
  const auto guard = books().lock();
  --block_->extras->exports;
  block_->extras->export_ended = next_moment();
}

void Hold::follow_consumers(Uses& pending, ContextFences& fences) const {
  for (Context* reached : space() == PK_DEVICE ? std::vector{context()} : contexts_in_use()) {
    if (!fences.add(*reached, pending)) return;
  }
  // Once the last consumer has gone, these fences stand for its work, and later calls take none.
  const auto guard = books().lock();
  BlockExtras& extras = *block_->extras;
  if (extras.exports != 0 || extras.export_ended == 0 || !fences.cover(extras.export_ended)) return;
  fences.add_taken(extras.uses);
  extras.export_ended = 0;
}

Uses Hold::pending(const Stream* stream, ContextFences& fences) const {
  Uses pending;
  bool exported = false;
  bool home_is_used = false;
  {
    const auto guard = books().lock();
    if (const BlockExtras* extras = block_->extras.get()) {
      pending = stream != nullptr ? extras->uses.apart_from(*stream) : extras->uses;
      exported = extras->exports != 0 || extras->export_ended != 0;
      home_is_used = extras->home_is_used;
    }
  }
  if (block_->lane != nullptr && (stream == nullptr || !block_->lane->stream->same_as(*stream))) {
    const StreamRef& home = block_->lane->stream;
    if (home->durable()) {
      pending.add_standing(home);
    } else {
      if (block_->inherits_work()) pending.add_earlier(home, block_->epoch);
      if (home_is_used && home->context().alive()) fences.add(home->context(), pending);
    }
  }
  if (exported && has_streams()) follow_consumers(pending, fences);
  return pending;
}

bool Hold::try_free(const StreamRef& stream) const {
  // The backend is called without the lock and on a copy of the uses, so a failure frees nothing.
  Uses uses;
  uint64_t changes = 0;
  {
    const auto guard = books().lock();
    if (block_->extras) uses = block_->extras->uses;
    changes = uses.changes();
  }
  if (stream) uses.add_standing(stream);
  if (block_->inherits_work()) block_->lane->stream->poll(block_->epoch);
  if (block_->inherits_work()) uses.add_earlier(block_->lane->stream, block_->epoch);
  bool anywhere = false;
  for (const StreamRef& user : uses.standing_streams()) {
    if (auto fence = user->fence()) {
      uses.settle(user, std::move(*fence));
      continue;
    }
    if (user->capturing()) give_to_graph(*user);
    if (user->durable()) continue;
    // A capture keeps us from fencing this stream's earlier work now, and its handle may be dead
    // later. So the block waits for a device-wide fence instead.
    anywhere = true;
    uses.settle(user, {});
  }
  const auto guard = books().lock();
  if (block_->freed) {
    fail(PK_ERROR_INVALID_VALUE, "Cannot free %p: it has already been freed.",
         static_cast<void*>(block_->base()));
  }
  if (block_->extras && block_->extras->uses.changes() != changes) return false;
  if (!uses.empty()) block_->need_extras().uses = std::move(uses);
  if (anywhere) block_->need_extras().postponed = true;
  block_->freed = true;
  return true;
}

void Hold::free(const StreamRef& stream) const {
  while (!try_free(stream)) {
  }
}

void Hold::free_regardless(Stream* stream) const noexcept {
  if (freed()) return;
  try {
    // It may be another thread's default stream, which the legacy one waits for.
    if (stream != nullptr && stream->handle() == kPerThreadStream) {
      stream = &legacy_stream(stream->context());
    }
    free(stream != nullptr && context()->alive() ? stream->shared_from_this() : nullptr);
  } catch (const std::exception&) {
    const auto guard = books().lock();
    if (!block_->freed) block_->free_for_anywhere();
  }
}

}  // namespace pk
