// The *uses* of a block: the queued GPU work that may still touch it, with one entry for each
// stream.
//
// An entry is a fence, after which that stream is done with the block, or is *standing*: it covers
// whatever the stream holds whenever somebody asks, as after pk_record_stream. A free *settles*
// each standing use, which replaces it with a fence.
//
// There is no lock here; the owner of the block has one. Since waiting under that lock is not
// allowed, callers work on a copy, and changes() tells them whether the original has changed
// meanwhile.
#pragma once

#include <algorithm>
#include <vector>

#include "stream/fence.h"
#include "stream/stream.h"

namespace pk {

class Uses {
 public:
  bool empty() const { return uses_.empty(); }
  size_t streams() const { return uses_.size(); }
  bool same_as(const Uses& other) const { return uses_ == other.uses_; }
  uint64_t changes() const { return changes_; }

  // Work in the stream up to this fence.
  void add(const StreamRef& stream, Fence fence);
  // All work in the stream, from now until it is settled.
  void add_standing(const StreamRef& stream);
  // Work in the stream up to an epoch, unless a use there is known already.
  void add_earlier(const StreamRef& stream, Epoch epoch);
  // Adds the other's uses. Never calls the backend. False if it ran out of memory.
  bool absorb(const Uses& other) noexcept;
  void clear() noexcept {
    ++changes_;
    uses_.clear();
    left_at_last_look_ = 0;
  }
  // Those of this block's uses that are not on `stream`.
  Uses apart_from(const Stream& stream) const;

  template <class Predicate>
  bool all_on(Predicate covered) const {
    return std::ranges::all_of(uses_, [&](const Use& use) { return covered(*use.stream); });
  }
  const Stream* first_stream() const { return uses_.front().stream.get(); }

  std::vector<StreamRef> standing_streams() const;
  // Ends a standing use at this fence.
  void settle(const StreamRef& stream, Fence fence);
  // Ends the standing uses where no capture prevents that, and forgets work that is complete.
  // Returns whether none is left.
  bool expire();
  // For a long-lived block, which may meet any number of short-lived streams.
  void forget_complete_if_many();

  // These make the host, or later work in `stream`, wait for the uses. A standing use of a stream
  // that is capturing cannot be fenced, so only its last fence counts.
  void wait() const;
  void precede(Stream& stream) const;

 private:
  struct Use {
    StreamRef stream;
    Fence fence;
    bool standing = false;

    bool operator==(const Use&) const = default;
    Fence latest() const { return standing ? stream->fence().value_or(fence) : fence; }
  };

  void forget_complete();
  std::vector<Use>::iterator first_with_id(const Stream& stream);
  Use* find(const Stream& stream);
  Use& on(const StreamRef& stream);

  std::vector<Use> uses_;  // by their streams' ids
  size_t left_at_last_look_ = 0;
  uint64_t changes_ = 0;
};

}  // namespace pk
