// All the pools of the process, and the handles that callers have to them.
#pragma once

#include <atomic>
#include <vector>

#include "pool/pool.h"

// One pool for each device. Neither a handle nor a Pool is ever deleted, so a stale one gives an
// error; what a destroyed pool leaves behind is under a kilobyte.
struct pk_pool {
  std::vector<pk::Pool*> members;
  std::vector<int32_t> devices;
  std::atomic<bool> permanent{false};  // it is or was a default pool
};

namespace pk {

// These check their arguments.
pk_pool& create_pool(const pk_pool_options& options);
void tune_pool(pk_pool& handle, const pk_pool_options& options);
void destroy_pool(pk_pool& handle);
void require_space(int space);

pk_pool& new_handle();
Pool& add_shared_pool(pk_space space, int device, SegmentSource& source);
std::vector<Pool*> all_pools();

// Gives back what destroyed and shared pools can. For a pool that is `growing`, it spares the waits
// that the allocation would not have otherwise.
void sweep_pools(const Pool* growing = nullptr);
// Trims the other pools that draw on the same memory.
void trim_rivals(const Pool& pool);

}  // namespace pk
