// The books of a pool: cutting, merging and finding blocks. It never calls the backend, and is not
// thread-safe. A call that fails for want of host memory changes nothing.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/free_list.h"
#include "heap/bins.h"
#include "pool/block.h"
#include "pool/pool_zone.h"

namespace pk {

// Idle memory that was freed on one stream, and is that stream's to reuse at once. The lane with no
// stream is the clean one: no work can touch its memory, so anyone may have it.
struct Lane {
  explicit Lane(StreamRef owner) : stream(std::move(owner)) {}

  const StreamRef stream;
  bool sealed = false;    // its stream has moved on to another lane
  size_t references = 0;  // from blocks that are not idle, and from calls in progress
  Block* oldest = nullptr;
  Block* newest = nullptr;
  Stream::Epoch epoch = 0;  // the latest of any of its blocks
  std::array<Bins, kShelves> bins;
};

class Heap {
 public:
  Lane& clean() { return clean_; }
  Lane& lane_of(Stream& stream) {
    return recent_ != nullptr && recent_->stream.get() == &stream ? *recent_ : find_lane(stream);
  }
  template <class Visit>
  void for_each_stream_lane(Visit visit) {
    catch_up();
    for (const auto& [stream, lane] : lanes_) visit(*lane);
    for (const auto& lane : sealed_) visit(*lane);
  }
  size_t idle_blocks() {
    catch_up();
    return idle_blocks_;
  }

  // Makes sure that this many cuts need no memory.
  void prepare(size_t cuts) { spares_.prepare(cuts); }

  // A busy block over a whole extent: a new one, or one to forget.
  Block* add_extent(Arena& arena, uintptr_t address, size_t size);
  void remove_extent(Block* whole);

  // The best fit among the clean memory and that of `own`, if given.
  Block* find(Shelf shelf, size_t size, Lane* own, size_t patience) {
    Block* mine = own != nullptr ? own->bins[shelf].best_fit(size, patience) : nullptr;
    Block* anyones = clean_.bins[shelf].best_fit(size, patience);
    return mine == nullptr || (anyones != nullptr && anyones->size < mine->size) ? anyones : mine;
  }

  // Takes a part of an idle block or a gap, in up to two cuts. It becomes busy, and keeps its lane
  // and epoch.
  Block* carve(Block* block, uintptr_t address, size_t size);

  // These take a block that is in no list, and return it as merged with its like.
  Block* make_idle(Block* block, Lane& lane, Stream::Epoch epoch);
  void make_gap(Block* block);

  // Among very many blocks, merging one means two cache misses in a row: for its neighbours, and
  // for theirs. This makes it idle a few calls later, and has both fetched meanwhile.
  void make_idle_soon(Block* block, Lane& lane, Stream::Epoch epoch);
  // Makes all such blocks idle now. Returns whether there were any.
  bool catch_up();

  // Gives each stream that has idle memory a new lane. Otherwise one that keeps freeing would keep
  // merging that memory into later epochs, and no wait would ever be long enough.
  void seal_lanes();
  // Moves what the lane's stream has passed to the clean lane.
  void hand_over(Lane& lane);
  // Joins large idle memory across the border between the clean lane and this one.
  void absorb_neighbours(Lane& lane);
  void reshelve(Arena& arena, Shelf shelf);

 private:
  [[gnu::noinline]] Lane& find_lane(Stream& stream);
  Block* create(Arena& arena, uintptr_t address, size_t size);
  Block* cut(Block* block, size_t size);
  Block* join(Block* lower, Block* upper);
  void unlist(Block* block);
  void merge_late(Block* block);
  static void list_gap(Block* block);
  void list_idle(Block* block, Block* older);

  // What nearly every call writes lies in one cache line.
  alignas(kCacheLine) Lane* recent_ = nullptr;
  size_t idle_blocks_ = 0;
  std::array<Block*, 2> soon_{};  // newest first
  Spares<Block> spares_;
  std::unordered_map<const Stream*, std::unique_ptr<Lane>> lanes_;
  std::vector<std::unique_ptr<Lane>> sealed_;
  size_t prune_at_ = 0;
  Lane clean_{nullptr};
};

}  // namespace pk
