// What a pool is, and what it is asked for.
#pragma once

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/file.h"
#include "pykernels.h"
#include "stream/epoch.h"

namespace pk {

class SegmentSource;

constexpr size_t alignment_of(pk_space space) {
  constexpr size_t kOnDevice = 256;
  return space == PK_DEVICE ? kOnDevice : kCacheLine;
}

inline const char* space_name(pk_space space) {
  return space == PK_DEVICE ? "device" : (space == PK_PINNED ? "pinned" : "pageable");
}

// What is fixed when a pool is made; see pk_pool_options.
struct PoolSetup {
  pk_space space = PK_DEVICE;
  pk_pool_kind kind = PK_POOL_CACHING;
  int device = -1;  // for PK_DEVICE
  size_t initial = 0;
  bool no_growth = false;
  SegmentSource* shared = nullptr;  // for a direct pool whose blocks other processes can map

  // Whether each block goes back to the backend when it is free.
  bool direct() const { return kind == PK_POOL_DIRECT; }
  bool dry() const { return kind == PK_POOL_DRY; }
  size_t alignment() const { return alignment_of(dry() ? PK_DEVICE : space); }

  // The size of the pages under large blocks. A move costs about 50 us a page whatever its size, so
  // they are as large as waste allows.
  size_t page_bytes(size_t limit) const {
    constexpr size_t kLargestPage = 16 * MiB;
    constexpr size_t kPagesInLimit = 512;
    if (space == PK_PINNED) return kHugePage;
    if (limit == 0) return kLargestPage;
    return std::clamp(std::bit_floor(limit / kPagesInLimit), kHugePage, kLargestPage);
  }
};

// What can change while it lives.
struct PoolTuning {
  size_t limit = 0;
  size_t step = 0;
  size_t collect_bytes = 0;
  size_t collect_blocks = 0;
};

struct PoolRequest {
  size_t bytes;
  Stream* stream;  // none for PK_STREAM_ANY
  bool capturing;
  const File* file = nullptr;  // in a shared pool, the memory to map instead of new
};

}  // namespace pk
