#include "share/sharing.h"

#include "api/allocation.h"
#include "api/boundary.h"

using namespace pk;

PK_EXPORT pk_status pk_alloc_shareable(pk_space space, int device, size_t bytes, pk_stream stream,
                                       void** out) {
  return guarded_retrying([&] {
    required(out, "out") = nullptr;
    require_space(space);
    if (bytes == 0) return;
    *out = outwaiting_copies([&] { return allocate_shareable(space, device, bytes, stream); });
  });
}

PK_EXPORT pk_status pk_share(const void* pointer, pk_share_handle* out) {
  return guarded_retrying([&] {
    pk_share_handle& result = required(out, "out");
    const Hold block = required_block(pointer);
    const pk_share_handle handle = share(block);
    await_background({block->base(), block->bytes}, {});
    const Uses pending = block.pending(nullptr);
    for (const StreamRef& stream : pending.standing_streams()) {
      if (stream->capturing()) stream->require_no_capture("wait for a block's work");
    }
    pending.wait();
    result = handle;
  });
}

PK_EXPORT pk_status pk_open_shared(const pk_share_handle* handle, pk_stream stream, void** out) {
  return guarded_retrying([&] {
    required(out, "out") = nullptr;
    *out = open_shared(required(handle, "handle"), stream);
  });
}
