#include "pin/pins.h"

#include "api/boundary.h"
#include "pin/populate.h"

using namespace pk;

PK_EXPORT pk_status pk_pin(void* pointer, size_t bytes) {
  return guarded_retrying([&] {
    if (bytes == 0) fail(PK_ERROR_INVALID_VALUE, "Zero bytes cannot be pinned.");
    pin_in_place({static_cast<std::byte*>(pointer), bytes});
  });
}

PK_EXPORT pk_status pk_unpin(void* pointer) {
  return guarded_retrying([&] { unpin(pointer); });
}

PK_EXPORT pk_status pk_populate(void* pointer, size_t bytes, uint32_t flags, int* acted) {
  return guarded_once([&] {
    if (pointer == nullptr || bytes > kMaxBytes || address_of(pointer) + bytes < bytes) {
      fail(PK_ERROR_INVALID_VALUE, "There cannot be %zu bytes at %p.", bytes, pointer);
    }
    if ((flags & ~uint32_t{PK_POPULATE_NEW_SHARED}) != 0) {
      fail(PK_ERROR_INVALID_VALUE, "The flags %#x are not those of pk_populate.", flags);
    }
    const Span memory{static_cast<std::byte*>(pointer), bytes};
    const bool done = flags != 0 ? populate_new_shared(memory) : populate_for_pinning(memory);
    if (acted != nullptr) *acted = static_cast<int>(done);
  });
}
