// What the threads of the random test share, and the model of blocks and pools.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "backend/backend.h"
#include "random.h"
#include "support/pool_support.h"
#include "totals.h"

namespace pk::test::model {

constexpr size_t kLargestContents = 5 * kMiB;

enum class Origin : uint8_t { own_pool, default_pool, flat, workspace, foreign };

// All work on a block forms one chain, of which the model keeps the end.
struct Block {
  uint8_t* base = nullptr;
  size_t size = 0;
  uint8_t* data = nullptr;  // the part that is used: most often all of it
  Bytes contents;           // of that part, once the chain has run
  Origin origin = Origin::own_pool;
  pk_pool* pool = nullptr;  // the one that lists it, if any
  pk_space space = PK_DEVICE;
  int device = -1;
  std::string tag;
  pk_block* hold = nullptr;
  bool locked = false;
  bool freed = false;

  pk_stream home = PK_STREAM_ANY;         // where it was allocated
  pk_stream stream = PK_STREAM_ANY;       // where the chain ends; this one if it has run
  bool known = true;                      // whether the library can find that end unaided
  std::shared_ptr<pk_transfer> transfer;  // for that end, if a copy gave one
  bool in_background = false;             // whether background copies may be pending besides

  size_t bytes() const { return contents.size(); }
  bool held() const { return hold != nullptr || locked; }
};

// Checks that each of the blocks that are in `pool` is listed as the model has it.
void check_listing(pk_pool* pool, const std::vector<Block>& blocks);

// A pool of the test's own, so the model knows all its blocks.
struct ModelPool {
  ModelPool(const Options& initial_options, std::vector<uint64_t> some_limits);
  void change_limit(uint64_t new_limit);
  void check_ceiling() const;
  bool moves_pages() const { return options.space != PK_PINNED && options.kind == PK_POOL_CACHING; }

  const Options options;
  const std::vector<uint64_t> limits;  // that it is given in turn
  const OwnPool handle;
  std::atomic<uint64_t> allocations = 0;
  // One thread at a time has these two.
  uint64_t limit = 0;
  uint64_t ceiling = UINT64_MAX;  // on reserved bytes, while that limit lasts
};

enum class StreamKind : uint8_t { ours, registered, unregistered };

// A foreign one comes straight from the backend, so that a real GPU has them too.
class AnyStream {
 public:
  AnyStream(StreamKind kind, int device);
  ~AnyStream();
  AnyStream(const AnyStream&) = delete;
  AnyStream& operator=(const AnyStream&) = delete;
  operator pk_stream() const { return handle_; }

 private:
  StreamKind kind_;
  Context& context_;
  pk_stream handle_ = nullptr;
};

class World {
  // These go last, as blocks that a failure leaves may be recorded on them.
  std::deque<AnyStream> own_streams_;
  std::deque<ForeignStream> blocking_streams_;

 public:
  explicit World(Totals& run_totals);
  ~World();

  void synchronize() const;
  // Queues a millisecond or so of work, so that a real GPU is behind the host, as sim always is.
  void delay(pk_stream stream, int device, Random& random) const;

  // With no thread at work, and every block in `passed_on`, the model of the pools is exact.
  void audit(Random& random);
  void check_empty();

  Totals& totals;
  const std::vector<int32_t> devices;
  std::vector<pk_stream> streams;
  std::deque<Buffer> noise;  // by device; blocks get their first contents from it, and none writes
  std::deque<ModelPool> pools;

  // A step shares this, and a suspension has it alone: the model has no refusals. Queued work and
  // background copies go on. The turnstile keeps new steps from starving it.
  std::shared_mutex awake;
  std::mutex turnstile;
  std::shared_lock<std::shared_mutex> stay_awake() {
    const std::lock_guard passing(turnstile);
    return std::shared_lock(awake);
  }

  std::mutex mutex;
  std::vector<Block> passed_on;  // blocks between owners

 private:
  struct Usage;
  Usage usage(const ModelPool& pool, int device) const;
  void audit_counters(const ModelPool& pool) const;
  void audit_limit(ModelPool& pool, int device) const;
  void audit_trim(const ModelPool& pool) const;

  std::vector<uint8_t*> ballast_;  // by device
  size_t blocks_elsewhere_;        // in the process, before this world
};

}  // namespace pk::test::model
