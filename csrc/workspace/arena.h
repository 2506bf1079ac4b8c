// One arena of a workspace: a block from which *slices* are cut in order, and taken back together
// by a *rewind*. The block is the default pool's, or is *lent*: it stays the caller's.
//
// A slice costs a few words. It becomes a Block only when somebody looks it up, and from then on
// has holds and uses of its own, like any other.
//
// Invariants:
//  - A rewind does not wait for the device. It keeps the work on what it takes back in `earlier_`.
//  - A stream gets no slice until it is *admitted*, which means ordered after that work. For pinned
//    memory and PK_STREAM_ANY it is the host that must be. Each rewind ends all admissions.
//  - No memory is taken back while a slice in it is still held.
//
// The workspace's lock guards the slices and `earlier_`. The lock of the pool's books guards the
// slices' Blocks, and is taken first. Nothing waits for the device under either.
#pragma once

#include <memory>
#include <vector>

#include "pool/lifetime/hold.h"

namespace pk {

class Arena final : public Suballocator, public std::enable_shared_from_this<Arena> {
 public:
  struct Request {
    size_t bytes;
    Stream* stream;  // on which it is freed; none if no queued work can touch the memory
    bool any;        // it was asked for with PK_STREAM_ANY
  };

  // A new block of the default pool, or a part of a block that stays the caller's.
  static std::shared_ptr<Arena> make(std::shared_ptr<Lock> lock, Hold block, uintptr_t address,
                                     size_t bytes, bool lent);

  virtual ~Arena() = default;

  Books& books() const { return books_; }
  size_t capacity() const { return capacity_; }
  bool lent() const override { return lent_; }
  bool alive() const { return !ordered_ || context_->alive(); }

  // ---- With the workspace's lock ----
  size_t offset() const { return offset_; }
  size_t slices() const { return slices_.size(); }
  bool fits(const Request& request) const {
    return request.bytes <= capacity_ - offset_ &&
           (request.stream == nullptr || &request.stream->context() == context_ || alive());
  }
  // Nullptr if the request must first be admitted.
  [[gnu::always_inline]] void* take(const Request& request) {
    const bool as_before = request.stream == last_admitted_ && (host_admitted_ || !request.any);
    if (!as_before && request.stream != nullptr && !admitted(request)) return nullptr;
    slices_.emplace_back(offset_, request.bytes, request.stream, nullptr, request.any, false);
    const size_t size = (request.bytes + alignment_ - 1) & ~(alignment_ - 1);
    return pointer_to(address_ + std::exchange(offset_, offset_ + size));
  }
  // As pk_free, in the common case. False in any other, and for other memory.
  bool try_free(const void* pointer, pk_stream handle);

  // ---- With the lock of the pool's books ----
  bool covers(uintptr_t address) const override { return address - address_ < capacity_; }
  bool abandoned() const override { return abandoned_; }
  Block* block_around(uintptr_t address) override;
  void release(Block* block) noexcept override;

  // ---- With neither ----
  // Orders a request's stream, or the host, after the earlier users of the memory. False if a
  // capture hides their work, or forbids the device-wide fence that it needs.
  bool admit(const Request& request);
  // Frees the slices from this one on, and takes their memory back unless one is still held.
  bool rewind(size_t first) noexcept;
  void wait_for_users();
  // Gives up the block, once no slice is held.
  void abandon() noexcept;

 private:
  struct Slice {
    size_t offset;
    size_t bytes;
    Stream* stream;
    Block* block;
    bool any;
    bool freed;
  };
  struct User {
    StreamRef stream;
    bool admitted;
  };
  struct Settled {
    Uses uses;
    uint64_t rewinds;
  };

  Arena(std::shared_ptr<Lock> lock, Hold block, uintptr_t address, size_t bytes, bool lent);

  bool for_host(const Request& request) const { return request.any || pinned_; }
  bool admitted(const Request& request);
  User& user(Stream& stream);
  Slice* slice_around(uintptr_t address);
  Block* block_of(Slice& slice);
  void forget(Slice& slice) noexcept;
  void free_slices(size_t first);
  void end_slices(size_t first) noexcept;
  bool take_back(size_t first) noexcept;
  Settled settle(bool anywhere);
  void follow_owner(const Request& request);
  void tell_owner();
  void end_if_unused() noexcept;

  const std::shared_ptr<Lock> lock_;
  Hold parent_;
  Books& books_;
  Context* const context_;
  const uintptr_t address_;
  const size_t capacity_;
  const size_t alignment_;
  const bool lent_;
  const bool ordered_;
  const bool pinned_;

  size_t offset_ = 0;
  std::vector<Slice> slices_;
  size_t blocks_ = 0;  // slices that have one
  bool abandoned_ = false;

  std::vector<User> users_;
  const Stream* last_admitted_ = nullptr;
  bool host_admitted_ = false;
  uint64_t rewinds_ = 0;
  uint64_t edits_ = 0;   // to earlier_
  PendingWork earlier_;  // the work on memory that has been taken back
  PendingWork ended_;    // that on slices freed since
};

}  // namespace pk
