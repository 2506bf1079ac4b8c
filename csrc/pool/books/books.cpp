#include "pool/books/books.h"

#include "pool/books/registry.h"

namespace pk {

// The warm calls are flattened, so that each is one function with the ledger and the heap inside.
[[gnu::flatten]] void* Books::try_allocate(const PoolRequest& request) {
  if (request.capturing || request.bytes > kMaxBytes) return nullptr;
  const Guard guard(lock_);
  Counters& counters = ledger_.counters;
  const bool has_trigger =
      (counters.tuning().collect_bytes | counters.tuning().collect_blocks) != 0;
  if ((has_trigger && counters.trigger_reached()) || counters.over_limit()) return nullptr;
  if (ledger_.gone() || ledger_.heap().has_many_lanes()) return nullptr;
  if (ledger_.fence_plan().is_due(request.stream)) return nullptr;
  return ledger_.take(request, Bins::kFewCandidates);
}

[[gnu::flatten]] bool Books::try_free(const void* pointer, Stream* stream, Epoch epoch,
                                      const Context* idle) {
  const Guard guard(lock_);
  return ledger_.free_at_once(ledger_.block_to_free(pointer), stream, epoch, idle);
}

[[gnu::flatten]] bool Books::try_free_at_home(const void* pointer, StreamRef& home) {
  const Guard guard(lock_);
  Block* block = ledger_.block_to_free(pointer);
  if (block->lane == nullptr) return false;
  Stream* own = block->lane->stream.get();
  if (own->legacy() && ledger_.free_at_once(block, own, own->stamp(), nullptr)) return true;
  home = block->lane->stream;
  return false;
}

[[gnu::flatten]] bool Books::fence_reuse(const void* pointer) {
  const Guard guard(lock_);
  Block* block = ledger_.block_around(pointer);
  if (block == nullptr) return false;
  if (!ordered_) return true;
  if (block->lane == nullptr || block->is_slice() || setup_.space != PK_DEVICE) {
    block->need_extras().used_anywhere = true;  // no stream has its memory at once anyway
  } else if (!setup_.direct()) {                // else the driver's free is the fence
    block->fences_reuse = true;
  }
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
  if (zones().empty() || zones().back()->context != &context) {
    ledger_.add_zone(std::make_unique<PoolZone>(*this, kRetired, &context, 0, setup_.alignment()));
  }
  PoolZone& zone = *zones().back();
  block->zone = &zone;
  zone.live.prepare();
  if (claim_range(address, bytes, *this).owner != nullptr) {
    fail(PK_ERROR_INVALID_VALUE, "The memory at %p is partly in use by a pool or a workspace.",
         static_cast<void*>(block->base()));
  }
  zone.live.insert(address, block.get());
  return block.release();
}

bool Books::close() {
  const Guard guard(lock_);
  ledger_.stop_serving();
  return !closed_.exchange(true);
}

void Books::add_stats(pk_pool_stats& stats) {
  const Guard guard(lock_);
  ledger_.counters.add_to(stats);
  stats.idle_blocks += ledger_.waiting() + (ledger_.gone() ? 0 : ledger_.heap().idle_ranges());
  stats.page_bytes = setup_.direct() ? 0 : setup_.page_bytes(limit());
  if (setup_.direct()) return void(stats.address_space += ledger_.counters.reserved());
  for (const auto& zone : zones()) {
    for (const auto& [address, extent] : zone->extents) stats.address_space += extent.size;
  }
}

void Books::list(std::vector<Listing>& blocks) {
  const Guard guard(lock_);
  for (const auto& zone : zones()) {
    zone->for_each_range([&](const Range* range) {
      if (range->state != Range::State::live) return;
      const auto& block = static_cast<const Block&>(*range);
      const BlockExtras* extras = block.extras.get();
      blocks.push_back(
          {{sizeof(pk_block_info), block.base(), block.bytes, block.serial, setup_.space,
            setup_.device, block.freed, extras != nullptr && extras->locked, nullptr},
           extras != nullptr ? extras->tag : ""});
    });
  }
}

}  // namespace pk
