#include "copy/order/end.h"

#include "base/bytes.h"
#include "base/error.h"

namespace pk {

namespace {

// Whether a direct pool's block went to cudaFree, and a larger allocation now has its address.
bool outlived(const Hold& block, uintptr_t end) {
  constexpr size_t kDriverRounding = 512;
  if (!block.setup().direct() || block.setup().shared || block.space() != PK_DEVICE ||
      !block.books().ordered()) {
    return false;
  }
  const uintptr_t known_end = backend().locate(block->base()).end;
  return known_end >= end && known_end > round_up(block->end(), kDriverRounding);
}

}  // namespace

Hold find_block(const void* start, size_t bytes, const void* anchor, const char* role) {
  if (start == nullptr) fail(PK_ERROR_INVALID_VALUE, "The %s pointer is null.", role);
  if (bytes > kMaxBytes || address_of(start) + bytes < bytes) {
    fail(PK_ERROR_INVALID_VALUE, "The %s cannot have %zu bytes at %p.", role, bytes, start);
  }
  Hold block(anchor, Hold::Purpose::access);
  if (!block) return block;
  const uintptr_t base = block->address;
  if (block.setup().dry()) {
    fail(PK_ERROR_INVALID_VALUE, "The %s is a block of a dry pool, which has no memory.", role);
  }
  const bool within = address_of(start) >= base && address_of(start) + bytes <= base + block->bytes;
  if (!within && block.foreign()) return {};
  if (address_of(start) < base) {
    fail(PK_ERROR_INVALID_VALUE, "The %s reaches %zu bytes below the start of its block.", role,
         base - address_of(start));
  }
  if (!within) {
    if (outlived(block, address_of(start) + bytes)) return {};
    fail(PK_ERROR_INVALID_VALUE,
         "A copy of %zu bytes runs past the %s's block, which has %zu bytes from %p on.", bytes,
         role, base + block->bytes - address_of(start), start);
  }
  return block;
}

End::End(const void* start, size_t bytes, Hold found)
    : pointer(pointer_to(address_of(start))), bytes(bytes), block(std::move(found)) {
  if (block) {
    if (!block.has_streams()) {
      block.require_not_lost();
      return;
    }
    space = block.space();
    device = block.device();
    return;
  }
  Backend* machine = running_backend();
  if (machine == nullptr) return;
  const Place place = machine->locate(start);
  const bool inside = address_of(start) + bytes <= place.end;
  if (place.space == PK_PINNED && !inside) return;
  space = place.space;
  device = place.device;
  managed = place.managed;
  if (on_device()) allocation_end = place.end;
}

void End::require_no_overrun(const char* role) const {
  if (!overruns()) return;
  fail(PK_ERROR_INVALID_VALUE,
       "The %s spans %zu bytes from %p, which runs past its allocation on the device.", role, bytes,
       static_cast<void*>(pointer));
}

}  // namespace pk
