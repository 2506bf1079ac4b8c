// As pk_pool_suspend and pk_pool_resume say, for all the devices of a pool or for none.
#pragma once

#include "pool/handles.h"

namespace pk {

// Returns the bytes given back.
size_t suspend_pool(const PoolGroup& group, bool keep);
void resume_pool(const PoolGroup& group);
bool is_suspended(const PoolGroup& group);

}  // namespace pk
