#include "heap/heap.h"

#include <algorithm>
#include <vector>

namespace pk {
namespace {

using State = Block::State;

bool idle_in(const Block* block, const Lane& lane) {
  return block != nullptr && block->state == State::idle && block->lane == &lane;
}

bool is_gap(const Block* block) { return block != nullptr && block->state == State::gap; }

bool unused(const std::unique_ptr<Lane>& lane) {
  return lane->references == 0 && lane->oldest == nullptr;
}

}  // namespace

bool Block::inherits_work() const { return epoch != 0 && epoch > lane->stream->passed(); }

Lane& Heap::find_lane(Stream& stream) {
  auto found = lanes_.find(&stream);
  if (found == lanes_.end()) {
    recent_ = nullptr;
    if (lanes_.size() >= prune_at_) {
      std::erase_if(lanes_, [](const auto& entry) { return unused(entry.second); });
      prune_at_ = 2 * lanes_.size() + 16;
    }
    found = lanes_.emplace(&stream, std::make_unique<Lane>(stream.shared_from_this())).first;
  }
  return *(recent_ = found->second.get());
}

Block* Heap::create(Arena& arena, uintptr_t address, size_t size) {
  Block* block = spares_.take();
  block->address = address;
  block->size = size;
  block->arena = &arena;
  block->below = block->above = nullptr;
  block->state = State::busy;
  return block;
}

Block* Heap::add_extent(Arena& arena, uintptr_t address, size_t size) {
  prepare(1);
  Arena::Extent& extent = arena.extents[address];
  extent = {create(arena, address, size), size, 0};
  return extent.first;
}

void Heap::remove_extent(Block* whole) {
  whole->arena->extents.erase(whole->address);
  spares_.give(whole);
}

// Leaves `size` bytes to the block, and returns the rest.
Block* Heap::cut(Block* block, size_t size) {
  Block* rest = create(*block->arena, block->address + size, block->size - size);
  rest->lane = block->lane;
  rest->epoch = block->epoch;
  rest->below = block;
  rest->above = block->above;
  if (rest->above != nullptr) rest->above->below = rest;
  block->above = rest;
  block->size = size;
  return rest;
}

Block* Heap::join(Block* lower, Block* upper) {
  lower->size += upper->size;
  lower->above = upper->above;
  if (lower->above != nullptr) lower->above->below = lower;
  spares_.give(upper);
  return lower;
}

void Heap::unlist(Block* block) {
  if (block->state == State::gap) {
    (block->previous != nullptr ? block->previous->next : block->arena->gaps) = block->next;
    if (block->next != nullptr) block->next->previous = block->previous;
  } else {
    Lane& lane = *block->lane;
    lane.bins[block->arena->shelf].remove(block);
    --idle_blocks_;
    if (lane.stream) {
      (block->older != nullptr ? block->older->newer : lane.oldest) = block->newer;
      (block->newer != nullptr ? block->newer->older : lane.newest) = block->older;
    }
  }
  block->state = State::busy;
}

void Heap::list_gap(Block* block) {
  block->state = State::gap;
  block->previous = nullptr;
  block->next = std::exchange(block->arena->gaps, block);
  if (block->next != nullptr) block->next->previous = block;
}

void Heap::list_idle(Block* block, Block* older) {
  Lane& lane = *block->lane;
  block->state = State::idle;
  lane.bins[block->arena->shelf].insert(block);
  ++idle_blocks_;
  if (!lane.stream) return;
  block->older = older;
  block->newer = std::exchange(older != nullptr ? older->newer : lane.oldest, block);
  (block->newer != nullptr ? block->newer->older : lane.newest) = block;
}

Block* Heap::carve(Block* block, uintptr_t address, size_t size) {
  const bool gap = block->state == State::gap;
  Block* older = block->older;
  const auto put_back = [&](Block* rest) { gap ? list_gap(rest) : list_idle(rest, older); };
  unlist(block);
  if (address > block->address) {
    Block* lead = std::exchange(block, cut(block, address - block->address));
    put_back(lead);
  }
  if (size < block->size) put_back(cut(block, size));
  return block;
}

Block* Heap::make_idle(Block* block, Lane& lane, Stream::Epoch epoch) {
  if (Block* below = block->below; idle_in(below, lane)) {
    epoch = std::max(epoch, below->epoch);
    unlist(below);
    block = join(below, block);
  }
  if (Block* above = block->above; idle_in(above, lane)) {
    epoch = std::max(epoch, above->epoch);
    unlist(above);
    join(block, above);
  }
  block->lane = &lane;
  block->epoch = epoch;
  lane.epoch = std::max(lane.epoch, epoch);
  // The order is nearly always that of the epochs. Where not, a block is only handed over late.
  const bool oldest = lane.oldest != nullptr && epoch < lane.oldest->epoch;
  list_idle(block, oldest ? nullptr : lane.newest);
  return block;
}

void Heap::make_idle_soon(Block* block, Lane& lane, Stream::Epoch epoch) {
  block->state = State::busy;
  block->lane = &lane;
  block->epoch = epoch;
  ++lane.references;
  prefetch(block->below);
  prefetch(block->above);
  if (soon_[1] != nullptr) merge_late(soon_[1]);
  soon_ = {block, soon_[0]};
  if (soon_[1] == nullptr) return;
  for (const Block* neighbour : {soon_[1]->below, soon_[1]->above}) {
    if (neighbour == nullptr || neighbour->state != State::idle) continue;
    for (const Block* linked : {neighbour->above, neighbour->previous, neighbour->next,
                                neighbour->older, neighbour->newer}) {
      prefetch(linked);
    }
  }
}

void Heap::merge_late(Block* block) {
  --block->lane->references;
  make_idle(block, *block->lane, block->epoch);
}

bool Heap::catch_up() {
  if (soon_[0] == nullptr) return false;
  for (Block* block : {soon_[1], soon_[0]}) {
    if (block != nullptr) merge_late(block);
  }
  soon_ = {};
  return true;
}

void Heap::make_gap(Block* block) {
  if (Block* below = block->below; is_gap(below)) {
    unlist(below);
    block = join(below, block);
  }
  if (Block* above = block->above; is_gap(above)) {
    unlist(above);
    join(block, above);
  }
  list_gap(block);
}

void Heap::seal_lanes() {
  catch_up();
  std::erase_if(sealed_, unused);
  sealed_.reserve(sealed_.size() + lanes_.size());
  recent_ = nullptr;
  for (auto& [stream, lane] : lanes_) {
    if (lane->oldest != nullptr) sealed_.emplace_back(std::move(lane))->sealed = true;
  }
  std::erase_if(lanes_, [](const auto& entry) { return !entry.second; });
}

void Heap::hand_over(Lane& lane) {
  const Stream::Epoch passed = lane.stream->passed();
  while (lane.oldest != nullptr && lane.oldest->epoch <= passed) {
    Block* block = lane.oldest;
    unlist(block);
    make_idle(block, clean_, 0);
  }
}

void Heap::absorb_neighbours(Lane& lane) {
  // Collected first, since moving them changes the bins being walked. A block taken out of its bin
  // is busy, so none is taken twice.
  std::vector<Block*> found;
  const auto look = [&](Block* block) {
    for (Block* neighbour : {block->below, block->above}) {
      if (block->lane == &lane && idle_in(neighbour, clean_)) found.push_back(neighbour);
      if (block->lane == &clean_ && idle_in(neighbour, lane)) found.push_back(block);
    }
    return true;
  };
  if (lane.oldest == nullptr) return;
  lane.bins[kLarge].for_each(kLargeBlock, look);
  clean_.bins[kLarge].for_each(kLargeBlock, look);
  BlockQueue taken;
  for (Block* block : found) {
    if (block->state != State::idle) continue;
    unlist(block);
    taken.push(block);
  }
  while (!taken.empty()) make_idle(taken.pop(), lane, 0);
}

void Heap::reshelve(Arena& arena, Shelf shelf) {
  for (const auto& [address, extent] : arena.extents) {
    for (Block* block = extent.first; block != nullptr; block = block->above) {
      if (block->state != State::idle) continue;
      block->lane->bins[arena.shelf].remove(block);
      block->lane->bins[shelf].insert(block);
    }
  }
  arena.shelf = shelf;
}

}  // namespace pk
