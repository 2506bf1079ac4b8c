#include "pool/calls/defaults.h"

#include <array>
#include <string>

#include "base/error.h"
#include "base/host_memory.h"
#include "base/settings.h"
#include "base/sizes.h"
#include "base/text.h"
#include "pool/calls/allocate.h"
#include "stream/streams.h"

namespace pk {
namespace {

// One for each device, then pinned and pageable.
constinit std::array<std::atomic<PoolGroup*>, kMaxDevices + 2> defaults{};
constinit std::atomic<bool> any_device_default{false};

std::atomic<PoolGroup*>& default_slot(pk_space space, int device) {
  return defaults[space == PK_DEVICE ? device : kMaxDevices + (space == PK_PINNED ? 0 : 1)];
}

pk_pool_kind kind_from_settings() {
  const std::string name = word_setting("PYKERNELS_POOL").value_or("caching");
  if (name != "caching" && name != "direct") {
    fail(PK_ERROR_INVALID_VALUE, "PYKERNELS_POOL is %s, but must be caching or direct.",
         quote(name).c_str());
  }
  return name == "direct" ? PK_POOL_DIRECT : PK_POOL_CACHING;
}

PoolGroup& pool_from_settings(pk_space space, int32_t device) {
  const char* place = space == PK_DEVICE ? "DEVICE" : (space == PK_PINNED ? "PINNED" : "PAGEABLE");
  const std::string prefix = std::string("PYKERNELS_") + place;
  const auto size = [&](const std::string& name) -> size_t {
    const auto text = setting(name.c_str());
    return text ? parse_pool_size(text->c_str(), name.c_str(), space, device) : 0;
  };
  pk_pool_options options{};
  options.space = space;
  options.kind = kind_from_settings();
  options.devices = &device;
  options.device_count = 1;
  options.limit = size(prefix + "_LIMIT");
  options.initial = size(prefix + "_INITIAL");
  if (options.limit != 0 && options.initial > options.limit) {
    fail(PK_ERROR_INVALID_VALUE, "%s_INITIAL is above %s_LIMIT.", prefix.c_str(), prefix.c_str());
  }
  // Switching to a direct pool for debugging should need no other change.
  if (options.kind == PK_POOL_DIRECT) options.initial = 0;
  return *create_pool(options);
}

struct Making {
  Lock lock;
};

Pool& member_for(PoolGroup& group, pk_stream stream) {
  if (group.members.size() == 1) [[likely]] {
    return *group.members.front();
  }
  const bool by_default = stream == PK_STREAM_ANY || is_default_stream(stream);
  const int device =
      by_default ? backend().current_device() : peek_stream(stream, -1).context().device();
  for (const PoolRef& pool : group.members) {
    if (pool->device() == device) return *pool;
  }
  if (!by_default) {
    fail(PK_ERROR_INVALID_VALUE, "The stream is on device %d, which is not one of the pool's.",
         device);
  }
  return *group.members.front();
}

[[gnu::noinline]] PoolGroup& make_default_group(pk_space space, int device) {
  std::atomic<PoolGroup*>& slot = default_slot(space, device);
  if (space != PK_PAGEABLE) backend();  // starting the driver may fork, so no lock is held for it
  const Guard guard(immortal<Making>().lock);
  if (slot == nullptr) {
    PoolGroup& made = pool_from_settings(space, device);
    made.permanent = true;
    slot = &made;
    any_device_default = any_device_default || space == PK_DEVICE;
  }
  return *slot;
}

}  // namespace

PoolGroup& default_group(pk_space space, int device) {
  PoolGroup* found = default_slot(space, device).load(std::memory_order_acquire);
  return found != nullptr ? *found : make_default_group(space, device);
}

void set_default_pool(PoolGroup& group) {
  if (group.members.front()->setup().dry()) {
    fail(PK_ERROR_INVALID_VALUE, "A dry pool has no memory, so it cannot be a default pool.");
  }
  // All that can fail comes first, so that no device changes its pool alone.
  std::vector<PoolGroup*> singles(group.members.size(), &group);
  for (size_t i = 0; singles.size() > 1 && i < singles.size(); ++i) {
    const auto single = std::make_shared<PoolGroup>();
    single->members = {group.members[i]};
    single->devices = {group.members[i]->device()};
    open_handle(single);
    singles[i] = single.get();
  }
  const Guard guard(immortal<Making>().lock);
  group.permanent = true;
  for (PoolGroup* single : singles) {
    const PoolRef& pool = single->members.front();
    single->permanent = true;
    default_slot(pool->space(), pool->device()) = single;
    any_device_default = any_device_default || pool->space() == PK_DEVICE;
  }
}

size_t parse_pool_size(const char* text, const char* what, pk_space space, int device) {
  return parse_size(text, what, [&]() -> size_t {
    if (space != PK_DEVICE) return host_memory().total;
    pk_device_info info{};
    find_context(device).describe(info);
    return info.total_bytes;
  });
}

void* allocate_block(PoolGroup* group, size_t bytes, pk_stream stream, bool only_if_ready) {
  if (group == nullptr && only_if_ready && !any_device_default) return nullptr;
  Pool* pool = group != nullptr ? &member_for(*group, stream) : nullptr;
  PoolRequest request{bytes, nullptr, false};
  if (stream != PK_STREAM_ANY && (pool == nullptr || pool->space() != PK_PAGEABLE)) {
    const ResolvedStream seen = resolve_stream(stream, pool != nullptr ? pool->device() : -1);
    request = {bytes, seen.stream, seen.capturing};
  }
  if (pool == nullptr) {
    const int device = (request.stream ? request.stream->context() : find_context(-1)).device();
    if (only_if_ready && default_slot(PK_DEVICE, device) == nullptr) return nullptr;
    pool = &default_pool(PK_DEVICE, device);
  }
  if (!pool->ordered()) request.stream = nullptr;
  return only_if_ready ? pool->books().try_allocate(request) : allocate_from(*pool, request);
}

}  // namespace pk
