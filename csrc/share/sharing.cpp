#include "share/sharing.h"

#include <cstring>
#include <map>

#include "base/bytes.h"
#include "base/error.h"
#include "pool/calls/allocate.h"
#include "pool/pools/all_pools.h"
#include "share/share_handle.h"
#include "share/shared_segments.h"
#include "stream/streams.h"

namespace pk {
namespace {

constexpr pk_status kNotPermitted = 800;

struct Description {
  uint64_t bytes;  // 0 if the segment has been freed
  int64_t space;
  DeviceIdentity device;
};
static_assert(sizeof(Description) <= kAnswerBytes);

struct SharedPools {
  Lock lock;
  std::map<std::pair<pk_space, int>, Pool*> by_place;
};

Pool& shared_pool(pk_space space, int device) {
  if (space != PK_PAGEABLE) backend();  // starting the driver may fork, so no lock is held for it
  auto& pools = immortal<SharedPools>();
  const Guard guard(pools.lock);
  Pool*& pool = pools.by_place[{space, device}];
  if (pool == nullptr) pool = &add_shared_pool(space, device, shared_segments());
  return *pool;
}

void* allocate(pk_space space, int device, size_t bytes, pk_stream stream, const File* file) {
  PoolRequest request{bytes, nullptr, false, file};
  if (space != PK_PAGEABLE && stream != PK_STREAM_ANY) {
    const ResolvedStream seen = resolve_stream(stream, space == PK_DEVICE ? device : -1);
    request = {bytes, seen.stream, seen.capturing, file};
    if (device == -1) device = seen.stream->context().device();
  }
  Pool& pool = shared_pool(space, space == PK_DEVICE ? find_context(device).device() : -1);
  if (!pool.ordered()) request.stream = nullptr;
  return allocate_from(pool, request);
}

bool is_live(const void* base) {
  try {
    const Hold block(base);
    return block && !block.freed();
  } catch (const Error&) {
    return false;
  }
}

File describe(const Token& question, std::span<std::byte> answer) {
  std::optional<SharedSegment> segment = find_shared(question);
  if (!segment || !is_live(segment->base)) return {};
  const Description description{segment->bytes, segment->space, segment->device};
  std::memcpy(answer.data(), &description, sizeof description);
  return std::move(segment->file);
}

Answer ask_owner(const SharedName& name) {
  using enum Answer::Outcome;
  Answer answer = ask(name.mailbox, name.segment);
  if (answer.outcome == stranger) fail(kNotPermitted, "The shared memory is another user's.");
  if (answer.file) return answer;
  if (answer.outcome == silent) {
    fail(kOperatingSystem,
         "The shared memory's owner does not answer: it is stopped, exiting or out of files.");
  }
  fail(PK_ERROR_INVALID_VALUE, "The handle is stale: %s.",
       answer.outcome == answered ? "its owner has freed the memory"
                                  : "its owner has exited, or is on another machine");
}

int device_with(const DeviceIdentity& identity) {
  for (int device = 0; device < backend().device_count(); ++device) {
    if (backend().identity(device) == identity) return device;
  }
  fail(PK_ERROR_INVALID_DEVICE, "The shared memory is on a device that this process does not see.");
}

}  // namespace

void* allocate_shareable(pk_space space, int device, size_t bytes, pk_stream stream) {
  return allocate(space, device, bytes, stream, nullptr);
}

pk_share_handle share(const Hold& block) {
  if (!block.setup().shared || block.is_slice()) {
    fail(PK_ERROR_INVALID_VALUE, "The block at %p was not allocated as shareable.",
         static_cast<void*>(block->base()));
  }
  if (block.freed()) fail(PK_ERROR_INVALID_VALUE, "Cannot share a block that has been freed.");
  block.require_not_lost();
  return encode_handle({.mailbox = open_mailbox(describe), .segment = token_of(block->base())});
}

void* open_shared(const pk_share_handle& handle, pk_stream stream) {
  const Answer answer = ask_owner(decode_handle(handle));
  Description found{};
  std::memcpy(&found, answer.bytes.data(), sizeof found);
  if (found.bytes == 0 || found.bytes > kMaxBytes ||
      (found.space != PK_DEVICE && found.space != PK_PINNED && found.space != PK_PAGEABLE)) {
    fail(PK_ERROR_INVALID_VALUE, "The shared memory's owner gave an answer that makes no sense.");
  }
  const auto space = static_cast<pk_space>(found.space);
  return allocate(space, space == PK_DEVICE ? device_with(found.device) : -1, found.bytes, stream,
                  &answer.file);
}

}  // namespace pk
