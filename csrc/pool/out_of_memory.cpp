// Changing a pool's settings, and seeing what it holds.
#include <algorithm>

#include "base/error.h"
#include "base/host_memory.h"
#include "pool/pool.h"
#include "stream/streams.h"

namespace pk {
namespace {

constexpr pk_status kPeerAccessUnsupported = 217;
constexpr pk_status kNotSupported = 801;

std::string describe_free_memory(const Pool::Setup& setup) {
  if (setup.kind == PK_POOL_DRY) return "";
  const HostMemory host = host_memory();
  pk_device_info info{};
  info.free_bytes = host.available;
  info.total_bytes = host.total;
  try {
    if (setup.space == PK_DEVICE) find_context(setup.device).describe(info);
  } catch (const Error&) {
    return " The device cannot say what it has free.";
  }
  return std::string(setup.space == PK_DEVICE ? " The device has " : " The host has ") +
         describe_bytes(info.free_bytes) + " free of " + describe_bytes(info.total_bytes) + ".";
}

}  // namespace

Pool::Tuning Pool::tuning() {
  const Guard guard(lock_);
  return tuning_;
}

void Pool::tune(const Tuning& tuning) {
  bool over = false;
  {
    const Guard growing(growth_);
    const Guard guard(lock_);
    const Tuning before = std::exchange(tuning_, tuning);
    if (setup_.no_growth) {
      const size_t page = space() == PK_PINNED ? kHugePage : page_bytes_under(setup_.initial);
      const size_t most = round_up(setup_.initial, page);
      tuning_.limit = tuning.limit != 0 ? std::min(tuning.limit, most) : most;
    }
    if (tuning.collect_bytes != before.collect_bytes) next_collect_bytes_ = tuning.collect_bytes;
    if (tuning.collect_blocks != before.collect_blocks)
      next_collect_blocks_ = tuning.collect_blocks;
    over = over_limit();
  }
  if (over) trim();
}

void Pool::allow_peer(int peer) {
  Context& guest = find_context(peer);
  if (space() != PK_DEVICE || guest.device() == device()) return;
  if (!guest.can_reach(device())) {
    fail(kPeerAccessUnsupported, "Device %d cannot reach the memory of device %d.", guest.device(),
         device());
  }
  const Guard growing(growth_);
  open_shelves();
  if (shelves_[kSmall]->pages == nullptr) {
    fail(kNotSupported,
         "This pool's blocks are the driver's own allocations; cudaDeviceEnablePeerAccess opens "
         "them.");
  }
  const uint64_t peers = peers_ | (uint64_t{1} << guest.device());
  for (const auto& arena : arenas_) {
    if (!arena->context->alive()) continue;
    for (const auto& [address, page] : arena->mapped) {
      arena->pages->open(pointer_to(address), arena->page_bytes, peers);
    }
  }
  peers_ = peers;
}

void Pool::add_stats(pk_pool_stats& stats) {
  const Guard guard(lock_);
  stats.used += used_;
  stats.requested += requested_;
  stats.reserved += reserved_;
  stats.peak_used += std::max(earlier_peak_, recent_peak_);
  stats.peak_reserved += peak_reserved_;
  stats.live_blocks += live_;
  stats.idle_blocks += waiting_ + (heap_ ? heap_->idle_blocks() : 0);
  stats.allocations += allocations_;
  stats.driver_allocations += driver_allocations_;
  stats.pages_moved += pages_moved_;
  stats.page_bytes = space() == PK_PINNED ? kHugePage : page_bytes_under(tuning_.limit);
  if (direct()) {
    stats.page_bytes = 0;
    stats.address_space += reserved_;
    return;
  }
  for (const auto& arena : arenas_) {
    for (const auto& [address, extent] : arena->extents) stats.address_space += extent.size;
  }
}

void Pool::list(std::vector<Listing>& blocks) {
  const Guard guard(lock_);
  for (const auto& arena : arenas_) {
    for (const auto& [address, extent] : arena->extents) {
      for (const Block* block = extent.first; block != nullptr; block = block->above) {
        if (block->state != Block::State::live) continue;
        const Notes* notes = block->notes.get();
        blocks.push_back(
            {{sizeof(pk_block_info), block->base(), block->bytes, block->serial, space(), device(),
              block->freed, notes != nullptr && notes->locked, nullptr},
             notes != nullptr ? notes->tag : ""});
      }
    }
  }
}

void Pool::run_out(size_t bytes, const std::string& cause) {
  pk_pool_stats stats{};
  add_stats(stats);
  const size_t limit = tuning().limit;
  std::string kind = setup_.kind == PK_POOL_DRY ? "dry" : space_name(space());
  kind += space() == PK_DEVICE ? " memory on device " + std::to_string(device()) : " memory";
  std::string cap = limit != 0 ? "a limit of " + describe_bytes(limit) : "no limit";
  if (limit != 0 && !direct()) cap += " in pages of " + describe_bytes(stats.page_bytes);
  fail(PK_ERROR_OUT_OF_MEMORY,
       "Out of memory: cannot allocate %s of %s. The pool has %s live in %zu %s, %s idle, and "
       "%s.%s%s%s",
       describe_bytes(bytes).c_str(), kind.c_str(), describe_bytes(stats.used).c_str(),
       static_cast<size_t>(stats.live_blocks), stats.live_blocks == 1 ? "block" : "blocks",
       describe_bytes(stats.reserved - stats.used).c_str(), cap.c_str(),
       describe_free_memory(setup_).c_str(), cause.empty() ? "" : " ", cause.c_str());
}

}  // namespace pk
