#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"

namespace pk {

// A point in queued work. An empty fence has been passed. Dropping one never calls the backend:
// its event is kept for the next.
class Fence {
 public:
  Fence() = default;
  // The work now in a stream that is not capturing.
  Fence(Context& context, StreamHandle stream);
  // The work now in all streams. On an old driver this waits for it.
  static Fence everything(Context& context);
  // The same, but nothing on an old driver.
  static std::optional<Fence> everything_without_waiting(Context& context);

  explicit operator bool() const { return event_ != nullptr; }
  bool operator==(const Fence&) const = default;

  int device() const;  // -1 if empty

  // Of two fences in one stream, whether this one follows all work that was queued before either
  // was begun. Threads may finish them in the other order.
  bool covers(const Fence& other) const;
  // Higher than that of the fences that it covers.
  uint64_t order() const;

  // Moves a fence that nobody shares to the work now in a stream of its context.
  void renew(StreamHandle stream) const;

  bool done() const;
  void wait() const;
  // Later work in the stream waits for this fence.
  void precede(Context& context, StreamHandle stream) const;

  // Drops the fence if it has been passed, or has ended with its context. Returns whether it did.
  bool expire();
  bool lost() const;

 private:
  struct Event;
  std::shared_ptr<const Event> event_;
};

// Destroys the kept events, but for as many as a steady run needs.
void release_spare_events();

}  // namespace pk
