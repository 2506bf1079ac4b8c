#pragma once

#include "pool/pools/pool.h"

namespace pk {

// As pk_alloc, once the pool and the stream are known.
void* allocate_from(Pool& pool, const PoolRequest& request);

}  // namespace pk
