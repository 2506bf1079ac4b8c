// Blocks that other processes can map. A handle names a process's mailbox and one of its segments;
// the opener asks there for the segment's file, and from then on needs nothing of the owner.
#pragma once

#include "pool/lifetime/hold.h"

namespace pk {

// As pk_alloc_shareable, for at least one byte; pk_share; and pk_open_shared.
void* allocate_shareable(pk_space space, int device, size_t bytes, pk_stream stream);
pk_share_handle share(const Hold& block);
void* open_shared(const pk_share_handle& handle, pk_stream stream);

}  // namespace pk
