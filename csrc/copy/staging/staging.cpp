#include "copy/staging/staging.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <deque>
#include <thread>

#include "base/assert.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/staging/governor.h"
#include "copy/staging/pacing.h"
#include "copy/staging/pieces.h"
#include "copy/staging/slots.h"
#include "stream/fence.h"

namespace pk {
namespace {

using Clock = std::chrono::steady_clock;

// With fewer chunks than this on the link, the host is close to keeping it waiting.
constexpr size_t kShortQueue = 4;

// Collects a Window.
class Meter {
 public:
  void queue_is(size_t chunks) {
    shortest_ = std::min(shortest_, chunks);
    if ((chunks == 0) == idle_) return;
    idle_ = chunks == 0;
    // The sum of ends less the sum of starts.
    link_idle_ += idle_ ? start_ - Clock::now() : Clock::now() - start_;
  }

  Window take(size_t threads, Clock::duration busy, size_t short_queue) {
    const auto seconds = [](Clock::duration time) {
      return std::chrono::duration<double>(time).count();
    };
    const Clock::duration passed = Clock::now() - start_;
    const Window window{threads, seconds(passed), seconds(busy),
                        seconds(idle_ ? link_idle_ + passed : link_idle_), shortest_ < short_queue};
    start_ += passed;
    link_idle_ = {};
    shortest_ = SIZE_MAX;
    return window;
  }

 private:
  Clock::time_point start_ = Clock::now();
  Clock::duration link_idle_{};
  bool idle_ = true;
  size_t shortest_ = SIZE_MAX;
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
        ceiling_(threads),
        threads_(threads),
        pieces_(std::make_shared<Pieces>(payload)),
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
    const auto step = [&] { return advance() || pieces_->run_one(); };
    for (size_t window_end = kWindowBytes; finished_ < total_;) {
      if (!spin_until(step, kPatience)) give_way();
      if (finished_ < window_end || started_ == total_) continue;
      window_end = finished_ + kWindowBytes;
      govern(offer);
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
    const Window window = meter_.take(pieces_->share() + 1, pieces_->take_busy(), k_short_);
    const size_t threads =
        k_fixed_ ? std::min<size_t>(k_fixed_, ceiling_) : threads_after(window, ceiling_);
    if (k_trace_)
      fprintf(stderr, "%zu:%.1f/%.0f%%%s ", window.threads, window.busy / window.seconds,
              100 * window.link_idle / window.seconds, window.link_short ? "s" : "");  // KNOB
    if (std::exchange(threads_, threads) != threads) offer.resize(threads - 1);
  }

  // After a spell with nothing to do. It sleeps only if the link has work to outlast the sleep.
  void give_way() {
    if (k_nap_ && backlog_ >= kShortQueue * kSlotBytes)
      return std::this_thread::sleep_for(kPatience);
    wait_until([&] { return advance() || pieces_->run_one(); });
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
    return pieces_->chunk(slot).rests && filled_.size() <= (size_t)k_rest_ && on_host_ != 0;
  }

  bool start_chunk() {
    if (started_ == total_) return false;
    if (started_ != 0 && payload_.stops()) {
      total_ = started_;
      return true;
    }
    const size_t least = std::min(payload_.piece_bytes(), total_ - started_);
    const size_t bytes = std::max(
        std::min<size_t>(k_chunk_ * KiB, chunk_bytes(direction_, started_, total_)), least);
    const int slot = slots_.take(bytes);
    if (slot < 0) return false;
    Pieces::Chunk& chunk = pieces_->chunk(slot);
    chunk.memory = slots_.memory(slot);
    chunk.offset = started_;
    chunk.bytes = bytes;
    chunk.rests = upload() && rests(started_, total_, threads_ >= (size_t)k_restfrom_ ? 16 : 1);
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
    meter_.queue_is(on_link_.size());
    if (!upload()) return;
    Store store = on_link_.size() >= (size_t)k_demote_ ? Store::cached : Store::streaming;
    if (!can_demote()) store = store_behind(on_link_.size(), bytes, false);
    bool demotes = true;
    if (k_evict_ && bytes >= std::max<size_t>(8 * MiB, threads_ * k_evict_ * KiB))
      store = Store::cached, demotes = false;
    if (k_store_ == 1) store = Store::streaming;
    if (k_store_ >= 2) store = Store::cached, demotes = k_store_ == 2;
    pieces_->demotes = demotes;
    pieces_->set_store(store);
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
  Meter meter_;
  long k_short_ = knob("PKX_SHORT", kShortQueue), k_fixed_ = knob("PKX_FIXED", 0),
       k_trace_ = knob("PKX_TRACE", 0), k_nap_ = knob("PKX_NAP", 1),
       k_store_ = knob("PKX_STORE", 0), k_rest_ = knob("PKX_REST", 3),
       k_restfrom_ = knob("PKX_RESTFROM", 12), k_chunk_ = knob("PKX_CHUNK", 4096),
       k_evict_ = knob("PKX_EVICT", 0), k_demote_ = knob("PKX_DEMOTE", 3);  // KNOB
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
