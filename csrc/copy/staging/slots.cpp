#include "copy/staging/slots.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/host_memory.h"
#include "base/lock.h"
#include "base/wait.h"

namespace pk {
namespace {

constexpr size_t kAllSlotBytes = kSlotCount * kSlotBytes;

constinit std::atomic<bool> pinning_refused{false};

}  // namespace

// A set of slots is lost with its context. Where nothing can be pinned they are ordinary memory,
// which the driver stages in turn.
struct SlotLease::StagingBuffer {
  explicit StagingBuffer(Context& pinner) : context(pinner), host_node(pinner.host_node()) {
    std::iota(idle.begin(), idle.end(), 0);
    try {
      memory = static_cast<std::byte*>(pinner.allocate_staging(kAllSlotBytes));
    } catch (const Error& error) {
      if (!is_refusal(error.code())) throw;
      memory = map_host(kAllSlotBytes, Sharing::withheld);
      pinned = false;
    }
  }
  ~StagingBuffer() {
    pinned ? context.free_pinned(memory, kAllSlotBytes) : unmap_host(memory, kAllSlotBytes);
    if (device_memory != nullptr) context.free_device(device_memory, kAllSlotBytes);
  }
  StagingBuffer(const StagingBuffer&) = delete;
  StagingBuffer& operator=(const StagingBuffer&) = delete;

  bool is_idle(int slot) const {
    return std::count(idle.begin(), idle.begin() + idle_count, slot) != 0;
  }

  // nullptr if the device is full.
  std::byte* on_device() {
    const std::lock_guard guard(allocating);
    try {
      if (device_memory == nullptr) device_memory = context.allocate_device(kAllSlotBytes);
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
    }
    return static_cast<std::byte*>(device_memory);
  }

  std::atomic<size_t>& users(Direction direction) {
    return direction == Direction::upload ? uploads : downloads;
  }

  Context& context;
  const int host_node;
  std::byte* memory = nullptr;
  bool pinned = true;
  std::mutex allocating;
  void* device_memory = nullptr;
  std::atomic<size_t> uploads{0};
  std::atomic<size_t> downloads{0};
  Lock lock;
  Doorbell returned;
  std::array<int, kSlotCount> idle{};  // longest idle first, after those that have been begun
  size_t idle_count = kSlotCount;
  // These two belong to whoever holds the slot.
  std::array<size_t, kSlotCount> used{};  // by downloads, since it was last begun
  std::array<Fence, kSlotCount> last_transfer;
};

namespace {

// One device's sets. Never used in a forked child, so a plain mutex will do.
class StagingBuffers {
 public:
  using Ref = std::shared_ptr<SlotLease::StagingBuffer>;

  Ref join(Context& context, Direction direction) {
    std::array<Ref, 2> freed_without_the_lock;
    const std::lock_guard guard(mutex_);
    if (first_ && !first_->context.alive()) {
      freed_without_the_lock = {std::move(first_), std::move(second_)};
      tried_second_ = false;
    }
    if (!first_) {
      first_ = std::make_shared<SlotLease::StagingBuffer>(context);
      pinning_refused = !first_->pinned;
    }
    const Direction other =
        direction == Direction::upload ? Direction::download : Direction::upload;
    const bool meets = first_->users(other) != 0;
    if (meets && first_->pinned && !std::exchange(tried_second_, true)) add_second(context);
    const Ref& chosen = meets && second_ && second_->users(other) == 0 ? second_ : first_;
    ++chosen->users(direction);
    return chosen;
  }

 private:
  // Without it, both directions share the first.
  void add_second(Context& context) {
    try {
      second_ = std::make_shared<SlotLease::StagingBuffer>(context);
      if (!second_->pinned) second_.reset();
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
    }
  }

  std::mutex mutex_;
  Ref first_, second_;
  bool tried_second_ = false;
};

using EveryDevice = std::array<StagingBuffers, kMaxDevices>;

}  // namespace

bool slots_are_pinned() { return !pinning_refused; }

SlotLease::Membership::Membership(Context& context, Direction direction)
    : direction_(direction),
      buffer_(immortal<EveryDevice>()[context.device()].join(context, direction)) {}

SlotLease::Membership::~Membership() { --buffer_->users(direction_); }

SlotLease::SlotLease(Context& context, Direction direction, Kernels kernels)
    : buffer_(context, direction), stream_(context) {
  const bool unmapped =
      kernels != Kernels::none && (!buffer_->pinned || !context.maps(buffer_->memory));
  if (kernels == Kernels::heavy || kernels == Kernels::rare || unmapped) {
    on_device_ = buffer_->on_device();
    if (on_device_ == nullptr && unmapped) {
      fail(PK_ERROR_OUT_OF_MEMORY, "Device %d has no room for the %s that this copy works in.",
           context.device(), describe_bytes(kAllSlotBytes).c_str());
    }
    if (kernels != Kernels::rare) second_stream_.emplace(context);
  }
}

SlotLease::~SlotLease() {
  rooms_ = {};
  while (held_ != 0) release_if_empty(std::countr_zero(held_));
}

bool SlotLease::are_shared() const { return buffer_->uploads + buffer_->downloads > 1; }

int SlotLease::host_node() const { return buffer_->host_node; }

int SlotLease::take(size_t bytes, size_t unit) {
  PK_ASSERT(unit > 0 && unit <= bytes && bytes <= kSlotBytes);
  const auto room = std::ranges::find(rooms_, -1, &Room::slot);
  if (room == rooms_.end()) return -1;
  const bool upload = buffer_.direction() == Direction::upload;
  for (;; leave_current()) {
    if (current_ < 0) current_ = claim();
    if (current_ < 0) return -1;
    if (Fence& last = buffer_->last_transfer[current_]; last && !last.expire()) return -1;
    size_t& used = buffer_->used[current_];
    const size_t start = upload ? 0 : used;
    const size_t left = kSlotBytes - start;
    if (left < unit) continue;
    *room = {current_, current_ * kSlotBytes + start,
             bytes <= left ? bytes : round_down(left, unit)};
    used = start + round_up(room->bytes, 4 * KiB);
    if (upload || used == kSlotBytes) leave_current();
    return static_cast<int>(room - rooms_.begin());
  }
}

void SlotLease::leave_current() {
  buffer_->used[current_] = 0;
  release_if_empty(std::exchange(current_, -1));
}

int SlotLease::claim() {
  for (;;) {
    const uint32_t seen = buffer_->returned.rung();
    {
      const Guard guard(buffer_->lock);
      const size_t share = divide_up(kSlotCount, buffer_->uploads + buffer_->downloads);
      if (buffer_->idle_count > 0 && static_cast<size_t>(std::popcount(held_)) < share) {
        const int slot = buffer_->idle.front();
        PK_ASSERT(!holds(slot));
        std::shift_left(buffer_->idle.begin(), buffer_->idle.end(), 1);
        --buffer_->idle_count;
        held_ |= 1U << slot;
        return slot;
      }
    }
    if (held_ != 0) return -1;
    buffer_->returned.wait(seen, std::chrono::microseconds(50));
  }
}

void SlotLease::give(int room, Fence transfer) noexcept {
  const int slot = std::exchange(rooms_[room].slot, -1);
  if (transfer) buffer_->last_transfer[slot] = std::move(transfer);
  release_if_empty(slot);
}

void SlotLease::release_if_empty(int slot) noexcept {
  if (std::ranges::count(rooms_, slot, &Room::slot) != 0) return;
  if (slot == current_) current_ = -1;
  {
    const Guard guard(buffer_->lock);
    PK_ASSERT(holds(slot) && !buffer_->is_idle(slot));
    const auto idle = std::span(buffer_->idle).first(++buffer_->idle_count);
    idle.back() = slot;
    if (buffer_->used[slot] != 0) std::ranges::rotate(idle, idle.end() - 1);
  }
  held_ &= ~(1U << slot);
  buffer_->returned.ring(1);
}

Span SlotLease::memory(int room) const {
  PK_ASSERT(holds(rooms_[room].slot));
  return {buffer_->memory + rooms_[room].offset, rooms_[room].bytes};
}

Slot SlotLease::for_link(int room) {
  const PrivateStream& stream = second_stream_ && turns_++ % 2 == 1 ? *second_stream_ : stream_;
  std::byte* host = memory(room).begin;
  return {host, on_device_ != nullptr ? on_device_ + rooms_[room].offset : host, stream.handle()};
}

Fence SlotLease::join_streams() {
  Context& context = buffer_->context;
  if (second_stream_) Fence(context, second_stream_->handle()).precede(context, stream_.handle());
  return {context, stream_.handle()};
}

void SlotLease::drain() noexcept {
  stream_.drain();
  if (second_stream_) second_stream_->drain();
}

}  // namespace pk
