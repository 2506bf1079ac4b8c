// All the pools of the process: making them, ending them, and what one can ask of the others.
#pragma once

#include <vector>

#include "base/error.h"
#include "pool/pools/handles.h"

namespace pk {

// These check their arguments.
PoolGroupRef create_pool(const pk_pool_options& options);
void tune_pool(PoolGroup& group, const pk_pool_options& options);
void destroy_pool(const PoolGroupRef& group);
void require_space(int space);

Pool& add_shared_pool(pk_space space, int device, SegmentSource& source);  // it never ends
std::vector<PoolRef> all_pools();

// As Pool::tidy, and lets go of a pool that is gone by then.
void tidy_pool(const PoolRef& pool, bool may_block) noexcept;
// Gives back the idle memory of destroyed and shared pools, which may never allocate again and so
// would keep it. On behalf of a pool that is `growing`, it looks at only a few, and spares the
// waits that the allocation would not have otherwise.
void sweep_pools(const Pool* growing = nullptr);
// Reclaimer::fence, for every pool.
void fence_pools();
// The other pools of the same device, or of the host. One with an initial size is not trimmed.
std::vector<PoolRef> pools_on_same_memory(const Pool& pool);
void trim_pools_on_same_memory(const Pool& pool);

// Makes the pools give idle memory back, and returns whether any did.
bool release_idle_memory(Pending pending);

// The driver needs memory for streams, events and kernels too, and pools may hold all there is. So
// a step that it refuses is tried again once they have given back what is idle, and if `pending`
// allows, again once they have waited for the rest. The caller holds no lock.
template <class Step>
auto retrying_when_full(Step step, Pending pending = Pending::wait) {
  for (int tries = 1;; ++tries) {
    try {
      return step();
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY || !error.may_retry()) throw;
      if (tries == 1 && release_idle_memory(Pending::poll)) continue;
      if (tries > 2 || pending == Pending::poll || !release_idle_memory(Pending::wait)) throw;
    }
  }
}

}  // namespace pk
