// The default pools, and choosing the pool for a request.
#pragma once

#include "pool/pools/all_pools.h"

namespace pk {

// Made from the PYKERNELS_* variables at first need. `device` is a real one, or ignored.
PoolGroup& default_group(pk_space space, int device);
inline Pool& default_pool(pk_space space, int device) {
  return *default_group(space, device).members.front();
}
void set_default_pool(PoolGroup& group);

// As pk_parse_size. `what` names the text in errors.
size_t parse_pool_size(const char* text, const char* what, pk_space space, int device);

// As pk_alloc, for at least one byte. With `only_if_ready`, nullptr stands for PK_ERROR_NOT_READY.
void* allocate_block(PoolGroup* group, size_t bytes, pk_stream stream, bool only_if_ready = false);

}  // namespace pk
