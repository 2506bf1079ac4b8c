#include "copy/paths/scratch.h"

#include "pool/calls/defaults.h"
#include "pool/calls/free.h"
#include "pool/lifetime/hold.h"

namespace pk {

Scratch::Scratch(pk_space space, size_t bytes, Stream& stream) : space_(space), stream_(stream) {
  PoolGroup& pool = default_group(space, stream.context().device());
  data_ = static_cast<std::byte*>(allocate_block(&pool, bytes, stream.handle()));
}

Scratch::~Scratch() {
  try {
    // To a pinned pool, a default stream's handle would mean the current device's.
    space_ == PK_PINNED ? Hold(data_).free(idle_ ? nullptr : stream_.shared_from_this())
                        : free_block(data_, stream_.handle());
  } catch (const std::exception&) {
    Hold(data_).free_regardless(&stream_);
  }
}

}  // namespace pk
