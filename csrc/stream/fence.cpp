#include "stream/fence.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "base/interrupt.h"
#include "base/lock.h"

namespace pk {
namespace {

constinit std::atomic<uint64_t> events_begun{0};

class SpareEvents {
 public:
  EventHandle take(Context& context) {
    {
      const Guard guard(lock_);
      OfDevice& spare = devices_.at(context.device());
      if (spare.context == &context && !spare.events.empty()) {
        EventHandle event = spare.events.back();
        spare.events.pop_back();
        return event;
      }
    }
    EventHandle event = context.create_event();
    try {
      make_room(context);
    } catch (...) {
      context.destroy_event(event);
      throw;
    }
    return event;
  }

  void give(Context& context, EventHandle event) noexcept {
    const Guard guard(lock_);
    OfDevice& spare = devices_[context.device()];
    if (spare.context == &context) spare.events.push_back(event);
  }

  void release_surplus() noexcept {
    constexpr size_t kKept = 256;
    std::unique_lock guard(lock_);
    for (OfDevice& spare : std::span(devices_).first(devices_seen_)) {
      while (spare.events.size() > kKept) {
        Context& context = *spare.context;
        EventHandle event = spare.events.back();
        spare.events.pop_back();
        --spare.created;
        guard.unlock();
        context.destroy_event(event);
        guard.lock();
      }
    }
  }

 private:
  struct OfDevice {
    Context* context = nullptr;
    std::vector<EventHandle> events;
    size_t created = 0;
  };

  // There is room for every event, so that giving one back cannot fail.
  void make_room(Context& context) {
    const Guard guard(lock_);
    OfDevice& spare = devices_.at(context.device());
    if (spare.context != &context) spare = {&context, {}, 0};
    if (spare.created == spare.events.capacity()) spare.events.reserve(2 * spare.created + 2);
    ++spare.created;
    devices_seen_ = std::max<size_t>(devices_seen_, context.device() + 1);
  }

  Lock lock_;
  std::array<OfDevice, kMaxDevices> devices_;
  size_t devices_seen_ = 0;  // the later ones have no events
};

}  // namespace

struct Fence::Event {
  explicit Event(Context& owner) : context(owner), handle(immortal<SpareEvents>().take(owner)) {}
  ~Event() { immortal<SpareEvents>().give(context, handle); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  Context& context;
  EventHandle handle;
  mutable uint64_t begun = ++events_begun;
};

Fence::Fence(Context& context, StreamHandle stream) : event_(std::make_shared<Event>(context)) {
  context.record(event_->handle, stream);
}

std::optional<Fence> Fence::everything_without_waiting(Context& context) {
  Fence fence;
  fence.event_ = std::make_shared<Event>(context);
  if (context.record_all(fence.event_->handle)) return fence;
  return std::nullopt;
}

Fence Fence::everything(Context& context) {
  if (auto fence = everything_without_waiting(context)) return std::move(*fence);
  context.synchronize();
  return {};
}

int Fence::device() const { return event_ ? event_->context.device() : -1; }

uint64_t Fence::order() const { return event_ ? event_->begun : 0; }

bool Fence::covers(const Fence& other) const {
  return !other.event_ || (event_ && event_->begun > other.event_->begun);
}

void Fence::renew(StreamHandle stream) const {
  const uint64_t begun = ++events_begun;
  event_->context.record(event_->handle, stream);
  event_->begun = begun;
}

bool Fence::done() const { return !event_ || event_->context.done(event_->handle); }

void Fence::wait() const {
  if (!event_) return;
  poll_before_waiting([&] { return done(); }, event_->context.sleeps_in_waits());
  event_->context.synchronize_event(event_->handle);
}

void Fence::precede(Context& context, StreamHandle stream) const {
  if (event_ && !lost()) context.wait(stream, event_->handle);
}

bool Fence::expire() {
  if (lost() || done()) event_.reset();
  return !event_;
}

void release_spare_events() { immortal<SpareEvents>().release_surplus(); }

bool Fence::lost() const { return event_ && !event_->context.alive(); }

}  // namespace pk
