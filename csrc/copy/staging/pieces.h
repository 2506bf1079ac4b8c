// The host's side of a staged copy: a queue of pieces, with one producer and many consumers.
//
// The copy's caller publishes a chunk, as one queue entry for each of its pieces. Any thread claims
// the next entry by advancing a counter, and the chunk is the caller's again once its count of
// unfinished pieces is zero. There are no locks. A worker may arrive after the copy has ended, so
// the payload and the slots are touched only under a claim, or while it counts as comparing.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <new>

#include "base/assert.h"
#include "base/speculative.h"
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

  Chunk& chunk(int room) { return chunks_[room]; }

  void publish(int room) {
    PK_ASSERT(chunks_[room].unfinished == 0 && !closed_);
    const size_t count = divide_up(chunks_[room].bytes, piece_);
    chunks_[room].unfinished = count;
    const size_t end = published_.load(std::memory_order_relaxed);
    for (size_t piece = 0; piece < count; ++piece) {
      queue_[(end + piece) % queue_.size()].store(
          static_cast<uint16_t>(room * kPiecesPerSlot + piece), std::memory_order_relaxed);
    }
    published_ = end + count;
    news_.ring(static_cast<int>(count));
  }

  void set_store(Store store) { store_.store(store, std::memory_order_relaxed); }

  // Between these two the source may still change. A worker that fills a piece meanwhile keeps what
  // it read, and afterwards compares that with the source.
  void begin_doubt() { in_doubt_ = true; }
  void end_doubt() {
    if (in_doubt_.exchange(false)) news_.ring();
  }
  // After finish(): whether a slot was filled with bytes that have changed since.
  bool found_stale() const { return stale_; }

  void close() {
    if (!closed_.exchange(true)) news_.ring();
  }

  bool run_one() noexcept {
    const Piece piece = claim();
    if (piece.chunk == nullptr) return false;
    payload_.on_host(piece.memory, piece.offset, piece.bytes, store());
    --piece.chunk->unfinished;
    return true;
  }

  void help() noexcept override {
    if (in_doubt_) fill_in_doubt();
    for (uint32_t seen = news_.rung(); !dismissed(); seen = news_.rung()) {
      const bool closed = closed_;
      if (run_one()) continue;
      if (closed) return;
      news_.wait(seen, kPatience);
    }
  }

  void finish() noexcept {
    end_doubt();
    close();
    while (run_one()) {
    }
    for (const Chunk& chunk : chunks_) wait_until([&] { return chunk.unfinished == 0; });
    wait_until([&] { return comparing_ == 0; });
  }

 private:
  static constexpr size_t kPiecesPerSlot = kSlotBytes / kSmallestPiece;
  // Every slot is full, and each room ends in a short piece.
  static constexpr size_t kMostQueued = kSlotCount * kPiecesPerSlot + kRoomCount;
  static_assert(kRoomCount * kPiecesPerSlot <= UINT16_MAX, "An entry of the queue names any piece");

  struct Piece {
    Chunk* chunk = nullptr;  // none if the queue was empty
    std::byte* memory = nullptr;
    size_t offset = 0;
    size_t bytes = 0;
  };

  Store store() const { return store_.load(std::memory_order_relaxed); }

  Piece claim() noexcept {
    for (size_t index = claimed_; index < published_;) {
      // Read before the claim, since the entry may be reused right after it.
      const uint16_t entry = queue_[index % queue_.size()].load(std::memory_order_relaxed);
      if (!claimed_.compare_exchange_weak(index, index + 1)) continue;
      Chunk& chunk = chunks_[entry / kPiecesPerSlot];
      const size_t at = entry % kPiecesPerSlot * piece_;
      return {&chunk, chunk.memory + at, chunk.offset + at, std::min(piece_, chunk.bytes - at)};
    }
    return {};
  }

  // What it keeps stays in this core's cache, as the source does. Comparing with the slots instead
  // took longer than filling them.
  void fill_in_doubt() noexcept {
    constexpr size_t kMostKept = 256 * KiB;
    // A worker never ends, so this is never freed.
    thread_local auto* const kept = new (std::nothrow) std::byte[kMostKept];
    std::array<Piece, kMostKept / kSmallestPiece> pieces;
    size_t count = 0;
    for (; kept != nullptr && in_doubt_ && (count + 1) * piece_ <= kMostKept; ++count) {
      const Piece& piece = pieces[count] = claim();
      if (piece.chunk == nullptr) break;
      if (count == 0) ++comparing_;
      speculatively([&] {
        payload_.on_host(&kept[count * piece_], piece.offset, piece.bytes, Store::cached);
      });
      store_bytes(piece.memory, &kept[count * piece_], piece.bytes, store());
      --piece.chunk->unfinished;
    }
    for (uint32_t seen = news_.rung(); in_doubt_; seen = news_.rung()) news_.wait(seen, kPatience);
    for (size_t i = 0; i < count; ++i) {
      if (!payload_.matches(&kept[i * piece_], pieces[i].offset, pieces[i].bytes)) stale_ = true;
    }
    if (count != 0) --comparing_;
  }

  void wake_workers() noexcept override { news_.ring(); }

  Payload& payload_;
  const size_t piece_;
  std::array<Chunk, kRoomCount> chunks_;
  std::array<std::atomic<uint16_t>, std::bit_ceil(kMostQueued)> queue_{};
  alignas(kCacheLine) std::atomic<size_t> claimed_{0};
  alignas(kCacheLine) std::atomic<size_t> published_{0};
  alignas(kCacheLine) Doorbell news_;
  std::atomic<bool> closed_{false};
  std::atomic<Store> store_{Store::streaming};
  std::atomic<bool> in_doubt_{false};
  std::atomic<bool> stale_{false};
  alignas(kCacheLine) std::atomic<size_t> comparing_{0};  // workers that have yet to compare
};

}  // namespace pk
