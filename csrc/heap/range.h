// The pieces into which a heap's addresses are cut.
#pragma once

#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "stream/epoch.h"

namespace pk {

struct Lane;
struct Zone;

// The first cache line has all that a neighbour reads.
struct Range {
  enum class State : uint8_t {
    live,     // a block that is not freed, or is still held
    waiting,  // a freed block, with work in several streams
    idle,     // in its lane's bins
    busy,     // in no list: in the hands of the heap's owner
    vacated,  // its pages have moved on, but work in its lane may still use them here
    gap       // addresses with nothing mapped
  };

  State state = State::gap;
  bool fences_reuse = false;  // if live: its free sets `round`
  // Until this is passed, any stream may still use an earlier owner's memory here, so only its
  // lane's stream may have it.
  Round round : 48 = 0;
  // Its neighbours in the same extent.
  Range* below = nullptr;
  Range* above = nullptr;

  // While it is live, these five are fixed and may be read with no lock.
  uintptr_t address = 0;
  size_t size = 0;
  Zone* zone = nullptr;
  Lane* lane = nullptr;  // if live, that of the stream it was allocated on, if any
  Epoch epoch = 0;       // of its earlier owners' work, in its lane's stream

  Range* previous = nullptr;  // in a bin
  Range* next = nullptr;      // in a bin or a queue
  Range* older = nullptr;     // in a stream's lane
  Range* newer = nullptr;

  uintptr_t end() const { return address + size; }
  std::byte* base() const { return pointer_to(address); }
};

// Fetches both cache lines of the record. The pointer may be null or stale.
inline void prefetch(const Range* range) {
  __builtin_prefetch(range, 1);
  __builtin_prefetch(pointer_to(address_of(range) + kCacheLine), 1);
}

// A first-in, first-out queue of ranges that are in no other list. It never allocates.
template <class T = Range>
class RangeQueue {
 public:
  bool empty() const { return first_ == nullptr; }
  T* front() const { return static_cast<T*>(first_); }
  static T* after(const T* range) { return static_cast<T*>(range->next); }

  void push(T* range) {
    range->next = nullptr;
    (empty() ? first_ : last_->next) = range;
    last_ = range;
  }
  T* pop() { return static_cast<T*>(std::exchange(first_, first_->next)); }
  void take_all(RangeQueue& other) {
    if (other.empty()) return;
    (empty() ? first_ : last_->next) = std::exchange(other.first_, nullptr);
    last_ = other.last_;
  }

 private:
  Range* first_ = nullptr;
  Range* last_ = nullptr;
};

}  // namespace pk
