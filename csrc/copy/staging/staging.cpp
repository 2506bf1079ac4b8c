#include "copy/staging/staging.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <deque>

#include "base/assert.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/staging/pacing.h"
#include "copy/staging/pieces.h"
#include "copy/staging/slots.h"

namespace pk {
namespace {

// The caller's side. An upload's chunk visits the host and then the link; a download's, the
// reverse.
class Pipeline {
 public:
  Pipeline(Context& context, Direction direction, Payload& payload, size_t bytes)
      : context_(context),
        direction_(direction),
        payload_(payload),
        total_(bytes),
        pieces_(std::make_shared<Pieces>(payload)),
        slots_(context, direction, payload.kernels()),
        met_another_copy_(slots_.are_shared()),
        delay_(!upload() && payload.lacks_pages() ? Delay::pages : Delay::none) {}

  ~Pipeline() {
    pieces_->finish();
    if (must_drain_) slots_.drain();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  void start(size_t threads) {
    start_chunk();
    offer_.emplace(pieces_, threads - 1, slots_.host_node());
  }

  // As start(), but only the first chunk is filled, and it is not sent, until `earlier` is passed.
  // False unless that is just after `tail`.
  bool start_behind(const Fence& tail, const Fence& earlier, size_t threads) {
    // With nothing between the two, they end within 1 us.
    constexpr std::chrono::microseconds kJustAfter{50};
    delay_ = Delay::tail;
    pieces_->begin_doubt();
    // The link would wait for a slowly filled first chunk, with no second one to make up for it.
    pieces_->set_store(store_for_upload(total_ > kEfficientChunk, threads, can_demote()));
    start(threads);
    wait_until([&] { return tail.done(); });
    if (!spin_until([&] { return earlier.done(); }, kJustAfter)) return false;
    pieces_->end_doubt();
    return true;
  }

  // After leave_tail(): whether the source changed after it was read behind a tail.
  bool sent_stale_bytes() const { return pieces_->found_stale(); }

  // Returns the bytes moved.
  size_t complete() {
    finish_on_host();
    const Fence end = last_transfer();
    wait_until([&] { return end.done(); });
    must_drain_ = false;
    return total_;
  }

  // Beside other copies the link is busy anyway, and each would wait for the others' tails.
  Fence leave_tail() {
    finish_on_host();
    if (delay_ == Delay::tail) pieces_->finish();  // its workers have yet to compare
    if (met_another_copy_ || slots_.are_shared() || sent_stale_bytes()) return complete(), Fence();
    Fence tail = last_transfer();
    must_drain_ = false;
    return tail;
  }

 private:
  struct InFlight {
    int room;
    Fence fence;
  };

  bool upload() const { return direction_ == Direction::upload; }

  void finish_on_host() {
    // While the link waits for an upload's first chunks, a caller with many workers only watches
    // them. Sending those a piece's time late made a 2 MiB upload 7% slower.
    constexpr std::chrono::microseconds kWatch{20};
    constexpr size_t kManyWorkers = 7;
    while (finished_ < total_) {
      const bool watches =
          upload() && finished_ < kEfficientChunk && pieces_->share() >= kManyWorkers;
      if (watches && spin_until([&] { return advance(); }, kWatch)) continue;
      wait_until([&] { return advance() || pieces_->run_one(); });
    }
    offer_.reset();
  }

  Fence last_transfer() {
    if (on_link_.empty()) return {};
    return slots_.has_two_streams() ? slots_.join_streams() : on_link_.back().fence;
  }

  bool advance() {
    bool moved = false;
    for (uint32_t rest = on_host_; rest != 0; rest &= rest - 1) {
      const int room = std::countr_zero(rest);
      if (pieces_->chunk(room).unfinished != 0) continue;
      on_host_ &= ~(1U << room);
      retire(room);
      moved = true;
    }
    if (finished_ == total_) return true;
    for (; !on_link_.empty() && on_link_.front().fence.done(); on_link_.pop_front()) {
      if (!upload()) to_host(on_link_.front().room);
      moved = true;
    }
    if (upload() && moved) {
      const size_t threads = pieces_->share() + 1;
      const bool lags = link_lags(on_link_.size(), payload_.is_plain());
      pieces_->set_store(store_for_upload(lags, threads, can_demote()));
    }
    return start_chunk() || moved;
  }

  bool start_chunk() {
    if (started_ == total_) return false;
    if (started_ != 0 && payload_.stops()) {
      total_ = started_;
      return true;
    }
    const size_t least = std::min(payload_.piece_bytes(), total_ - started_);
    const size_t bytes = std::max(chunk_bytes(direction_, started_, total_, delay_), least);
    const int room = slots_.take(bytes, least);
    if (room < 0) return false;
    Pieces::Chunk& chunk = pieces_->chunk(room);
    const Span memory = slots_.memory(room);
    chunk.memory = memory.begin;
    chunk.offset = started_;
    chunk.bytes = memory.bytes;
    started_ += memory.bytes;
    upload() ? to_host(room) : to_link(room);
    return true;
  }

  void to_host(int room) {
    PK_ASSERT((on_host_ >> room & 1U) == 0);
    on_host_ |= 1U << room;
    pieces_->publish(room);
    published_ += pieces_->chunk(room).bytes;
    if (published_ == total_) pieces_->close();
  }

  void to_link(int room) {
    const Pieces::Chunk& chunk = pieces_->chunk(room);
    PK_ASSERT(chunk.unfinished == 0);
    const Slot place = slots_.for_link(room);
    must_drain_ = true;
    payload_.on_device(place, chunk.offset, chunk.bytes);
    on_link_.push_back({room, Fence(context_, place.stream)});
  }

  // The host is done with the room. An upload's goes back at once, with the fence of its transfer.
  void retire(int room) {
    if (upload()) to_link(room);
    finished_ += pieces_->chunk(room).bytes;
    slots_.give(room, upload() ? on_link_.back().fence : Fence());
  }

  Context& context_;
  const Direction direction_;
  Payload& payload_;
  size_t total_;
  size_t started_ = 0;    // bytes that have had a room
  size_t published_ = 0;  // that have been given to the threads
  size_t finished_ = 0;   // whose room has gone back
  std::shared_ptr<Pieces> pieces_;
  SlotLease slots_;
  std::optional<Offer> offer_;
  const bool met_another_copy_;
  Delay delay_;
  bool must_drain_ = false;  // if it ends now, by an exception
  uint32_t on_host_ = 0;     // a bit for each room
  static_assert(kRoomCount <= 32);
  std::deque<InFlight> on_link_;
};

}  // namespace

size_t stage(Context& context, Direction direction, Payload& payload, size_t bytes,
             size_t threads) {
  Pipeline pipeline(context, direction, payload, bytes);
  pipeline.start(threads);
  return pipeline.complete();
}

Fence start_upload(Context& context, Payload& payload, size_t bytes, size_t threads) {
  Pipeline pipeline(context, Direction::upload, payload, bytes);
  pipeline.start(threads);
  return pipeline.leave_tail();
}

std::optional<Fence> start_upload_behind(const Fence& tail, const Fence& earlier, Context& context,
                                         Payload& payload, size_t bytes, size_t threads) {
  {
    Pipeline pipeline(context, Direction::upload, payload, bytes);
    if (!pipeline.start_behind(tail, earlier, threads)) return std::nullopt;
    Fence own_tail = pipeline.leave_tail();
    if (!pipeline.sent_stale_bytes()) return own_tail;
  }
  return start_upload(context, payload, bytes, threads);
}

}  // namespace pk
