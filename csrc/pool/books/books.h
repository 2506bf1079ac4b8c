// The books of a pool: what is fixed about it, its one lock, and the Ledger that the lock guards. A
// warm allocation or free needs nothing else.
//
// The type says who locks. A method of Books is called without the lock, and takes it if it must. A
// method of Ledger needs the lock, and is reached through lock(): `books.lock()->waiting()` for one
// step, or `const auto ledger = books.lock()` for several. The same lock guards the pool's Blocks.
//
// It is never held across a call that takes long. docs/dev/architecture.md has the order of locks.
#pragma once

#include <atomic>
#include <string>

#include "pool/books/ledger.h"

namespace pk {

class Pool;

// Holds the lock of a pool's books, and points to their ledger while it does.
class [[nodiscard]] LockedLedger : public std::unique_lock<Lock> {
 public:
  LockedLedger(Lock& lock, Ledger& ledger) : unique_lock(lock), ledger_(&ledger) {}
  Ledger* operator->() const {
    PK_ASSERT(owns_lock());
    return ledger_;
  }

 private:
  Ledger* ledger_;
};

class Books {
 public:
  struct Listing {
    pk_block_info info;
    std::string tag;
  };

  // With no pool, they are only for `adopt`.
  Books(Pool* pool, const PoolSetup& setup)
      : pool_(pool), setup_(setup), ledger_(setup, ordered_) {}

  // ---- These need no lock ----

  Pool& pool() const { return *pool_; }
  const PoolSetup& setup() const { return setup_; }
  // Whether queued GPU work can touch the pool's memory, so that its frees follow stream order.
  bool ordered() const { return ordered_; }
  bool closed() const { return closed_; }
  // Whether it may never allocate again, so that others must see to its idle memory.
  bool keeps_nothing() const { return closed_ || setup_.shared != nullptr; }

  // ---- These take the lock ----

  LockedLedger lock() { return {lock_, ledger_}; }
  // The warm allocation. nullptr if no hole is ready, or if the slow path has upkeep to do.
  void* try_allocate(const PoolRequest& request);
  // The warm free: nothing holds the block, and its only pending work is that of `stream`, up to
  // `epoch`. With no stream, its only work is in `idle`, a context that the caller has just waited
  // for. Returns false in any other case, and throws if `pointer` is not the start of a live block.
  bool try_free(const void* pointer, Stream* stream, Epoch epoch, const Context* idle);
  // Like try_free on the stream that the block was allocated on, if that is a legacy one. If it
  // fails, `home` gets that stream, whatever its kind.
  bool try_free_at_home(const void* pointer, StreamRef& home);
  // As pk_fence_reuse. False if `pointer` is in no live block.
  bool fence_reuse(const void* pointer);
  // Makes a block over foreign memory. It has one hold, and goes when that ends.
  Block* adopt(uintptr_t address, size_t bytes, Context& context);
  void add_stats(pk_pool_stats& stats);
  void list(std::vector<Listing>& blocks);

  // ---- For the holder of the backing's lock ----

  // These three change only under both locks, so they are read here without the books'.
  const Ledger::Zones& zones() const { return ledger_.zones(); }
  PoolZone* serving(SizeClass size_class) const { return ledger_.serving(size_class); }
  size_t limit() const { return ledger_.counters.limit(); }
  // These two take it. The second refuses further requests, and returns whether the pool was open.
  Ledger::Zones take_finished_zones() { return lock()->take_finished_zones(closed_); }
  bool close();

  // ---- For code that is called with the lock held, such as a Suballocator ----

  bool is_locked() const { return lock_.held(); }  // by this thread; only for PK_ASSERT
  Ledger& locked_ledger() {
    PK_ASSERT(is_locked());
    return ledger_;
  }

 private:
  Pool* const pool_;
  const PoolSetup setup_;
  const bool ordered_ = setup_.space != PK_PAGEABLE && !backend().host_only();
  std::atomic<bool> closed_{false};

  // The lock and the first counters move from core to core together, and apart from the above.
  alignas(kCacheLine) Lock lock_;
  Ledger ledger_;
};

}  // namespace pk
