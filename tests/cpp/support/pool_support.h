// What the tests of pools share.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/support.h"

#define CHECK_OUT_OF_MEMORY(pool, bytes, stream) \
  CHECK_STATUS(PK_ERROR_OUT_OF_MEMORY, ::pk::test::allocation_status(pool, bytes, stream))

namespace pk::test {

constexpr size_t kGiB = 1024 * kMiB;
constexpr size_t kPage = 16 * kMiB;      // in a pool with no limit
constexpr size_t kSmallPage = 2 * kMiB;  // under blocks below 1 MiB, and under limits below 2 GiB
inline constexpr std::array kPagedSpaces = {PK_DEVICE, PK_PAGEABLE};

// pk_pool_options, for designated initializers.
struct Options {
  int32_t space = PK_DEVICE;
  int32_t kind = PK_POOL_CACHING;
  std::vector<int32_t> devices{};
  bool no_growth = false;
  uint64_t initial = 0;
  uint64_t limit = 0;
  uint64_t step = 0;
  uint64_t collect_bytes = 0;
  uint64_t collect_blocks = 0;
};
pk_status create_pool(const Options& options, pk_pool** out);

struct Listed : pk_block_info {
  std::string tag_text;
};

pk_pool_stats stats_of(pk_pool* pool);
pk_pool_options options_of(pk_pool* pool);
std::vector<Listed> blocks_of(pk_pool* pool);
void set_limit(pk_pool* pool, uint64_t limit);
uint8_t* allocate_in(pk_pool* pool, size_t bytes, pk_stream stream = nullptr);
// Frees the block, if it gets one.
pk_status allocation_status(pk_pool* pool, size_t bytes, pk_stream stream);

// It frees the blocks that a test leaves.
class OwnPool {
 public:
  explicit OwnPool(const Options& options = {}) { CHECK_OK(create_pool(options, &handle_)); }
  ~OwnPool();
  OwnPool(const OwnPool&) = delete;
  OwnPool& operator=(const OwnPool&) = delete;
  operator pk_pool*() const { return handle_; }

  uint8_t* allocate(size_t bytes, pk_stream stream = nullptr) const {
    return allocate_in(handle_, bytes, stream);
  }
  pk_pool_stats stats() const { return stats_of(handle_); }

 private:
  pk_pool* handle_ = nullptr;
};

void for_each_space(std::span<const pk_space> spaces, const std::function<void(pk_space)>& body);

inline bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  return address(a) < address(b) + b_bytes && address(b) < address(a) + a_bytes;
}

// The words at a block's ends and at each page boundary in it. Two blocks that wrongly share memory
// are likely to share one of these, even at different addresses.
std::vector<uint8_t*> probes_of(uint8_t* block, size_t bytes);

// A block whose probes were set to a new value on a stream. On sim kernels do that, unknown to the
// library, and they may still be queued.
struct Marked {
  Marked(uint8_t* block, size_t block_bytes, pk_stream stream);
  Marked(pk_pool* pool, size_t block_bytes, pk_stream stream)
      : Marked(allocate_in(pool, block_bytes, stream), block_bytes, stream) {}
  void check(pk_stream stream) const;

  uint8_t* data;
  size_t bytes;
  uint8_t value;
};

// Fills a pool's `limit` with marked blocks of `bytes`, and frees every other one on `stream`.
// Gives the rest.
std::vector<Marked> make_holes(pk_pool* pool, size_t limit, size_t bytes, pk_stream stream);

// Only on sim: all that pools have taken from the driver, as text.
std::string driver_holdings();

}  // namespace pk::test
