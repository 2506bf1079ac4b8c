#include <cstring>

#include "api/allocation.h"
#include "api/boundary.h"
#include "copy/order/background.h"
#include "copy/order/foreign_work.h"
#include "pool/defaults.h"
#include "pool/free.h"
#include "pool/hold.h"
#include "stream/streams.h"
#include "workspace/attachments.h"

using namespace pk;

namespace {

void* allocate(pk_pool* pool, size_t bytes, pk_stream stream, bool only_if_ready) {
  if (pool != nullptr) return allocate_block(&peek_group(pool), bytes, stream, only_if_ready);
  Workspace* workspace = attached_workspace();
  return workspace != nullptr ? workspace->allocate(PK_DEVICE, bytes, stream, true, only_if_ready)
                              : allocate_block(nullptr, bytes, stream, only_if_ready);
}

void follow_foreign(Span span, pk_stream stream) {
  const Uses pending = pending_foreign_work(span, nullptr);
  if (stream == PK_STREAM_ANY || pending.empty()) return pending.wait();
  const StreamRef follower = find_stream(stream, backend().locate(span.begin).device);
  pending.apart_from(*follower).precede(*follower);
}

}  // namespace

PK_EXPORT pk_status pk_alloc(pk_pool* pool, size_t bytes, pk_stream stream, void** out) {
  return guarded([&] {
    required(out, "out") = nullptr;
    if (bytes != 0) *out = outwaiting_copies([&] { return allocate(pool, bytes, stream, false); });
  });
}

PK_EXPORT pk_status pk_try_alloc(pk_pool* pool, size_t bytes, pk_stream stream, void** out) {
  return guarded_once([&]() -> pk_status {
    required(out, "out") = nullptr;
    if (bytes != 0) *out = allocate(pool, bytes, stream, true);
    return bytes == 0 || *out != nullptr ? PK_SUCCESS : PK_ERROR_NOT_READY;
  });
}

PK_EXPORT pk_status pk_free(void* pointer, pk_stream stream) {
  return guarded(
      [&] {
        if (pointer == nullptr) return;
        Workspace* workspace = attached_workspace();
        if (workspace == nullptr || !workspace->try_free(pointer, stream))
          free_block(pointer, stream);
      },
      Pending::poll);
}

PK_EXPORT pk_status pk_record_stream(void* pointer, pk_stream stream) {
  return guarded([&] {
    if (pointer == nullptr) return;
    const Hold block = required_block(pointer);
    if (block.space() == PK_PAGEABLE) return;
    if (stream != PK_STREAM_UNKNOWN) {
      return block.record(find_stream_or_legacy(stream, block.device()));
    }
    block.require_not_lost();
    block.record_anywhere();
  });
}

PK_EXPORT pk_status pk_follow(const void* pointer, size_t bytes, pk_stream stream) {
  return guarded([&] {
    const Hold block(pointer);
    const Span span{pointer_to(address_of(pointer)), std::min(bytes, kMaxBytes)};
    await_background(span, {});
    if (!block) return follow_foreign(span, stream);
    if (block.space() == PK_PAGEABLE) return;
    block.require_not_lost();
    block.require_awake();
    if (stream == PK_STREAM_ANY) return block.pending(nullptr).wait();
    const StreamRef follower = find_stream(stream, block.device());
    block.pending(follower.get()).precede(*follower);
  });
}

PK_EXPORT pk_status pk_hold(const void* pointer, pk_block** out) {
  return guarded([&] {
    required(out, "out") = nullptr;
    Hold block = required_block(pointer);
    block.require_awake();
    *out = reinterpret_cast<pk_block*>(block.detach());
  });
}

PK_EXPORT void pk_release(pk_block* block) {
  if (block != nullptr) Hold::drop(reinterpret_cast<Block*>(block));
}

PK_EXPORT pk_status pk_lock(const void* pointer) {
  return guarded([&] { required_block(pointer).set_locked(true); });
}

PK_EXPORT pk_status pk_unlock(const void* pointer) {
  return guarded([&] { required_block(pointer).set_locked(false); });
}

PK_EXPORT pk_status pk_set_tag(const void* pointer, const char* tag) {
  return guarded([&] {
    if (tag != nullptr && strnlen(tag, PK_MAX_TAG_BYTES + 1) > PK_MAX_TAG_BYTES) {
      fail(PK_ERROR_INVALID_VALUE, "A tag may have at most %d bytes.", PK_MAX_TAG_BYTES);
    }
    required_block(pointer).set_tag(tag != nullptr ? tag : "");
  });
}

PK_EXPORT pk_status pk_get_pointer_info(const void* pointer, pk_pointer_info* out) {
  return guarded([&] {
    fill_result(out, [&](pk_pointer_info& info) {
      if (const Hold block(pointer); block && !block.foreign()) {
        info = {info.struct_size, block.space(), block.device(), block->base(), block->bytes};
        return;
      }
      Backend* machine = running_backend();
      const Place place = machine != nullptr ? machine->locate(pointer) : Place{};
      info.space = place.space;
      info.device = place.device;
    });
  });
}
