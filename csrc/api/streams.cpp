#include "stream/streams.h"
#include "api/boundary.h"
#include "copy/order/background.h"
#include "stream/context_fences.h"

using namespace pk;

PK_EXPORT pk_status pk_stream_create(int device, pk_stream* out) {
  return guarded_retrying([&] {
    pk_stream& result = required(out, "out");
    result = create_stream(device);
  });
}

PK_EXPORT pk_status pk_stream_destroy(pk_stream stream) {
  return guarded_retrying([&] { destroy_stream(stream); });
}

PK_EXPORT pk_status pk_stream_register(pk_stream stream) {
  return guarded_retrying([&] { register_stream(stream); });
}

PK_EXPORT pk_status pk_stream_unregister(pk_stream stream) {
  return guarded_retrying([&] { unregister_stream(stream); });
}

PK_EXPORT pk_status pk_stream_device(pk_stream stream, int* out) {
  return guarded_retrying(
      [&] { required(out, "out") = peek_stream(stream, -1).context().device(); });
}

PK_EXPORT pk_status pk_stream_synchronize(pk_stream stream) {
  return guarded_retrying([&] {
    const StreamRef found = find_stream(stream, -1);
    found->synchronize();
    await_background_of_stream(*found);
  });
}

PK_EXPORT pk_status pk_stream_wait(pk_stream stream, pk_stream other, int device) {
  return guarded_retrying([&] {
    const StreamRef follower = find_stream(stream, device);
    if (other != PK_STREAM_UNKNOWN) return order_after(*follower, *find_stream(other, device));
    Uses everything;
    ContextFences(follower.get()).add(find_context(device), everything);
    everything.precede(*follower);
  });
}
