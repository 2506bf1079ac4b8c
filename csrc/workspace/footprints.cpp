#include "workspace/footprints.h"

#include <algorithm>
#include <unordered_map>

#include "base/lock.h"

namespace pk {
namespace {

struct Footprints {
  using Table = std::unordered_map<uint64_t, uint64_t>;

  Table& of(pk_space space) { return space == PK_DEVICE ? device : pinned; }

  Lock lock;
  Table device;
  Table pinned;
};

}  // namespace

uint64_t footprint(uint64_t key, pk_space space) {
  auto& all = immortal<Footprints>();
  const Guard guard(all.lock);
  const auto found = all.of(space).find(key);
  return found != all.of(space).end() ? found->second : 0;
}

void set_footprint(uint64_t key, pk_space space, uint64_t bytes) {
  auto& all = immortal<Footprints>();
  const Guard guard(all.lock);
  if (bytes == 0) {
    all.of(space).erase(key);
  } else {
    all.of(space)[key] = bytes;
  }
}

void raise_footprint(uint64_t key, pk_space space, uint64_t bytes) {
  if (bytes == 0) return;
  auto& all = immortal<Footprints>();
  const Guard guard(all.lock);
  uint64_t& known = all.of(space)[key];
  known = std::max(known, bytes);
}

}  // namespace pk
