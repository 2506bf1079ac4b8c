#include "heap/heap.h"

#include <algorithm>
#include <vector>

#include "base/assert.h"

namespace pk {
namespace {

using State = Range::State;

bool idle_in(const Range* range, const Lane& lane) {
  return range != nullptr && range->state == State::idle && range->lane == &lane;
}

bool is_gap(const Range* range) { return range != nullptr && range->state == State::gap; }

// In no list, and edge to edge with its neighbours.
[[maybe_unused]] bool is_loose(const Range* range) {
  const Range* below = range->below;
  const Range* above = range->above;
  return range->size != 0 && range->state != State::idle && range->state != State::gap &&
         (below == nullptr || (below->above == range && below->end() == range->address)) &&
         (above == nullptr || (above->below == range && above->address == range->end()));
}

bool unused(const std::unique_ptr<Lane>& lane) {
  return lane->references == 0 && lane->oldest == nullptr;
}

}  // namespace

Lane* Heap::look_up_lane(const Stream& stream) {
  const auto found = lanes_.find(&stream);
  return recent_ = found != lanes_.end() ? found->second.get() : nullptr;
}

void Heap::drop_unused_lanes() {
  recent_ = nullptr;
  std::erase_if(lanes_, [](const auto& entry) { return unused(entry.second); });
  prune_at_ = 2 * lanes_.size() + 16;
}

void Heap::prune_lanes() {
  if (!std::exchange(many_lanes_, false)) return;
  drop_unused_lanes();
  lanes_after_hand_over_ = lanes_.size();
}

Lane& Heap::add_lane(const StreamRef& stream) {
  PK_ASSERT(!lanes_.contains(stream.get()));
  constexpr size_t kFewLanes = 64;
  if (lanes_.size() >= prune_at_) {
    drop_unused_lanes();
    lanes_after_hand_over_ = std::min(lanes_after_hand_over_, lanes_.size());
    many_lanes_ = lanes_.size() >= 2 * lanes_after_hand_over_ + kFewLanes;
  }
  recent_ = lanes_.emplace(stream.get(), std::make_unique<Lane>(stream)).first->second.get();
  return *recent_;
}

Range* Heap::create(Zone& zone, uintptr_t address, size_t size) {
  Range* range = records_.take();
  range->address = address;
  range->size = size;
  range->zone = &zone;
  range->below = range->above = nullptr;
  range->state = State::busy;
  range->round = 0;
  return range;
}

Range* Heap::add_extent(Zone& zone, uintptr_t address, size_t size) {
  prepare(1);
  Zone::Extent& extent = zone.extents[address];
  extent = {create(zone, address, size), size};
  return extent.first;
}

void Heap::remove_extent(Range* whole) {
  PK_ASSERT(is_loose(whole) && whole->size == whole->zone->extents.at(whole->address).size);
  whole->zone->extents.erase(whole->address);
  records_.give(whole);
}

// Leaves `size` bytes to the range, and returns the rest.
Range* Heap::cut(Range* range, size_t size) {
  PK_ASSERT(is_loose(range) && size > 0 && size < range->size);
  Range* rest = create(*range->zone, range->address + size, range->size - size);
  rest->lane = range->lane;
  rest->epoch = range->epoch;
  rest->round = range->round;
  rest->below = range;
  rest->above = range->above;
  if (rest->above != nullptr) rest->above->below = rest;
  range->above = rest;
  range->size = size;
  return rest;
}

Range* Heap::join(Range* lower, Range* upper) {
  PK_ASSERT(is_loose(lower) && is_loose(upper) && lower->above == upper);
  lower->size += upper->size;
  lower->round = std::max<Round>(lower->round, upper->round);
  lower->above = upper->above;
  if (lower->above != nullptr) lower->above->below = lower;
  records_.give(upper);
  return lower;
}

void Heap::unlist(Range* range) {
  PK_ASSERT(range->state == State::gap || (range->state == State::idle && idle_ranges_ > 0));
  if (range->state == State::gap) {
    (range->previous != nullptr ? range->previous->next : range->zone->gaps) = range->next;
    if (range->next != nullptr) range->next->previous = range->previous;
  } else {
    Lane& lane = *range->lane;
    lane.bins[range->zone->size_class].remove(range);
    --idle_ranges_;
    if (lane.stream) {
      (range->older != nullptr ? range->older->newer : lane.oldest) = range->newer;
      (range->newer != nullptr ? range->newer->older : lane.newest) = range->older;
    }
  }
  range->state = State::busy;
}

void Heap::list_gap(Range* range) {
  range->state = State::gap;
  range->round = 0;
  range->previous = nullptr;
  range->next = std::exchange(range->zone->gaps, range);
  if (range->next != nullptr) range->next->previous = range;
}

void Heap::list_idle(Range* range, Range* older) {
  Lane& lane = *range->lane;
  range->state = State::idle;
  lane.bins[range->zone->size_class].insert(range);
  ++idle_ranges_;
  if (!lane.stream) return;
  range->older = older;
  range->newer = std::exchange(older != nullptr ? older->newer : lane.oldest, range);
  (range->newer != nullptr ? range->newer->older : lane.newest) = range;
}

Range* Heap::carve(Range* range, uintptr_t address, size_t size) {
  PK_ASSERT(size > 0 && address >= range->address && address + size <= range->end());
  const bool gap = range->state == State::gap;
  Range* older = range->older;
  const auto put_back = [&](Range* rest) { gap ? list_gap(rest) : list_idle(rest, older); };
  unlist(range);
  if (address > range->address) {
    Range* lead = std::exchange(range, cut(range, address - range->address));
    put_back(lead);
  }
  if (size < range->size) put_back(cut(range, size));
  return range;
}

Range* Heap::make_idle(Range* range, Lane& lane, Epoch epoch) {
  PK_ASSERT(is_loose(range));
  PK_ASSERT(lane.stream || epoch == 0);
  if (!lane.stream) range->round = 0;
  if (Range* below = range->below; idle_in(below, lane)) {
    epoch = std::max(epoch, below->epoch);
    unlist(below);
    range = join(below, range);
  }
  if (Range* above = range->above; idle_in(above, lane)) {
    epoch = std::max(epoch, above->epoch);
    unlist(above);
    join(range, above);
  }
  range->lane = &lane;
  range->epoch = epoch;
  lane.epoch = std::max(lane.epoch, epoch);
  // The order is nearly always that of the epochs. Where not, a range is only handed over late.
  const bool oldest = lane.oldest != nullptr && epoch < lane.oldest->epoch;
  list_idle(range, oldest ? nullptr : lane.newest);
  return range;
}

void Heap::make_idle_soon(Range* range, Lane& lane, Epoch epoch) {
  PK_ASSERT(is_loose(range));
  range->state = State::busy;
  range->lane = &lane;
  range->epoch = epoch;
  ++lane.references;
  prefetch(range->below);
  prefetch(range->above);
  if (soon_[1] != nullptr) merge_late(soon_[1]);
  soon_ = {range, soon_[0]};
  if (soon_[1] == nullptr) return;
  for (const Range* neighbour : {soon_[1]->below, soon_[1]->above}) {
    if (neighbour == nullptr || neighbour->state != State::idle) continue;
    for (const Range* linked : {neighbour->above, neighbour->previous, neighbour->next,
                                neighbour->older, neighbour->newer}) {
      prefetch(linked);
    }
  }
}

void Heap::merge_late(Range* range) {
  PK_ASSERT(range->lane->references > 0);
  --range->lane->references;
  make_idle(range, *range->lane, range->epoch);
}

bool Heap::catch_up() {
  if (soon_[0] == nullptr) return false;
  for (Range* range : {soon_[1], soon_[0]}) {
    if (range != nullptr) merge_late(range);
  }
  soon_ = {};
  return true;
}

void Heap::make_gap(Range* range) {
  PK_ASSERT(is_loose(range));
  if (Range* below = range->below; is_gap(below)) {
    unlist(below);
    range = join(below, range);
  }
  if (Range* above = range->above; is_gap(above)) {
    unlist(above);
    join(range, above);
  }
  list_gap(range);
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

size_t Heap::hand_over(Lane& lane, Epoch passed, Round fenced) {
  size_t bytes = 0;
  for (Range* next = lane.oldest; next != nullptr && next->epoch <= passed;) {
    Range* range = std::exchange(next, next->newer);
    if (range->round > fenced) continue;
    if (range->round != 0) bytes += range->size;
    unlist(range);
    make_idle(range, clean_, 0);
  }
  return bytes;
}

void Heap::absorb_neighbours(Lane& lane) {
  // Collected first, since moving them changes the bins being walked. A range taken out of its bin
  // is busy, so none is taken twice.
  std::vector<Range*> found;
  const auto look = [&](Range* range) {
    for (Range* neighbour : {range->below, range->above}) {
      if (range->lane == &lane && idle_in(neighbour, clean_)) found.push_back(neighbour);
      if (range->lane == &clean_ && idle_in(neighbour, lane)) found.push_back(range);
    }
    return true;
  };
  if (lane.oldest == nullptr) return;
  lane.bins[kLarge].for_each(kLargeBlock, look);
  clean_.bins[kLarge].for_each(kLargeBlock, look);
  RangeQueue<> taken;
  for (Range* range : found) {
    if (range->state != State::idle) continue;
    unlist(range);
    taken.push(range);
  }
  while (!taken.empty()) make_idle(taken.pop(), lane, 0);
}

void Heap::reclassify(Zone& zone, SizeClass size_class) {
  zone.for_each_range([&](Range* range) {
    if (range->state != State::idle) return;
    range->lane->bins[zone.size_class].remove(range);
    range->lane->bins[size_class].insert(range);
  });
  zone.size_class = size_class;
}

}  // namespace pk
