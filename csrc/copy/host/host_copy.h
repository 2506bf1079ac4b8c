// Moving bytes between host addresses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace pk {

// Where a copy should leave its bytes.
enum class Store : uint8_t {
  cached,    // in this core's cache
  demoted,   // in the cache that all cores and the device share; only if can_demote()
  streaming  // in memory, without first reading the destination
};

// For a result of this size. 4 MiB is more than a core's share of any cache.
inline Store store_for(size_t bytes) { return bytes >= 4 * MiB ? Store::streaming : Store::cached; }

// The halves of store_bytes. Only this thread can rely on the bytes until finish_stores, which
// takes as long as streaming 2 KiB, and serves all that were started before it.
void start_stores(std::byte* dst, const std::byte* src, size_t bytes, Store store) noexcept;
void finish_stores(Store store) noexcept;

// On this thread, between ends that do not overlap.
inline void store_bytes(std::byte* dst, const std::byte* src, size_t bytes, Store store) noexcept {
  start_stores(dst, src, bytes, store);
  finish_stores(store);
}

// Pushes lines from this core's cache to the shared one, on processors that can.
bool can_demote() noexcept;
void demote(std::byte* begin, size_t bytes) noexcept;

inline constexpr size_t kAssembledBytes = 16 * KiB;

// Stores bytes that come in small bits: fill(block, offset, bytes) puts each part together in the
// cache first, in a block of kAssembledBytes. With a null `dst` the parts are made and dropped.
template <class Fill>
void assemble(std::byte* dst, size_t bytes, Fill fill, Store store = Store::streaming) {
  alignas(kCacheLine) std::byte block[kAssembledBytes];
  for (size_t offset = 0; offset < bytes; offset += kAssembledBytes) {
    const size_t part = std::min(kAssembledBytes, bytes - offset);
    fill(block, offset, part);
    if (dst != nullptr) store_bytes(dst + offset, block, part, store);
  }
}

// memmove, on several threads where that pays.
void host_copy(std::byte* dst, const std::byte* src, size_t bytes);

}  // namespace pk
