// The pieces into which a pool's addresses are cut. All is under the pool's lock, unless it says
// so.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "stream/uses.h"

namespace pk {

struct Arena;
struct Lane;
class Bump;

// What most live blocks never need.
struct Notes {
  Uses uses;
  bool used_anywhere = false;  // it needs a fence over every context in use
  bool postponed = false;  // the same, but no caller asked for it, so it comes as late as it can
  bool locked = false;
  std::string tag;
  std::vector<std::shared_ptr<Bump>> tenants;  // the workspace arenas in this block
  Bump* cut_from = nullptr;                    // the one that this block is a slice of

  bool unfenced() const { return used_anywhere || postponed; }
  bool pending() const { return unfenced() || !uses.empty(); }

  // Adds another's pending work, or without memory for that, all work. Never calls the backend.
  void absorb(const Notes& other) noexcept {
    used_anywhere |= other.used_anywhere || !uses.absorb(other.uses);
    postponed |= other.postponed;
  }
  void clear() noexcept {
    uses.clear();
    used_anywhere = postponed = false;
  }
};

// The first cache line has all that a neighbour reads.
struct alignas(kCacheLine) Block {
  enum class State : uint8_t {
    live,     // not freed, or still held
    waiting,  // for work in several streams; it belongs to the Limbo
    idle,     // in its lane's bins
    busy,     // in the hands of a thread that is calling the backend
    vacated,  // its pages have moved on, but work in its lane may still use them here
    gap       // addresses with nothing mapped
  };

  State state = State::gap;
  bool freed = false;
  bool borrowed = false;  // it stands for foreign memory that is lent to a workspace; fixed
  bool stranded = false;  // freed for any stream, with no memory for the notes to say so
  uint32_t holds = 0;
  // Its neighbours in the same extent.
  Block* below = nullptr;
  Block* above = nullptr;

  // While the block is live, these six are fixed and may be read with no lock.
  uintptr_t address = 0;
  size_t size = 0;
  Arena* arena = nullptr;
  Lane* lane = nullptr;     // if live, that of the stream it was allocated on, if any
  Stream::Epoch epoch = 0;  // of its earlier owners' work, in its lane's stream
  size_t bytes = 0;         // as asked for

  Block* previous = nullptr;  // in a bin
  Block* next = nullptr;      // in a bin or a queue
  Block* older = nullptr;     // in a stream's lane
  Block* newer = nullptr;

  uint64_t serial = 0;
  std::unique_ptr<Notes> notes;

  uintptr_t end() const { return address + size; }
  std::byte* base() const { return pointer_to(address); }
  // For a live block: whether an earlier owner's work may be pending in its home stream.
  bool inherits_work() const;
  // A free that cannot fail.
  void free_for_anywhere() noexcept {
    freed = true;
    stranded = !notes;
    if (stranded) return;
    notes->uses.clear();
    notes->used_anywhere = true;
  }
  Notes& need_notes() { return *(notes ? notes : notes = std::make_unique<Notes>()); }
};

// Any pointer will do.
inline void prefetch(const Block* block) {
  __builtin_prefetch(block, 1);
  __builtin_prefetch(pointer_to(address_of(block) + kCacheLine), 1);
}

// First in, first out, and never in need of memory.
class BlockQueue {
 public:
  bool empty() const { return first_ == nullptr; }
  Block* front() const { return first_; }

  void push(Block* block) {
    block->next = nullptr;
    (empty() ? first_ : last_->next) = block;
    last_ = block;
  }
  Block* pop() { return std::exchange(first_, first_->next); }
  void take_all(BlockQueue& other) {
    if (other.empty()) return;
    (empty() ? first_ : last_->next) = std::exchange(other.first_, nullptr);
    last_ = other.last_;
  }

 private:
  Block* first_ = nullptr;
  Block* last_ = nullptr;
};

}  // namespace pk
