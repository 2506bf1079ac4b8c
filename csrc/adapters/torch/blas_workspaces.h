// Keeps torch's matmuls away from the workspaces in a pool that may be suspended.
//
// torch makes a workspace at the first matmul of each cuBLAS handle and stream, from whichever pool
// serves the thread then, and all later matmuls there use it, whichever model they belong to.
// Having torch free its workspaces would leave captured graphs with their addresses. So one is
// parked instead: it stays in torch's map, and so stays allocated, but under a key that torch never
// looks up. torch then makes another if it needs one.
#pragma once

#include "pykernels.h"

namespace pk::torch {

// Parks the workspaces that are in `pool`, or puts them back where torch has made no other since.
// From torch 2.10 on, the maps have locks.
void set_blas_workspaces_parked(pk_pool* pool, bool parked, bool maps_have_locks);

}  // namespace pk::torch
