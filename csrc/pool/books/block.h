// The record of a live range of a pool. The lock of the pool's books guards every field, unless its
// comment says otherwise.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "heap/heap.h"
#include "stream/pending_work.h"

namespace pk {

struct Block;

// Cuts blocks of its own from a part of a pool's block, as a workspace's arena does. Each method is
// called with the lock of that pool's books.
class Suballocator {
 public:
  virtual bool covers(uintptr_t address) const = 0;
  // Whether the memory is otherwise still its owner's to use.
  virtual bool lent() const = 0;
  // Whether it only waits for its last blocks to be let go.
  virtual bool abandoned() const = 0;
  virtual Block* block_around(uintptr_t address) = 0;
  // Takes back one of its blocks, which is freed and not held. Never calls the backend.
  virtual void release(Block* block) noexcept = 0;

 protected:
  ~Suballocator() = default;
};

// The fields that most blocks never need, allocated at first use so that a Block stays small.
struct BlockExtras : PendingWork {
  bool locked = false;        // by pk_lock, which counts as one hold
  bool home_is_used = false;  // by the caller's own work, though its handle may die at any time
  uint32_t exports = 0;       // live ones, whose consumers may work in any stream
  uint64_t export_ended = 0;  // the moment when the latest of those ended, until a fence covers it
  std::string tag;
  std::vector<std::shared_ptr<Suballocator>> suballocators;  // in this block
  Suballocator* cut_from = nullptr;                          // if this block is a slice
};

struct alignas(kCacheLine) Block : Range {
  size_t bytes = 0;  // as asked for; fixed, and may be read with no lock
  uint64_t serial = 0;
  std::unique_ptr<BlockExtras> extras;
  uint32_t holds = 0;
  bool freed = false;
  bool foreign = false;  // it stands for memory that is not ours; fixed
  // Stands in for the extras' flag of this name, where a free could not allocate them.
  bool used_anywhere = false;

  bool is_slice() const { return extras && extras->cut_from != nullptr; }
  // Whether an earlier owner's work may be pending in its home stream.
  bool inherits_work() const { return epoch != 0 && epoch > lane->stream->passed(); }
  // Frees it as if any stream might still be using it. This needs no memory, so it cannot fail.
  void free_for_anywhere() noexcept {
    freed = true;
    used_anywhere = !extras;
    if (used_anywhere) return;
    extras->uses.clear();
    extras->used_anywhere = true;
  }
  BlockExtras& need_extras() {
    return *(extras ? extras : extras = std::make_unique<BlockExtras>());
  }
};
static_assert(sizeof(Block) == 2 * kCacheLine);

using BlockQueue = RangeQueue<Block>;

}  // namespace pk
