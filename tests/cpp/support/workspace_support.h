// What the tests of workspaces share.
#pragma once

#include "support/pool_support.h"

namespace pk::test {

inline constexpr std::array kArenaSpaces = {PK_DEVICE, PK_PINNED};

inline pk_workspace_options workspace_options(uint64_t device_bytes, uint64_t pinned_bytes) {
  pk_workspace_options options{};
  options.struct_size = sizeof options;
  options.device_bytes = device_bytes;
  options.pinned_bytes = pinned_bytes;
  return options;
}

inline pk_workspace_options lending(pk_space space, void* memory, uint64_t bytes) {
  const bool device = space == PK_DEVICE;
  pk_workspace_options options = workspace_options(device ? bytes : 0, device ? 0 : bytes);
  (device ? options.device_memory : options.pinned_memory) = memory;
  return options;
}

struct ArenaStats {
  uint64_t capacity;
  uint64_t offset;
  uint64_t spilled;
};

inline ArenaStats arena_stats(pk_workspace* workspace, pk_space space) {
  pk_workspace_stats stats{};
  stats.struct_size = sizeof stats;
  CHECK_OK(pk_workspace_get_stats(workspace, &stats));
  return space == PK_DEVICE
             ? ArenaStats{stats.device_capacity, stats.device_offset, stats.device_spilled}
             : ArenaStats{stats.pinned_capacity, stats.pinned_offset, stats.pinned_spilled};
}

class OwnWorkspace {
 public:
  explicit OwnWorkspace(const pk_workspace_options& options, int device = -1) {
    CHECK_OK(pk_workspace_create(&options, device, &handle_));
  }
  explicit OwnWorkspace(uint64_t bytes = kMiB) : OwnWorkspace(workspace_options(bytes, bytes)) {}
  ~OwnWorkspace() {
    while (pk_workspace_destroy(handle_) == PK_ERROR_INVALID_VALUE) pk_workspace_leave(handle_);
  }
  OwnWorkspace(const OwnWorkspace&) = delete;
  OwnWorkspace& operator=(const OwnWorkspace&) = delete;
  operator pk_workspace*() const { return handle_; }

  uint8_t* allocate(pk_space space, size_t bytes, pk_stream stream = nullptr) const {
    void* block = nullptr;
    CHECK_OK(pk_workspace_alloc(handle_, space, bytes, stream, &block));
    return static_cast<uint8_t*>(block);
  }
  ArenaStats stats(pk_space space) const { return arena_stats(handle_, space); }
  void scope(const std::function<void()>& body) const {
    CHECK_OK(pk_workspace_enter(handle_));
    body();
    CHECK_OK(pk_workspace_leave(handle_));
  }

 private:
  pk_workspace* handle_ = nullptr;
};

}  // namespace pk::test
