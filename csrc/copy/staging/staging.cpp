#include "copy/staging/staging.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <thread>
#include <utility>

#include "base/assert.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/staging/governor.h"
#include "copy/staging/meter.h"
#include "copy/staging/pacing.h"
#include "copy/staging/pieces.h"
#include "copy/staging/slots.h"
#include "stream/fence.h"

namespace pk {
namespace {

// The caller's side. An upload's chunk visits the host and then the link; a download's, the
// reverse.
class Pipeline {
 public:
  Pipeline(Context& context, Direction direction, Payload& payload, size_t bytes, size_t threads)
      : context_(context),
        direction_(direction),
        payload_(payload),
        total_(bytes),
        ceiling_(threads),
        threads_(threads),
        governed_(is_governed(bytes)),
        pieces_(std::make_shared<Pieces>(payload, governed_)),
        slots_(context, direction, payload.kernels()) {}

  ~Pipeline() {
    pieces_->finish();
    if (finished_ < total_) slots_.drain();
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  size_t run() {
    start_chunk();
    const Offer offer(pieces_, threads_ - 1, slots_.host_node());
    while (finished_ < total_) {
      step_or_sleep();
      if (governed_ && meter_.is_full() && total_ - finished_ > kWindowBytes) govern(offer);
    }
    return total_;
  }

 private:
  struct InFlight {
    int slot;
    Fence fence;
  };

  bool upload() const { return direction_ == Direction::upload; }

  void govern(const Offer& offer) {
    const size_t undelivered = upload() ? 0 : published_ - finished_;
    const Window window = meter_.take(pieces_->share() + 1, pieces_->take_progress(), undelivered,
                                      total_ - published_);
    slow_link_ = is_slow(window.link);
    pieces_->set_patience(slow_link_ ? kLittlePatience : kPatience);
    size_t threads = threads_after(window, ceiling_);
    if (upload() && !slow_link_) threads = threads_for_upload(threads, started_, total_, ceiling_);
    if (std::exchange(threads_, threads) != threads) offer.resize(threads - 1);
  }

  // On a busy machine a sleep costs a time slice, which only a slow link's long queue outlasts.
  void step_or_sleep() {
    const auto step = [&] { return advance() || pieces_->run_one(); };
    if (!slow_link_ || backlog_ < kShortQueue * kSlotBytes) return wait_until(step);
    constexpr std::chrono::microseconds kSleep{50};
    if (!spin_until(step, kLittlePatience)) std::this_thread::sleep_for(kSleep);
  }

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
    // Before the fences are asked, so that a chunk found unfinished was on the link at this time.
    const auto now = governed_ ? Meter::Clock::now() : Meter::Clock::time_point();
    while (!on_link_.empty() && on_link_.front().fence.done()) {
      const int slot = on_link_.front().slot;
      on_link_.pop_front();
      meter_.crossed(pieces_->chunk(slot).bytes, on_link_.size());
      set_backlog(backlog_ - pieces_->chunk(slot).bytes);
      upload() ? retire(slot) : to_host(slot);
      moved = true;
    }
    meter_.queue_is(on_link_.size(), now);
    return start_chunk() || moved;
  }

  // With nothing on the host, none would come behind it: the copy may have all the slots it can
  // get. And where other copies have taken its threads, the link would wait for every chunk.
  bool still_resting(int slot) {
    if (on_link_.empty() && pieces_->share() + 1 < threads_) return false;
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
    chunk.rests = upload() && !slow_link_ && rests(started_, total_, ceiling_);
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
    if (!upload()) return;
    pieces_->set_store(slow_link_ ? Store::streaming
                                  : store_behind(on_link_.size(), bytes, can_demote()));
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
  size_t ceiling_;
  size_t threads_;
  const bool governed_;
  Meter meter_;
  bool slow_link_ = false;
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
