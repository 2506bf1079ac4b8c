#include "support/pool_support.h"

#include <atomic>

namespace pk::test {
namespace {

constexpr size_t kProbeBytes = sizeof(uint32_t);

}  // namespace

pk_status create_pool(const Options& options, pk_pool** out) {
  const pk_pool_options full = {sizeof full,
                                options.space,
                                options.kind,
                                options.devices.data(),
                                static_cast<int32_t>(options.devices.size()),
                                options.no_growth,
                                options.initial,
                                options.limit,
                                options.step,
                                options.collect_bytes,
                                options.collect_blocks};
  return pk_pool_create(&full, out);
}

pk_pool_stats stats_of(pk_pool* pool) {
  pk_pool_stats stats{};
  stats.struct_size = sizeof stats;
  CHECK_OK(pk_pool_get_stats(pool, &stats));
  return stats;
}

pk_pool_options options_of(pk_pool* pool) {
  pk_pool_options options{};
  options.struct_size = sizeof options;
  CHECK_OK(pk_pool_get_options(pool, &options));
  return options;
}

std::vector<Listed> blocks_of(pk_pool* pool) {
  std::vector<Listed> blocks;
  const auto keep = [](const pk_block_info* block, void* user) {
    static_cast<std::vector<Listed>*>(user)->push_back({*block, block->tag});
  };
  CHECK_OK(pk_list_blocks(pool, keep, &blocks));
  return blocks;
}

void set_limit(pk_pool* pool, uint64_t limit) {
  pk_pool_options options = options_of(pool);
  options.limit = limit;
  CHECK_OK(pk_pool_set_options(pool, &options));
}

uint8_t* allocate_in(pk_pool* pool, size_t bytes, pk_stream stream) {
  void* block = nullptr;
  CHECK_OK(pk_alloc(pool, bytes, stream, &block));
  return static_cast<uint8_t*>(block);
}

pk_status allocation_status(pk_pool* pool, size_t bytes, pk_stream stream) {
  void* block = nullptr;
  const pk_status status = pk_alloc(pool, bytes, stream, &block);
  return status != PK_SUCCESS ? status : pk_free(block, stream);
}

OwnPool::~OwnPool() {
  const auto free = [](const pk_block_info* block, void*) {
    if (block->freed == 0) pk_free(block->pointer, PK_STREAM_UNKNOWN);
  };
  pk_list_blocks(handle_, free, nullptr);
  pk_pool_trim(handle_);
  pk_pool_destroy(handle_);
}

void for_each_space(std::span<const pk_space> spaces, const std::function<void(pk_space)>& body) {
  for (const pk_space space : spaces) {
    const Note note("space ", space);
    body(space);
  }
}

std::vector<uint8_t*> probes_of(uint8_t* block, size_t bytes) {
  const size_t last = (bytes / kProbeBytes - 1) * kProbeBytes;
  std::vector<uint8_t*> probes = {block, block + last};
  for (size_t at = kSmallPage - address(block) % kSmallPage; at < last; at += kSmallPage) {
    probes.push_back(block + at);
  }
  return probes;
}

Marked::Marked(uint8_t* block, size_t block_bytes, pk_stream stream)
    : data(block), bytes(block_bytes) {
  // Never 0, nor sim's garbage.
  constexpr unsigned kValues = 200;
  static std::atomic<unsigned> marks = 0;
  value = static_cast<uint8_t>(1 + marks++ % kValues);
  const bool by_kernel = on_sim() && info_of(data).space != PK_PAGEABLE;
  for (uint8_t* probe : probes_of(data, bytes)) {
    CHECK_OK(by_kernel ? pk_sim_fill(probe, value, kProbeBytes, stream)
                       : fill_bytes(probe, value, kProbeBytes, stream));
  }
}

void Marked::check(pk_stream stream) const {
  for (const uint8_t* probe : probes_of(data, bytes)) {
    const Note note("offset ", probe - data, " of ", bytes);
    CHECK_BYTES(read_bytes(probe, kProbeBytes, stream), Bytes(kProbeBytes, value));
  }
}

std::vector<Marked> make_holes(pk_pool* pool, size_t limit, size_t bytes, pk_stream stream) {
  std::vector<Marked> all;
  while (all.size() < limit / bytes) all.emplace_back(pool, bytes, stream);
  std::vector<Marked> kept;
  for (size_t i = 0; i < all.size(); ++i) {
    if (i % 2 == 0) {
      CHECK_OK(pk_free(all[i].data, stream));
    } else {
      kept.push_back(all[i]);
    }
  }
  return kept;
}

std::string driver_holdings() {
  return show(pk_sim_count(PK_SIM_DEVICE_BYTES)) + " device bytes, " +
         show(pk_sim_count(PK_SIM_PINNED_BYTES)) + " pinned bytes, " +
         show(pk_sim_count(PK_SIM_PAGES)) + " pages, " + show(pk_sim_count(PK_SIM_MAPPINGS)) +
         " mappings";
}

}  // namespace pk::test
