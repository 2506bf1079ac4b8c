#include "copy/paths/upload.h"

#include <array>
#include <optional>
#include <thread>

#include "base/lock.h"
#include "copy/staging/staging.h"

namespace pk {
namespace {

// Each device's latest tail.
class Tails {
 public:
  void note(const Stream& stream, const Fence& tail) {
    const Guard guard(lock_);
    latest_[stream.context().device()] = {&stream.context(), stream.id(), this_thread(), tail};
  }

  // Empty unless this thread left it, in that stream.
  Fence left_in(const Stream& stream) {
    const Guard guard(lock_);
    const Tail& tail = latest_[stream.context().device()];
    const bool own = tail.context == &stream.context() && tail.stream == stream.id() &&
                     tail.thread == this_thread();
    return own ? tail.fence : Fence();
  }

 private:
  struct Tail {
    const Context* context = nullptr;
    uint64_t stream = 0;
    std::thread::id thread;
    Fence fence;
  };

  static std::thread::id this_thread() { return std::this_thread::get_id(); }

  Lock lock_;
  std::array<Tail, kMaxDevices> latest_;
};

}  // namespace

bool upload_in_order(const Order& order, Ends ends, Payload& payload, size_t bytes,
                     size_t threads) {
  Context& context = order.context();
  if (!order.may_leave_upload()) {
    order.wait_for_stream();
    stage(context, Direction::upload, payload, bytes, threads);
    return false;
  }
  auto& tails = immortal<Tails>();
  std::optional<Fence> tail;
  if (const Fence last = tails.left_in(*order.stream());
      threads > 1 && payload.can_compare() && !last.done()) {
    const Fence earlier(context, order.handle());
    tail = start_upload_behind(last, earlier, context, payload, bytes, threads);
  }
  if (!tail) {
    order.wait_for_stream();
    tail = start_upload(context, payload, bytes, threads);
  }
  if (!*tail) return false;
  try {
    tail->precede(context, order.handle());
  } catch (...) {
    tail->wait();
    throw;
  }
  tails.note(*order.stream(), *tail);
  return order.leave_queued(ends);
}

}  // namespace pk
