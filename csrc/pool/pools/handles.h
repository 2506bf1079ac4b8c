// The handles that callers have to pools. A handle is a number, never reissued, so a stale one
// gives an error although nothing is kept for it.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "pool/pools/pool.h"

namespace pk {

// What one handle stands for: a pool for each of its devices.
struct PoolGroup {
  std::vector<PoolRef> members;
  std::vector<int32_t> devices;
  std::atomic<bool> permanent{false};  // it is or was a default pool, and its handle never ends
  std::atomic<size_t> uses{0};         // from pk_pool_begin_use; each has a scope in every member
  pk_pool* handle = nullptr;
};
using PoolGroupRef = std::shared_ptr<PoolGroup>;

// Gives a complete group its handle, which keeps it.
void open_handle(const PoolGroupRef& group);
// Returns whether it was open.
bool end_handle(const PoolGroupRef& group) noexcept;

// Both throw if the handle has ended. The first takes no lock, and is only for a moment's use.
PoolGroup& peek_group(pk_pool* handle);
PoolGroupRef find_group(pk_pool* handle);

// Keeps an object until many others have come here. That gives a caller who has raced with the end
// of a pool, by a stale handle or pointer, time to meet the error.
void quarantine(std::shared_ptr<void> object) noexcept;

}  // namespace pk
