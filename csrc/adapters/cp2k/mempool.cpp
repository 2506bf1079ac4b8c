#include "mempool.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "fatal.h"
#include "offload_mempool.h"
#include "pykernels.h"

namespace pk::cp2k {
namespace {

void activate_chosen_device() {
  if (offload_activate_chosen_device != nullptr) offload_activate_chosen_device();
}

// A pool apart from the default one, so that the statistics are CP2K's alone. It is made at the
// first allocation, since CP2K chooses its GPU after it starts.
class LazyPool {
 public:
  constexpr explicit LazyPool(pk_space space) noexcept : space_(space) {}

  void* allocate(size_t bytes) {
    if (bytes == 0) return nullptr;
    void* block = nullptr;
    pk_pool* pool = pool_;
    if (pool != nullptr && pk_try_alloc(pool, bytes, PK_STREAM_ANY, &block) == PK_SUCCESS) {
      return block;
    }
    activate_chosen_device();
    require(pk_alloc(pool != nullptr ? pool : open(), bytes, PK_STREAM_ANY, &block));
    return block;
  }

  void free(const void* block) {
    if (block == nullptr) return;
    // A pinned block follows the streams of the thread's device, which in a new thread is 0.
    if (space_ == PK_PINNED && pool_ != nullptr && current_device() != device_) {
      activate_chosen_device();
    }
    require(pk_free(const_cast<void*>(block), PK_STREAM_ANY));
  }

  void clear() {
    if (pool_ == nullptr) return;
    activate_chosen_device();
    require(pk_pool_trim(pool_));
  }

  pk_pool_stats stats() {
    pk_pool_stats stats{};
    stats.struct_size = sizeof stats;
    if (pool_ != nullptr) require(pk_pool_get_stats(pool_, &stats));
    return stats;
  }

 private:
  // -1 in a forked child, which may still free what it inherited.
  static int current_device() {
    int device = 0;
    return pk_get_device(&device) == PK_SUCCESS ? device : -1;
  }

  // With the default pool's options, so that the PYKERNELS_* settings apply.
  pk_pool* open() {
    const std::lock_guard guard(opening_);
    if (pool_ != nullptr) return pool_;
    pk_pool* model = nullptr;
    pk_pool_options options{};
    options.struct_size = sizeof options;
    require(pk_default_pool(space_, -1, &model));
    require(pk_pool_get_options(model, &options));
    if (options.initial != 0) require(pk_pool_trim(model));  // or it would be taken twice
    pk_pool* made = nullptr;
    require(pk_pool_create(&options, &made));
    device_ = current_device();
    pool_ = made;
    return made;
  }

  const pk_space space_;
  std::mutex opening_;
  int device_ = 0;  // set before pool_
  std::atomic<pk_pool*> pool_{nullptr};
};

constinit LazyPool host(PK_PINNED);
constinit LazyPool device(PK_DEVICE);

}  // namespace

// CP2K's own pool counts an idle chunk at the size that it last served.
uint64_t used_with_idle_chunks(pk_space space) {
  const pk_pool_stats stats = (space == PK_PINNED ? host : device).stats();
  return stats.requested + (std::min(stats.peak_used, stats.reserved) - stats.used);
}

}  // namespace pk::cp2k

using namespace pk::cp2k;

void* offload_mempool_host_malloc(size_t size) { return host.allocate(size); }
void* offload_mempool_device_malloc(size_t size) { return device.allocate(size); }
void offload_mempool_host_free(const void* memory) { host.free(memory); }
void offload_mempool_device_free(const void* memory) { device.free(memory); }

void offload_mempool_clear(void) {
  host.clear();
  device.clear();
}

void offload_mempool_stats_get(offload_mempool_stats_t* stats) {
  if (stats == nullptr) fatal("offload_mempool_stats_get needs a struct to fill, and got NULL.");
  const pk_pool_stats on_host = host.stats();
  const pk_pool_stats on_device = device.stats();
  *stats = {.host_size = on_host.reserved,
            .device_size = on_device.reserved,
            .host_used = on_host.requested,
            .device_used = on_device.requested,
            .host_peak = on_host.peak_reserved,
            .device_peak = on_device.peak_reserved,
            .host_mallocs = on_host.driver_allocations,
            .device_mallocs = on_device.driver_allocations};
}
