// As pk_pool_suspend and pk_pool_resume say, for all the devices of a pool or for none.
#pragma once

#include "pool/pools/handles.h"

namespace pk {

// Returns the bytes given back.
size_t suspend_pool(const PoolGroup& group, bool keep);
void resume_pool(const PoolGroup& group);
bool is_suspended(const PoolGroup& group);

// As pk_pool_destroy, pk_pool_begin_use and pk_pool_end_use.
void destroy_keeping_contents(const PoolGroupRef& group);
void begin_use(PoolGroup& group);
void end_use(PoolGroup& group);

}  // namespace pk
