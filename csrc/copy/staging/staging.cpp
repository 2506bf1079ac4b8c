#include "copy/staging/staging.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <deque>

#include "base/assert.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/staging/pacing.h"
#include "copy/staging/slots.h"
#include "stream/fence.h"

namespace pk {
namespace {

// Longer than a full slot takes on a PCIe 5 link, so workers nap only behind a slower one.
constexpr std::chrono::microseconds kWorkerPatience{200};

// The host's side of a staged copy: a queue of pieces, with one producer and many consumers.
class Pieces final : public Job {
 public:
  struct alignas(kCacheLine) Chunk {
    std::byte* memory = nullptr;
    size_t offset = 0;
    size_t bytes = 0;
    bool rests = false;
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
      const Store store = chunk.rests ? Store::cached : store_.load(std::memory_order_relaxed);
      payload_.on_host(chunk.memory + at, chunk.offset + at, bytes, store);
      if (store == Store::cached && !chunk.rests) demote(chunk.memory + at, bytes);
      --chunk.unfinished;
      return true;
    }
    return false;
  }

  void help() noexcept override {
    for (;;) {
      const uint32_t seen = news_.rung();
      const bool closed = closed_;
      if (run_one()) continue;
      if (closed) return;
      news_.wait(seen, kWorkerPatience);
    }
  }

  void finish() noexcept {
    close();
    help();
    for (const Chunk& chunk : chunks_) wait_until([&] { return chunk.unfinished == 0; });
  }

 private:
  static constexpr size_t kPiecesPerSlot = kSlotBytes / kPieceBytes;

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

// The caller's side. An upload's chunk visits the host and then the link; a download's, the
// reverse.
class Pipeline {
 public:
  Pipeline(Context& context, Direction direction, Payload& payload, size_t bytes, size_t threads)
      : context_(context),
        direction_(direction),
        payload_(payload),
        total_(bytes),
        threads_(threads),
        pieces_(std::make_shared<Pieces>(payload)),
        slots_(context, payload.kernels()) {}

  ~Pipeline() {
    pieces_->finish();
    if (finished_ < total_) slots_.drain();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  size_t run() {
    start_chunk();
    const Offer offer(pieces_, threads_ - 1);
    while (finished_ < total_) wait_until([&] { return advance() || pieces_->run_one(); });
    return total_;
  }

 private:
  struct InFlight {
    int slot;
    Fence fence;
  };

  bool upload() const { return direction_ == Direction::upload; }

  bool advance() {
    bool moved = false;
    for (uint32_t rest = on_host_; rest != 0; rest &= rest - 1) {
      const int slot = std::countr_zero(rest);
      if (pieces_->chunk(slot).unfinished != 0) continue;
      on_host_ &= ~(1U << slot);
      upload() ? filled_.push_back(slot) : retire(slot);
      moved = true;
    }
    for (; !filled_.empty() && !still_resting(filled_.front()); filled_.pop_front()) {
      to_link(filled_.front());
    }
    while (!on_link_.empty() && on_link_.front().fence.done()) {
      const int slot = on_link_.front().slot;
      on_link_.pop_front();
      set_backlog(backlog_ - pieces_->chunk(slot).bytes);
      upload() ? retire(slot) : to_host(slot);
      moved = true;
    }
    return start_chunk() || moved;
  }

  // With nothing on the host, none would come behind it: the copy may have all the slots it can
  // get.
  bool still_resting(int slot) {
    return pieces_->chunk(slot).rests && filled_.size() <= kRestingChunks && on_host_ != 0;
  }

  bool start_chunk() {
    if (started_ == total_) return false;
    if (started_ != 0 && payload_.stops()) {
      total_ = started_;
      return true;
    }
    const size_t least = std::min(payload_.piece_bytes(), total_ - started_);
    const size_t bytes = std::max(chunk_bytes(direction_, started_, total_), least);
    const int slot = slots_.take(bytes);
    if (slot < 0) return false;
    Pieces::Chunk& chunk = pieces_->chunk(slot);
    chunk.memory = slots_.memory(slot);
    chunk.offset = started_;
    chunk.bytes = bytes;
    chunk.rests = upload() && rests(started_, total_, threads_);
    started_ += chunk.bytes;
    upload() ? to_host(slot) : to_link(slot);
    return true;
  }

  // Neither a worker nor a transfer can touch the slot.
  bool quiet(int slot) {
    return (on_host_ >> slot & 1U) == 0 && pieces_->chunk(slot).unfinished == 0 &&
           std::ranges::count(on_link_, slot, &InFlight::slot) == 0;
  }

  void to_host(int slot) {
    PK_ASSERT(quiet(slot));
    on_host_ |= 1U << slot;
    pieces_->publish(slot);
    published_ += pieces_->chunk(slot).bytes;
    if (published_ == total_) pieces_->close();
  }

  void to_link(int slot) {
    PK_ASSERT(quiet(slot));
    const Pieces::Chunk& chunk = pieces_->chunk(slot);
    const Slot place = slots_.for_link(slot);
    payload_.on_device(place, chunk.offset, chunk.bytes);
    on_link_.push_back({slot, Fence(context_, place.stream)});
    set_backlog(backlog_ + chunk.bytes);
  }

  void set_backlog(size_t bytes) {
    backlog_ = bytes;
    if (upload()) pieces_->set_store(store_behind(on_link_.size(), bytes, can_demote()));
  }

  void retire(int slot) {
    PK_ASSERT(quiet(slot));
    finished_ += pieces_->chunk(slot).bytes;
    slots_.give(slot);
  }

  Context& context_;
  Direction direction_;
  Payload& payload_;
  size_t total_;
  size_t threads_;
  size_t started_ = 0;
  size_t published_ = 0;
  size_t backlog_ = 0;  // queued on the link
  size_t finished_ = 0;
  std::shared_ptr<Pieces> pieces_;
  SlotLease slots_;
  uint32_t on_host_ = 0;  // a bit for each slot
  std::deque<int> filled_;
  std::deque<InFlight> on_link_;
};

}  // namespace

size_t stage(Context& context, Direction direction, Payload& payload, size_t bytes,
             size_t threads) {
  return Pipeline(context, direction, payload, bytes, threads).run();
}

}  // namespace pk
