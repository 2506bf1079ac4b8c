// The bytes of a pk_share_handle.
#pragma once

#include "base/mailbox.h"
#include "pykernels.h"

namespace pk {

struct SharedName {
  Token mailbox;
  Token segment;
};

pk_share_handle encode_handle(const SharedName& name);

// Throws unless the bytes are as encode_handle gave them, so a damaged handle names no socket.
SharedName decode_handle(const pk_share_handle& handle);

}  // namespace pk
