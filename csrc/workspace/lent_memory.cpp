#include "workspace/lent_memory.h"

#include <map>

#include "base/error.h"
#include "stream/streams.h"

namespace pk {
namespace {

// Books with no pool, for the blocks that stand for foreign memory.
struct ForeignBooks {
  Books& of(pk_space space, int device) {
    const Guard guard(lock);
    std::unique_ptr<Books>& books = by_device[device];
    if (!books)
      books = std::make_unique<Books>(nullptr, PoolSetup{.space = space, .device = device});
    return *books;
  }

  Lock lock;
  std::map<int, std::unique_ptr<Books>> by_device;  // -1 for pinned memory
};

[[noreturn]] void refuse(void* memory, size_t bytes, pk_space space) {
  fail(PK_ERROR_INVALID_VALUE, "The %zu bytes at %p are not within one allocation of %s memory.",
       bytes, memory, space_name(space));
}

}  // namespace

Hold hold_lent_memory(void* memory, size_t bytes, pk_space space) {
  const uintptr_t end = address_of(memory) + bytes;
  if (Hold ours(memory); ours) {
    if (ours.space() != space || end > ours->address + ours->bytes) refuse(memory, bytes, space);
    return ours;
  }
  int device = space == PK_DEVICE ? 0 : -1;
  if (!backend().host_only()) {
    const Place place = backend().locate(memory);
    if (place.space != space || place.managed || end > place.end) refuse(memory, bytes, space);
    device = place.device;
  }
  Books& books = immortal<ForeignBooks>().of(space, device);
  return Hold::attach(books.adopt(address_of(memory), bytes, find_context(device)));
}

}  // namespace pk
