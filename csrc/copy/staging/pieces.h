// The host's side of a staged copy: a queue of pieces, with one producer and many consumers.
//
// The copy's caller publishes a chunk, as one queue entry for each of its pieces. Any thread claims
// the next entry by advancing a counter, and the chunk is the caller's again once its count of
// unfinished pieces is zero. There are no locks. A worker may arrive after the copy has ended, so
// the payload and the slots are touched only under a claim.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>

#include "base/assert.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/staging/payload.h"

namespace pk {

// A thread that has nothing to do for longer sleeps. It bridges the gap between slots on a fast
// link, since on a busy machine a sleeper waits a time slice for its core.
inline constexpr std::chrono::microseconds kPatience{100};

class Pieces final : public Job {
 public:
  struct alignas(kCacheLine) Chunk {
    std::byte* memory = nullptr;
    size_t offset = 0;
    size_t bytes = 0;
    std::atomic<size_t> unfinished{0};
  };

  explicit Pieces(Payload& payload) : payload_(payload), piece_(payload.piece_bytes()) {}

  Chunk& chunk(int slot) { return chunks_[slot]; }

  void publish(int slot) {
    PK_ASSERT(chunks_[slot].unfinished == 0 && !closed_);
    const size_t count = divide_up(chunks_[slot].bytes, piece_);
    chunks_[slot].unfinished = count;
    const size_t end = published_.load(std::memory_order_relaxed);
    for (size_t piece = 0; piece < count; ++piece) {
      queue_[(end + piece) % queue_.size()].store(
          static_cast<uint16_t>(slot * kPiecesPerSlot + piece), std::memory_order_relaxed);
    }
    published_ = end + count;
    news_.ring(static_cast<int>(count));
  }

  void set_store(Store store) { store_.store(store, std::memory_order_relaxed); }

  void close() {
    if (!closed_.exchange(true)) news_.ring();
  }

  bool run_one() noexcept {
    for (size_t index = claimed_; index < published_;) {
      // Read before the claim, since the entry may be reused right after it.
      const uint16_t entry = queue_[index % queue_.size()].load(std::memory_order_relaxed);
      if (!claimed_.compare_exchange_weak(index, index + 1)) continue;
      Chunk& chunk = chunks_[entry / kPiecesPerSlot];
      const size_t at = entry % kPiecesPerSlot * piece_;
      const size_t bytes = std::min(piece_, chunk.bytes - at);
      payload_.on_host(chunk.memory + at, chunk.offset + at, bytes,
                       store_.load(std::memory_order_relaxed));
      --chunk.unfinished;
      return true;
    }
    return false;
  }

  void help() noexcept override {
    for (uint32_t seen = news_.rung(); !dismissed(); seen = news_.rung()) {
      const bool closed = closed_;
      if (run_one()) continue;
      if (closed) return;
      news_.wait(seen, kPatience);
    }
  }

  void finish() noexcept {
    close();
    while (run_one()) {
    }
    for (const Chunk& chunk : chunks_) wait_until([&] { return chunk.unfinished == 0; });
  }

 private:
  static constexpr size_t kPiecesPerSlot = kSlotBytes / kPieceBytes;

  void wake_workers() noexcept override { news_.ring(); }

  Payload& payload_;
  const size_t piece_;
  std::array<Chunk, kSlotCount> chunks_;
  std::array<std::atomic<uint16_t>, std::bit_ceil(kSlotCount* kPiecesPerSlot)> queue_{};
  alignas(kCacheLine) std::atomic<size_t> claimed_{0};
  alignas(kCacheLine) std::atomic<size_t> published_{0};
  alignas(kCacheLine) Doorbell news_;
  std::atomic<bool> closed_{false};
  std::atomic<Store> store_{Store::streaming};
};

}  // namespace pk
