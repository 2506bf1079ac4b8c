// Which workspace serves each thread's allocations. Scopes may end in any order and on any thread,
// so an attachment names its scope, and counts for nothing once that has ended.
#pragma once

#include "workspace/workspace.h"

namespace pk {

pk_workspace* attached_workspace() noexcept;

void enter_and_attach(pk_workspace& workspace);
// Drops this thread's attachments for scopes that have ended.
void prune_attachments() noexcept;

// As pk_workspace_attach and pk_workspace_detach.
void attach(pk_workspace* workspace);
void detach();

}  // namespace pk
