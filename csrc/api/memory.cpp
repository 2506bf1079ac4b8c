#include <cstring>

#include "api/allocation.h"
#include "api/boundary.h"
#include "copy/order/background.h"
#include "copy/order/foreign_work.h"
#include "pool/calls/defaults.h"
#include "pool/calls/free.h"
#include "pool/lifetime/hold.h"
#include "stream/streams.h"
#include "workspace/attachments.h"

using namespace pk;

namespace {

// Blocks are aligned, so this bit of a pk_block* is free to say that the hold counts as an export.
constexpr uintptr_t kExportBit = 1;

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

// The consumer's stream, if it can be asked for as long as the export lives. A library that names a
// default stream has only said where it is now, and its arrays go on to any other.
StreamRef known_consumer(pk_stream handle, int device) {
  if (handle == PK_STREAM_UNKNOWN || is_default_stream(handle)) return nullptr;
  StreamRef stream = find_stream(handle, device);
  return stream->durable() ? stream : nullptr;
}

}  // namespace

PK_EXPORT pk_status pk_alloc(pk_pool* pool, size_t bytes, pk_stream stream, void** out) {
  return guarded_retrying([&] {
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
  return guarded_retrying(
      [&] {
        if (pointer == nullptr) return;
        Workspace* workspace = attached_workspace();
        if (workspace == nullptr || !workspace->try_free(pointer, stream))
          free_block(pointer, stream);
      },
      Pending::poll);
}

PK_EXPORT pk_status pk_record_stream(void* pointer, pk_stream stream) {
  return guarded_retrying([&] {
    if (pointer == nullptr) return;
    const Hold block = required_block(pointer);
    if (block.space() == PK_PAGEABLE) return;
    if (stream == PK_STREAM_HOME) return block.record_home();
    if (stream != PK_STREAM_UNKNOWN) {
      return block.record(find_stream_or_legacy(stream, block.device()));
    }
    block.require_not_lost();
    block.record_anywhere();
  });
}

PK_EXPORT pk_status pk_follow(const void* pointer, size_t bytes, pk_stream stream) {
  return guarded_retrying([&] {
    const Hold block(pointer);
    const Span span{pointer_to(address_of(pointer)), std::min(bytes, kMaxBytes)};
    await_background(span, {});
    if (stream == PK_STREAM_UNKNOWN) return;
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
  return guarded_retrying([&] {
    required(out, "out") = nullptr;
    Hold block = required_block(pointer);
    block.require_awake();
    *out = reinterpret_cast<pk_block*>(block.detach());
  });
}

PK_EXPORT void pk_release(pk_block* block) {
  if (block == nullptr) return;
  const uintptr_t address = address_of(block);
  const Hold hold = Hold::attach(reinterpret_cast<Block*>(pointer_to(address & ~kExportBit)));
  if ((address & kExportBit) != 0) hold.end_export();
}

PK_EXPORT pk_status pk_export(const void* pointer, pk_stream consumer, pk_block** out) {
  return guarded_retrying([&] {
    required(out, "out") = nullptr;
    Hold block = required_block(pointer);
    block.require_not_lost();
    block.require_awake();
    const bool queues_work = consumer != PK_STREAM_ANY && block.has_streams();
    const StreamRef known = queues_work ? known_consumer(consumer, block.device()) : nullptr;
    block.record_anywhere();
    if (known) block.record(known);
    const bool counted = queues_work && !known;
    if (counted) block.begin_export();
    const uintptr_t address = address_of(block.detach()) | (counted ? kExportBit : 0);
    *out = reinterpret_cast<pk_block*>(pointer_to(address));
  });
}

PK_EXPORT pk_status pk_lock(const void* pointer) {
  return guarded_retrying([&] { required_block(pointer).set_locked(true); });
}

PK_EXPORT pk_status pk_unlock(const void* pointer) {
  return guarded_retrying([&] { required_block(pointer).set_locked(false); });
}

PK_EXPORT pk_status pk_set_tag(const void* pointer, const char* tag) {
  return guarded_retrying([&] {
    if (tag != nullptr && strnlen(tag, PK_MAX_TAG_BYTES + 1) > PK_MAX_TAG_BYTES) {
      fail(PK_ERROR_INVALID_VALUE, "A tag may have at most %d bytes.", PK_MAX_TAG_BYTES);
    }
    required_block(pointer).set_tag(tag != nullptr ? tag : "");
  });
}

PK_EXPORT pk_status pk_get_pointer_info(const void* pointer, pk_pointer_info* out) {
  return guarded_retrying([&] {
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
