// How a staged copy is cut into chunks, how many threads it gets, and how an upload fills its
// slots. Pure. The figures are shares of the pinned rate on H100 machines with 16 Xeon cores.
//
// No rule here depends on a measured rate. With few threads the link itself looks slow, so a rule
// that gave up threads on a slow link would never get them back. Threads that have nothing to do
// sleep instead.
#pragma once

#include <algorithm>
#include <bit>

#include "copy/host/host_copy.h"
#include "copy/layout/route.h"
#include "copy/staging/slots.h"

namespace pk {

// Every offset given to a payload is a multiple of this, unless it asks for smaller pieces.
inline constexpr size_t kPieceBytes = 64 * KiB;
inline constexpr size_t kSmallestPiece = 32 * KiB;

// The link waits for the first pieces of an upload. Waiting for each of 2 MiB: 0.52 with pieces of
// 64 KiB, 0.58 with 32, and 0.55 with 16.
inline size_t piece_for_plain_upload(size_t bytes) {
  return bytes <= 16 * MiB ? kSmallestPiece : kPieceBytes;
}

// The link pauses between transfers, so smaller ones than this are only for starting it early.
inline constexpr size_t kEfficientChunk = 2 * MiB;

// What a copy waits for at its start, besides its own first chunk.
enum class Delay : uint8_t {
  none,
  tail,  // an earlier upload is still crossing, so there is no hurry to start
  pages  // a download's threads must first get them, and meanwhile the link can fill every slot
};

// Chunks grow and shrink again, so that the link starts early and the last host work is short.
inline size_t chunk_bytes(Direction direction, size_t offset, size_t total, Delay delay) {
  const bool upload = direction == Direction::upload;
  // Downloading 16 MiB: 31 GB/s with chunks from 512 KiB, and 40 from 1 MiB.
  const size_t first =
      std::clamp(std::bit_floor(total / 4), 256 * KiB, upload ? 512 * KiB : 1 * MiB);
  const size_t smallest = delay == Delay::tail ? kEfficientChunk : first;
  // Uploading 16 MiB: 0.75 with chunks of up to 6 MiB, and 0.80 with 2 MiB.
  const size_t largest = upload ? std::clamp(total / 16, kEfficientChunk, kSlotBytes) : kSlotBytes;
  const size_t left = total - offset;
  const bool grown = delay == Delay::pages && offset != 0;
  const size_t wanted = (grown ? left : std::min(offset, left)) / (upload ? 1 : 2);
  return std::min(left, round_down(std::clamp(wanted, smallest, largest), kPieceBytes));
}

// For a plain download into memory that has its pages. On the slowest host a thread empties
// 5 GB/s, and threads beyond those that a PCIe 5 link needs only spin. A short copy gains from
// them, since its last chunks are emptied after the link has stopped.
inline size_t threads_for_download(size_t bytes, size_t available) {
  constexpr size_t kEnough = 10;
  return bytes < 64 * MiB ? available : std::min(available, kEnough);
}

// Whether the link has enough queued to spare the host some time. A copy that packs or converts is
// often limited by the host, and wants more proof.
inline bool link_lags(size_t queued_chunks, bool plain) { return queued_chunks >= (plain ? 1 : 2); }

// The device reads a slot at 36 to 40 GB/s after streaming stores, and at over 50 from the shared
// cache. Lines get there if they are stored through a core's cache and then demoted, which takes
// twice as long. So that is done only while the link lags, and with threads to spare: uploading
// 1 GiB, 16 threads go from 0.74 to 0.94 by it, and 8 from 0.77 to 0.71.
inline Store store_for_upload(bool lags, size_t threads, bool can_demote) {
  constexpr size_t kLeastThreads = 12;
  return can_demote && lags && threads >= kLeastThreads ? Store::demoted : Store::streaming;
}

}  // namespace pk
