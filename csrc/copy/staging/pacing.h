// How a staged copy is cut into chunks, and how an upload fills them. Pure.
//
// An H200 reads a slot at 22 GB/s from a core's own cache, at 36 to 40 just after streaming stores,
// and at 51 from the shared cache. Lines get there if they are demoted, or in time.
#pragma once

#include <algorithm>
#include <bit>

#include "copy/host/host_copy.h"
#include "copy/layout/route.h"
#include "copy/staging/slots.h"

namespace pk {

// Every offset given to a payload is a multiple of this.
inline constexpr size_t kPieceBytes = 64 * KiB;

// Chunks grow and shrink again, so that the link starts early and the last host work is short.
inline size_t chunk_bytes(Direction direction, size_t offset, size_t total) {
  // Uploading 16 MiB: 26 GB/s with chunks of up to 4 MiB, and 31 with 1 MiB.
  // Downloading it: 31 GB/s with chunks from 512 KiB, and 40 from 1 MiB.
  const bool upload = direction == Direction::upload;
  const size_t smallest =
      std::clamp(std::bit_floor(total / 4), 256 * KiB, upload ? 512 * KiB : 1 * MiB);
  const size_t share = upload ? 8 : 2;
  const size_t left = total - offset;
  const size_t wanted = round_down(std::min(offset, left) / share, kPieceBytes);
  return std::min(left, std::clamp(wanted, smallest, kSlotBytes));
}

// A chunk that rests is filled through the cache, and goes to the link once this many are behind
// it.
inline constexpr size_t kRestingChunks = 2;
// At either end of a copy, resting would leave the link idle.
inline constexpr size_t kRestingMargin = 32 * MiB;

// Resting costs a thread half as much as demoting does. It needs the threads to stay ahead of the
// link, though: where a copy may have 16 it gains 7%, with 12 it gains 4%, and with 8 it loses 12%.
inline bool rests(size_t offset, size_t total, size_t ceiling) {
  constexpr size_t kLeastThreads = 12;
  return ceiling >= kLeastThreads && offset >= kRestingMargin && total - offset >= kRestingMargin;
}

// For a fast link, given what the governor asks for. Near either end the cost of a chunk jumps,
// faster than a window could show it. In between, resting chunks leave less of a queue to fall
// back on.
inline size_t threads_for_upload(size_t governed, size_t offset, size_t total, size_t ceiling) {
  const bool near_an_end = offset < 3 * kRestingMargin || 2 * (total - offset) < 3 * kRestingMargin;
  return near_an_end ? ceiling : std::min(governed + 1, ceiling);
}

// How to fill any other chunk, given what is queued on the link. Cached ones are then demoted.
inline Store store_behind(size_t chunks, size_t bytes, bool can_demote) {
  // Demoting costs a thread half as much again, so it starts only once the link lags.
  constexpr size_t kDemotedFrom = 2;
  constexpr size_t kEvictedBehind = 24 * MiB;
  const bool cached = can_demote ? chunks >= kDemotedFrom : bytes >= kEvictedBehind;
  return cached ? Store::cached : Store::streaming;
}

}  // namespace pk
