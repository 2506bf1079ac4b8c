// A source of blocks in one space, on one device.
//
// `lock_` guards the books, and is never held across a call that takes long. `growth_` is taken
// first, by the one thread that is mapping or unmapping memory. Neither is held while waiting for
// the device. The methods are in pool.cpp (blocks), pool_allocate.cpp (the slow path),
// pool_grow.cpp (taking memory), pool_shrink.cpp (recovering it) and pool_manage.cpp.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/lock.h"
#include "heap/heap.h"
#include "pool/deferred_frees.h"
#include "pool/trace.h"

namespace pk {

constexpr size_t alignment_of(pk_space space) {
  constexpr size_t kOnDevice = 256;
  return space == PK_DEVICE ? kOnDevice : kCacheLine;
}

class Pool {
 public:
  // What can change while the pool lives; see pk_pool_options.
  struct Tuning {
    size_t limit = 0;
    size_t step = 0;
    size_t collect_bytes = 0;
    size_t collect_blocks = 0;
  };
  struct Setup {
    pk_space space = PK_DEVICE;
    pk_pool_kind kind = PK_POOL_CACHING;
    int device = -1;  // for PK_DEVICE
    size_t initial = 0;
    bool no_growth = false;
    bool shared = false;  // a direct pool whose blocks other processes can map
  };
  struct Request {
    size_t bytes;
    Stream* stream;  // none for PK_STREAM_ANY
    bool capturing;
    const File* file = nullptr;  // in a shared pool, the memory to map instead of new
  };
  struct Listing {
    pk_block_info info;
    std::string tag;
  };
  enum class Patience : uint8_t { poll, wait };

  Pool(const Setup& setup, const Tuning& tuning);

  const Setup& setup() const { return setup_; }
  pk_space space() const { return setup_.space; }
  int device() const { return setup_.device; }
  // Whether queued work can touch the pool's memory.
  bool ordered() const { return ordered_; }
  // Whether each block goes back to the backend when it is free.
  bool direct() const { return setup_.kind == PK_POOL_DIRECT; }
  bool closed() const { return closed_; }
  // Whether it may never allocate again, so that others must see to its idle memory.
  bool keeps_nothing() const { return closed_ || setup_.shared; }

  Tuning tuning();
  void tune(const Tuning& tuning);
  void allow_peer(int device);
  void take_initial();

  // From memory that is ready, or nullptr.
  void* try_allocate(const Request& request);
  void* allocate(const Request& request);

  // Frees in the common case: nothing holds the block, and its only pending work is that of
  // `stream`, up to `epoch`. With no stream, that of a context just waited for, or none. Returns
  // false in any other case, and throws if `pointer` is not the start of a live block.
  bool try_free(const void* pointer, Stream* stream, Stream::Epoch epoch, const Context* idle);
  // The same on the block's home stream, if that is a legacy one. Else `home` gets it, if any.
  bool try_free_at_home(const void* pointer, StreamRef& home);

  void trim();
  // Gives back the memory that is idle now; without `may_block`, only what is sure to go at once.
  // It reports no failure, since a later call will finish the job.
  void tidy(bool may_block) noexcept;
  // Refuses further requests, and returns whether it was open. Once its last block has gone, the
  // next trim or tidy takes the pool apart.
  bool close();
  bool gone();

  // A block over foreign memory, with one hold. Only for a pool that never allocates.
  Block* adopt(uintptr_t address, size_t bytes, Context& context);

  void add_stats(pk_pool_stats& stats);
  void list(std::vector<Listing>& blocks);

 private:
  friend class Bump;
  friend class Hold;
  class LaneUse;
  struct Move;

  size_t alignment() const {
    return alignment_of(setup_.kind == PK_POOL_DRY ? PK_DEVICE : space());
  }

  // ---- With lock_ ----
  size_t rounded(size_t bytes) const;
  Lane* own_lane(const Request& request);
  void* take(const Request& request, size_t patience);
  void* activate(Block* idle, size_t size, const Request& request);
  bool collection_due();
  Block* block_around(const void* pointer, bool to_free = false);
  Block* block_to_free(const void* pointer);
  bool free_at_once(Block* block, Stream* stream, Stream::Epoch epoch, const Context* idle);
  void end_life(Block* block) noexcept;
  void release_unheld(Block* block) noexcept;
  static void disown(Block* block) noexcept;
  void note_reserved(size_t bytes, size_t allocations);
  size_t room() const;
  bool over_limit() const { return tuning_.limit != 0 && reserved_ > tuning_.limit; }

  // ---- With growth_ ----
  void open_shelves();
  void reserve_addresses(Arena& arena, size_t size);
  bool plan_move(Move& move, size_t size, Lane* own, bool with_slack);
  void map_pages(Move& move);
  void* grow_pages(Arena& arena, size_t size, const Request* request, bool with_slack);
  void* grow_segment(Arena& arena, size_t size, const Request* request, bool with_slack);
  void unmap_vacated(Arena& arena);
  void release_pages(Arena& arena, size_t& wanted);
  void drop_finished_arenas();

  // ---- With neither ----
  void* allocate_slowly(const Request& request);
  void collect_if_due();
  void* reuse(const Request& request);
  void* grow(size_t bytes, const Request* request, bool with_slack);
  bool forget(uintptr_t address);
  bool reclaim(const Stream* except, Patience patience);
  void reclaim_briefly(const Stream* except, bool may_fence, const std::function<bool()>& enough);
  bool has_pending();
  void wait_for_vacated();
  void release(Patience patience, size_t wanted, const Request* request, bool may_block);
  void release_segments(size_t wanted);
  [[noreturn]] void run_out(size_t bytes, const std::string& cause);

  const Setup setup_;
  const bool ordered_;
  Trace* const trace_;
  std::atomic<bool> closed_{false};

  // What every allocation and free writes has one cache line to itself, since it moves from core
  // to core with the lock.
  alignas(kCacheLine) Lock lock_;
  size_t used_ = 0;
  size_t requested_ = 0;
  size_t live_ = 0;
  size_t recent_peak_ = 0;  // of used_, since the last trim
  uint64_t allocations_ = 0;

  alignas(kCacheLine) std::unique_ptr<Heap> heap_ =
      std::make_unique<Heap>();                 // none once the pool is gone
  std::array<Arena*, 2> shelves_{};             // by kSmall and kLarge
  std::vector<std::unique_ptr<Arena>> arenas_;  // changed with both locks
  Tuning tuning_;
  size_t next_collect_bytes_ = 0;
  size_t next_collect_blocks_ = 0;
  BlockQueue released_;  // on their way to the limbo
  size_t waiting_ = 0;   // there, or on the way
  uint64_t serial_base_;

  size_t earlier_peak_ = 0;
  size_t reserved_ = 0;
  size_t peak_reserved_ = 0;
  uint64_t driver_allocations_ = 0;
  uint64_t pages_moved_ = 0;

  Lock growth_;
  uint64_t peers_ = 0;
  Limbo limbo_;
};

// The size of the pages under large blocks.
size_t page_bytes_under(size_t limit);

void free_segment(const Pool::Setup& setup, Context* context, void* base, size_t size) noexcept;

}  // namespace pk
