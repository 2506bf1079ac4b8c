#include "workspace/lent_memory.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "pool/registry.h"
#include "stream/streams.h"

namespace pk {
namespace {

// Pools that never allocate: they only keep the books of borrowed blocks.
struct Keepers {
  Pool& of(pk_space space, int device) {
    const Guard guard(lock);
    std::unique_ptr<Pool>& pool = by_device[device];
    if (!pool) {
      pool = std::make_unique<Pool>(Pool::Setup{.space = space, .device = device}, Pool::Tuning{});
    }
    return *pool;
  }

  Lock lock;
  std::map<int, std::unique_ptr<Pool>> by_device;  // -1 for pinned memory
};

[[noreturn]] void refuse(void* memory, size_t bytes, pk_space space) {
  fail(PK_ERROR_INVALID_VALUE, "The %zu bytes at %p are not within one allocation of %s memory.",
       bytes, memory, space_name(space));
}

}  // namespace

Block* Pool::adopt(uintptr_t address, size_t bytes, Context& context) {
  auto block = std::make_unique<Block>();
  block->borrowed = true;
  block->state = Block::State::live;
  block->freed = true;  // so it ends with its last hold
  block->holds = 1;
  block->address = address;
  block->size = block->bytes = bytes;
  const Guard growing(growth_);
  const Guard guard(lock_);
  if (arenas_.empty() || arenas_.back()->context != &context) {
    arenas_.push_back(std::make_unique<Arena>(*this, kRetired, &context, nullptr, 0, alignment()));
  }
  block->arena = arenas_.back().get();
  block->arena->live.prepare();
  if (claim_range(address, bytes, *this).pool != nullptr) {
    fail(PK_ERROR_INVALID_VALUE, "The memory at %p is partly in use by a pool or a workspace.",
         static_cast<void*>(block->base()));
  }
  block->arena->live.insert(address, block.get());
  return block.release();
}

void Pool::disown(Block* block) noexcept {
  block->arena->live.erase(block->address);
  unclaim_range(block->address);
  delete block;
}

Hold borrow(void* memory, size_t bytes, pk_space space) {
  const uintptr_t end = address_of(memory) + bytes;
  if (Hold ours(memory); ours) {
    if (ours.space() != space || end > ours->address + ours->bytes) refuse(memory, bytes, space);
    return ours;
  }
  int device = space == PK_DEVICE ? 0 : -1;
  if (!backend().host_only()) {
    const Place place = backend().locate(memory);
    if (place.space != space || place.managed || end > place.end) refuse(memory, bytes, space);
    device = place.device;
  }
  Pool& keeper = immortal<Keepers>().of(space, device);
  return Hold::attach(keeper.adopt(address_of(memory), bytes, find_context(device)));
}

}  // namespace pk
