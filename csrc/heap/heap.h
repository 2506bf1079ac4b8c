// Placement: which addresses a block gets. The heap deals only in numbers. It touches no memory at
// those addresses and asks no stream anything, so it is tested without a backend.
//
// A zone's addresses come in *extents*, each one reservation or allocation, and an extent is cut
// into Ranges; see range.h for their states. Idle ranges belong to a Lane, and lie in its bins by
// size.
//
// Invariants:
//  - The ranges of an extent cover it edge to edge, and none spans two extents.
//  - Neighbours that are both gaps, or both idle in one lane, have been merged. The result has the
//    later epoch and the later round of the two, so merging never makes memory available sooner.
//  - A range in the clean lane has neither an epoch nor a round.
//
// It has no lock; that of the pool's books guards it. A call that fails for want of host memory
// changes nothing, and after prepare(n) the next n cuts cannot fail.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/free_list.h"
#include "heap/bins.h"
#include "heap/range.h"
#include "heap/zone.h"

namespace pk {

// Idle memory that was freed on one stream, and is that stream's to reuse at once. The lane with no
// stream is the clean one: no work can touch its memory, so anyone may have it.
struct Lane {
  explicit Lane(StreamRef owner) : stream(std::move(owner)) {}

  const StreamRef stream;
  bool sealed = false;    // later frees on its stream go to a new lane; see seal_lanes
  size_t references = 0;  // from ranges that are not idle, and from calls in progress
  Range* oldest = nullptr;
  Range* newest = nullptr;
  Epoch epoch = 0;  // the latest of any of its ranges
  std::array<Bins, kSizeClasses> bins;
};

class Heap {
 public:
  // Each range is the base of a Record, in which the owner keeps what it knows of a live one.
  template <class Record = Range>
  explicit Heap(std::type_identity<Record> type = {}) : records_(type) {}

  Lane& clean() { return clean_; }
  // The stream's lane, or nullptr if it needs add_lane.
  Lane* find_lane(const Stream& stream) {
    return recent_ != nullptr && recent_->stream.get() == &stream ? recent_ : look_up_lane(stream);
  }
  [[gnu::noinline]] Lane& add_lane(const StreamRef& stream);
  // Each short-lived stream leaves a lane behind. When there are many, the owner should hand their
  // memory over to the clean lane, and then call prune_lanes to drop the empty ones.
  bool has_many_lanes() const { return many_lanes_; }
  void prune_lanes();
  template <class Visit>
  void for_each_stream_lane(Visit visit) {
    catch_up();
    for (const auto& [stream, lane] : lanes_) visit(*lane);
    for (const auto& lane : sealed_) visit(*lane);
  }
  size_t idle_ranges() {
    catch_up();
    return idle_ranges_;
  }

  // Makes sure that this many cuts need no memory.
  void prepare(size_t cuts) { records_.prepare(cuts); }

  // The first returns a busy range over all of a new extent. The second takes such a range, and
  // forgets its extent.
  Range* add_extent(Zone& zone, uintptr_t address, size_t size);
  void remove_extent(Range* whole);

  // The best fit among the clean memory and that of `own`, if given.
  Range* find(SizeClass size_class, size_t size, Lane* own, size_t candidates) {
    Range* mine = own != nullptr ? own->bins[size_class].best_fit(size, candidates) : nullptr;
    Range* anyones = clean_.bins[size_class].best_fit(size, candidates);
    return mine == nullptr || (anyones != nullptr && anyones->size < mine->size) ? anyones : mine;
  }

  // The same among the ranges that are accepted, to within a bin.
  template <class Accept>
  Range* find_if(SizeClass size_class, size_t size, Lane* own, Accept accept) {
    Range* best = nullptr;
    for (const Lane* lane : {own, &clean_}) {
      if (lane == nullptr) continue;
      lane->bins[size_class].for_each(size, [&](Range* range) {
        if (!accept(*range)) return true;
        if (best == nullptr || range->size < best->size) best = range;
        return false;
      });
    }
    return best;
  }

  // Takes a part of an idle range or a gap, in up to two cuts. It becomes busy, and keeps its lane,
  // epoch and round.
  Range* carve(Range* range, uintptr_t address, size_t size);

  // These take a range that is in no list, and merge it with neighbours in the same state and lane.
  // make_idle returns the merged range, which keeps its round unless the lane is the clean one.
  Range* make_idle(Range* range, Lane& lane, Epoch epoch);
  void make_gap(Range* range);

  // Among very many ranges, merging one means two cache misses in a row: for its neighbours, and
  // for theirs. This makes it idle a few calls later, and has both fetched meanwhile.
  void make_idle_soon(Range* range, Lane& lane, Epoch epoch);
  // Makes all such ranges idle now. Returns whether there were any.
  bool catch_up();

  // Gives each stream that has idle memory a new lane. Otherwise one that keeps freeing would keep
  // merging that memory into later epochs, and no wait would ever be long enough.
  void seal_lanes();
  // Moves the ranges whose epoch and round have both been passed to the clean lane. Returns the
  // bytes of those that had a round.
  size_t hand_over(Lane& lane, Epoch passed, Round fenced);
  // Joins large idle memory across the border between the clean lane and this one.
  void absorb_neighbours(Lane& lane);
  void reclassify(Zone& zone, SizeClass size_class);

 private:
  [[gnu::noinline]] Lane* look_up_lane(const Stream& stream);
  void drop_unused_lanes();
  Range* create(Zone& zone, uintptr_t address, size_t size);
  Range* cut(Range* range, size_t size);
  Range* join(Range* lower, Range* upper);
  void unlist(Range* range);
  void merge_late(Range* range);
  static void list_gap(Range* range);
  void list_idle(Range* range, Range* older);

  // What nearly every call writes lies in one cache line.
  alignas(kCacheLine) Lane* recent_ = nullptr;
  size_t idle_ranges_ = 0;
  bool many_lanes_ = false;
  std::array<Range*, 2> soon_{};  // newest first
  FreeList<Range> records_;
  std::unordered_map<const Stream*, std::unique_ptr<Lane>> lanes_;
  std::vector<std::unique_ptr<Lane>> sealed_;
  size_t prune_at_ = 0;
  size_t lanes_after_hand_over_ = 0;
  Lane clean_{nullptr};
};

}  // namespace pk
