#include "pool/pools/all_pools.h"

#include "api/boundary.h"
#include "pool/books/registry.h"
#include "pool/calls/defaults.h"
#include "stream/rounds.h"
#include "stream/streams.h"
#include "suspend/suspension.h"

using namespace pk;

namespace {

PoolGroupRef open_pool(pk_pool* pool) {
  if (pool == nullptr) fail(PK_ERROR_INVALID_VALUE, "The argument `pool` is null.");
  return find_group(pool);
}

}  // namespace

PK_EXPORT pk_status pk_pool_create(const pk_pool_options* options, pk_pool** out) {
  return guarded_retrying([&] {
    required(out, "out") = nullptr;
    *out = create_pool(read_argument(options, "options"))->handle;
  });
}

PK_EXPORT pk_status pk_pool_destroy(pk_pool* pool) {
  return guarded_retrying([&] {
    if (pool != nullptr) destroy_keeping_contents(open_pool(pool));
  });
}

PK_EXPORT pk_status pk_pool_get_options(pk_pool* pool, pk_pool_options* out) {
  return guarded_retrying([&] {
    fill_result(out, [&](pk_pool_options& options) {
      const PoolGroupRef group = open_pool(pool);
      Pool& first = *group->members.front();
      const PoolTuning tuning = first.tuning();
      options.space = first.space();
      options.kind = first.setup().kind;
      options.devices = group->devices.data();
      options.device_count = static_cast<int32_t>(group->devices.size());
      options.no_growth = first.setup().no_growth;
      options.initial = first.setup().initial;
      options.limit = tuning.limit;
      options.step = tuning.step;
      options.collect_bytes = tuning.collect_bytes;
      options.collect_blocks = tuning.collect_blocks;
    });
  });
}

PK_EXPORT pk_status pk_pool_set_options(pk_pool* pool, const pk_pool_options* options) {
  return guarded_retrying([&] { tune_pool(*open_pool(pool), read_argument(options, "options")); });
}

PK_EXPORT pk_status pk_parse_size(const char* text, pk_space space, int device, uint64_t* out) {
  return guarded_retrying([&] {
    uint64_t& result = required(out, "out");
    require_space(space);
    result = parse_pool_size(&required(text, "text"), "The size", space, device);
  });
}

PK_EXPORT pk_status pk_default_pool(pk_space space, int device, pk_pool** out) {
  return guarded_retrying([&] {
    pk_pool*& result = required(out, "out");
    require_space(space);
    result = default_group(space, space == PK_DEVICE ? find_context(device).device() : -1).handle;
  });
}

PK_EXPORT pk_status pk_set_default_pool(pk_pool* pool) {
  return guarded_retrying([&] { set_default_pool(*open_pool(pool)); });
}

PK_EXPORT pk_status pk_pool_allow_peer(pk_pool* pool, int device) {
  return guarded_retrying([&] {
    const PoolGroupRef group = open_pool(pool);
    for (const PoolRef& member : group->members) member->allow_peer(device);
  });
}

PK_EXPORT pk_status pk_pool_trim(pk_pool* pool) {
  return guarded_retrying([&] {
    const PoolGroupRef group = open_pool(pool);
    for (const PoolRef& member : group->members) member->trim();
    sweep_pools();
    release_spare_events();
  });
}

PK_EXPORT pk_status pk_pool_suspend(pk_pool* pool, int keep, uint64_t* released) {
  return guarded_retrying([&] {
    if (released != nullptr) *released = 0;
    const size_t bytes = suspend_pool(*open_pool(pool), keep != 0);
    if (released != nullptr) *released = bytes;
  });
}

PK_EXPORT pk_status pk_pool_resume(pk_pool* pool) {
  return guarded_retrying([&] { resume_pool(*open_pool(pool)); });
}

PK_EXPORT pk_status pk_pool_is_suspended(pk_pool* pool, int* out) {
  return guarded_retrying([&] { required(out, "out") = is_suspended(*open_pool(pool)); });
}

PK_EXPORT pk_status pk_pool_begin_use(pk_pool* pool) {
  return guarded_retrying([&] { begin_use(*open_pool(pool)); });
}

PK_EXPORT pk_status pk_pool_end_use(pk_pool* pool) {
  return guarded_retrying([&] { end_use(*open_pool(pool)); });
}

PK_EXPORT pk_status pk_fence_reuse(const void* pointer) {
  return guarded_retrying([&] {
    if (pointer == nullptr) return;
    Books* books = owner_of(pointer);
    if (books == nullptr || !books->fence_reuse(pointer)) {
      fail(PK_ERROR_INVALID_VALUE, "%p is not in a live block of pykernels.", pointer);
    }
  });
}

PK_EXPORT pk_status pk_pause_fences(void) {
  return guarded_retrying([&] {
    backend().device_count();  // a forked child, whose parent may have held a permit, fails here
    fence_pools();
    pause_fences();
  });
}

PK_EXPORT pk_status pk_resume_fences(void) { return guarded_retrying(resume_fences); }

PK_EXPORT pk_status pk_pool_get_stats(pk_pool* pool, pk_pool_stats* out) {
  return guarded_retrying([&] {
    fill_result(out, [&](pk_pool_stats& stats) {
      const PoolGroupRef group = open_pool(pool);
      for (const PoolRef& member : group->members) member->books().add_stats(stats);
    });
  });
}

PK_EXPORT pk_status pk_pool_reset_peaks(pk_pool* pool) {
  return guarded_retrying([&] {
    const PoolGroupRef group = open_pool(pool);
    for (const PoolRef& member : group->members) member->books().lock()->counters.reset_peaks();
  });
}

PK_EXPORT pk_status pk_list_blocks(pk_pool* pool,
                                   void (*visit)(const pk_block_info* block, void* user),
                                   void* user) {
  return guarded_retrying([&] {
    required(visit, "visit");
    std::vector<Books::Listing> blocks;
    const std::vector<PoolRef> pools = pool != nullptr ? open_pool(pool)->members : all_pools();
    for (const PoolRef& member : pools) {
      member->books().list(blocks);
    }
    for (auto& [info, tag] : blocks) {
      info.tag = tag.c_str();
      visit(&info, user);
    }
  });
}
