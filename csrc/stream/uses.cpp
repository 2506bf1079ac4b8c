#include "stream/uses.h"

#include <algorithm>

namespace pk {

std::vector<Uses::Use>::iterator Uses::first_with_id(const Stream& stream) {
  return std::ranges::lower_bound(uses_, stream.id(), {},
                                  [](const Use& use) { return use.stream->id(); });
}

Uses::Use* Uses::find(const Stream& stream) {
  for (auto use = first_with_id(stream); use != uses_.end() && use->stream->id() == stream.id();
       ++use) {
    if (use->stream->same_as(stream)) return &*use;
  }
  return nullptr;
}

Uses::Use& Uses::on(const StreamRef& stream) {
  ++changes_;
  if (Use* found = find(*stream)) return *found;
  forget_complete_if_many();
  return *uses_.insert(first_with_id(*stream), Use{stream, {}});
}

void Uses::add(const StreamRef& stream, Fence fence) {
  Use& use = on(stream);
  if (fence.covers(use.fence)) use.fence = std::move(fence);
}

void Uses::add_standing(const StreamRef& stream) {
  Use& use = on(stream);
  use.stream = stream;  // the stream may have been registered or unregistered since
  use.standing = true;
}

void Uses::add_earlier(const StreamRef& stream, Epoch epoch) {
  Use& use = on(stream);
  if (use.standing || use.fence) return;
  use.standing = stream->durable();
  if (!use.standing) use.fence = stream->fence_after(epoch);
}

bool Uses::absorb(const Uses& other) noexcept try {
  ++changes_;
  for (const Use& use : other.uses_) {
    Use* own = find(*use.stream);
    if (own == nullptr) own = &*uses_.insert(first_with_id(*use.stream), use);
    if (use.standing) *own = {use.stream, std::move(own->fence), true};
    if (use.fence.covers(own->fence)) own->fence = use.fence;
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

Uses Uses::apart_from(const Stream& stream) const {
  Uses others;
  for (const Use& use : uses_) {
    if (!use.stream->same_as(stream)) others.uses_.push_back(use);
  }
  return others;
}

std::vector<StreamRef> Uses::standing_streams() const {
  std::vector<StreamRef> streams;
  for (const Use& use : uses_) {
    if (use.standing) streams.push_back(use.stream);
  }
  return streams;
}

void Uses::settle(const StreamRef& stream, Fence fence) {
  Use& use = on(stream);
  use.fence = std::move(fence);
  use.standing = false;
}

void Uses::forget_complete() {
  for (Use& use : uses_) {
    if (use.standing && use.stream->closed()) use = {use.stream, use.latest(), false};
    use.fence.expire();
  }
  std::erase_if(uses_, [](const Use& use) { return !use.standing && !use.fence; });
  left_at_last_look_ = uses_.size();
}

void Uses::forget_complete_if_many() {
  constexpr size_t kUnchecked = 8;
  // An event that has only just been recorded takes a moment, even in an idle stream.
  constexpr int kPolls = 4;
  if (uses_.size() < 2 * left_at_last_look_ + kUnchecked) return;
  for (int poll = 0; poll < kPolls; ++poll) forget_complete();
}

bool Uses::expire() {
  for (Use& use : uses_) {
    if (!use.standing) continue;
    if (auto fence = use.stream->fence()) {
      ++changes_;
      use = {use.stream, std::move(*fence), false};
    }
  }
  forget_complete();
  return uses_.empty();
}

void Uses::wait() const {
  for (const Use& use : uses_) {
    if (const Fence fence = use.latest(); !fence.lost()) fence.wait();
  }
}

void Uses::precede(Stream& stream) const {
  if (uses_.empty()) return;
  // A graph cannot depend on outside work, so that work must be over before the capture goes on.
  if (stream.capture() != Capture::none) return wait();
  for (const Use& use : uses_) use.latest().precede(stream.context(), stream.handle());
}

}  // namespace pk
