#include "blas_workspaces.h"

#include <cstdint>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "c10.h"
#include "source.h"

namespace pk::torch {
namespace {

using Key = std::tuple<uintptr_t, uintptr_t>;  // a cuBLAS handle and a stream

// The layout of at::cuda::WorkspaceMapWithMutex. Its values differ between versions, but each
// begins with the workspace's address, and no node is made or destroyed here.
struct Workspaces {
  std::map<Key, void*> map;
  std::shared_mutex mutex;
};

// A handle is an address, so it has none of the bits from this one up.
constexpr uintptr_t kParkingStep = uintptr_t{1} << 56U;

struct Entry {
  Key key;
  uintptr_t address;
  bool in_pool = false;
};

bool is_in_a_block(const void* workspace) {
  pk_pointer_info info{};
  info.struct_size = sizeof info;
  return pk_get_pointer_info(workspace, &info) == PK_SUCCESS && info.base != nullptr;
}

// The pool's workspaces that are parked, or those that are not. Listing its blocks takes longer the
// more it has, so that is spared where no workspace can be among them.
std::vector<Entry> entries_in(const std::map<Key, void*>& map, pk_pool* pool, bool parked) {
  std::vector<Entry> entries;
  for (const auto& [key, workspace] : map) {
    if ((std::get<0>(key) >= kParkingStep) != parked || !is_in_a_block(workspace)) continue;
    entries.push_back({key, reinterpret_cast<uintptr_t>(workspace)});
  }
  const auto visit = [](const pk_block_info* block, void* user) {
    for (Entry& entry : *static_cast<std::vector<Entry>*>(user)) {
      entry.in_pool |= entry.address - reinterpret_cast<uintptr_t>(block->pointer) < block->bytes;
    }
  };
  if (!entries.empty()) require(pk_list_blocks(pool, visit, &entries));
  std::erase_if(entries, [](const Entry& entry) { return !entry.in_pool; });
  return entries;
}

void set_parked(std::map<Key, void*>& map, const Key& key, bool parked) {
  auto [name, stream] = key;
  name %= kParkingStep;
  // Each parked workspace of one handle and stream has other high bits.
  while (parked && map.contains({name, stream})) {
    name += kParkingStep;
    if (name < kParkingStep) throw std::length_error("Too many cuBLAS workspaces are parked.");
  }
  if (map.contains({name, stream})) return;
  auto node = map.extract(key);
  node.key() = {name, stream};
  map.insert(std::move(node));
}

}  // namespace

void set_blas_workspaces_parked(pk_pool* pool, bool parked, bool maps_have_locks) {
  for (void* found : blas_workspace_maps()) {
    if (found == nullptr) continue;
    auto& [map, mutex] = *static_cast<Workspaces*>(found);
    std::unique_lock<std::shared_mutex> guard;
    if (maps_have_locks) guard = std::unique_lock(mutex);
    for (const Entry& entry : entries_in(map, pool, !parked)) set_parked(map, entry.key, parked);
  }
}

}  // namespace pk::torch
