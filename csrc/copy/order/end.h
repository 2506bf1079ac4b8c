// The memory at either end of a copy.
#pragma once

#include <cstddef>
#include <span>

#include "pool/lifetime/hold.h"

namespace pk {

// Our block that holds a range, or none if the memory is foreign. Throws if the range is null,
// wraps around, has been freed, or leaves the block around `anchor`: the address that the caller
// gave. `role` names it in messages: "source".
Hold find_block(const void* start, size_t bytes, const void* anchor, const char* role);

struct End {
  // Finds out what the memory is. `found` is what find_block gave.
  End(const void* start, size_t bytes, Hold found);
  // For foreign memory that is known to be the host's.
  explicit End(Span pageable) : pointer(pageable.begin), bytes(pageable.bytes) {}

  // For foreign memory that is known to lie within a plain allocation on this device.
  End(Span span, int device)
      : pointer(span.begin), bytes(span.bytes), space(PK_DEVICE), device(device) {}

  bool on_device() const { return space == PK_DEVICE; }

  Span span() const { return {pointer, bytes}; }
  bool overlaps(const End& other) const {
    return overlap(pointer, bytes, other.pointer, other.bytes);
  }
  // Whether it is foreign device memory that goes on past its allocation.
  bool overruns() const {
    return allocation_end != 0 && address_of(pointer) + bytes > allocation_end;
  }
  // For copies that the driver does not check: a kernel that strays kills the context.
  void require_no_overrun(const char* role) const;

  std::byte* pointer;
  size_t bytes;
  // As the copy must treat it: pageable if only partly pinned, or if the backend has no device.
  pk_space space = PK_PAGEABLE;
  int device = -1;
  bool managed = false;
  uintptr_t allocation_end = 0;  // if it is foreign device memory
  Hold block;                    // if it is ours
};

// The end that spans these bytes, with the checks of find_block.
inline End find_end(Span span, const void* anchor, const char* role) {
  return {span.begin, span.bytes, find_block(span.begin, span.bytes, anchor, role)};
}

using Ends = std::span<const End* const>;

}  // namespace pk
