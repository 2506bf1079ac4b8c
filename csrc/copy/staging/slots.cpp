#include "copy/staging/slots.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/host_memory.h"
#include "base/lock.h"
#include "base/wait.h"

namespace pk {
namespace {

constexpr size_t kAllSlotBytes = kSlotCount * kSlotBytes;

constinit std::atomic<bool> pinning_refused{false};

}  // namespace

// The slots are pinned through one context, usable from all, and lost with that one. Where nothing
// can be pinned they are ordinary memory, which the driver stages in turn.
struct SlotLease::StagingBuffer {
  explicit StagingBuffer(Context& pinner) : context(pinner) {
    std::iota(idle.begin(), idle.end(), 0);
    try {
      memory = static_cast<std::byte*>(pinner.allocate_staging(kAllSlotBytes));
    } catch (const Error& error) {
      if (!is_refusal(error.code())) throw;
      memory = map_host(kAllSlotBytes, Sharing::withheld);
      pinned = false;
    }
    pinning_refused = !pinned;
  }
  ~StagingBuffer() {
    pinned ? context.free_pinned(memory, kAllSlotBytes) : unmap_host(memory, kAllSlotBytes);
    for (const auto& [owner, slots] : on_devices) owner->free_device(slots, kAllSlotBytes);
  }
  StagingBuffer(const StagingBuffer&) = delete;
  StagingBuffer& operator=(const StagingBuffer&) = delete;

  // A small chunk gets the part of its slot that has rested longest, and so has left the cores' own
  // caches. On an H200, that takes a 4 MiB download from 24 GB/s to 30.
  size_t next_room(int slot, size_t bytes) {
    const size_t size = round_up(bytes, 4 * KiB);
    const size_t start = used[slot] + size <= kSlotBytes ? used[slot] : 0;
    used[slot] = start + size;
    return slot * kSlotBytes + start;
  }

  bool is_idle(int slot) const {
    return std::count(idle.begin(), idle.begin() + idle_count, slot) != 0;
  }

  Context& context;
  std::byte* memory = nullptr;
  bool pinned = true;
  std::vector<std::pair<Context*, std::byte*>> on_devices;  // guarded by the StagingBuffers
  Lock lock;
  Doorbell returned;
  std::array<int, kSlotCount> idle{};  // longest idle first
  std::array<size_t, kSlotCount> used{};
  size_t idle_count = kSlotCount;
  size_t leases = 0;
};

namespace {

// Never used in a forked child, so a plain mutex will do.
class StagingBuffers {
 public:
  // One that is lost goes with its last lease, since copies on other devices may still use it.
  std::shared_ptr<SlotLease::StagingBuffer> buffer(Context& context) {
    std::shared_ptr<SlotLease::StagingBuffer> freed_without_the_lock;
    const std::lock_guard guard(mutex_);
    if (buffer_ && !buffer_->context.alive()) freed_without_the_lock = std::move(buffer_);
    if (!buffer_) buffer_ = std::make_shared<SlotLease::StagingBuffer>(context);
    return buffer_;
  }

  // nullptr if the device is full.
  std::byte* on_device(SlotLease::StagingBuffer& buffer, Context& context) {
    const std::lock_guard guard(mutex_);
    for (const auto& [owner, memory] : buffer.on_devices) {
      if (owner == &context) return memory;
    }
    buffer.on_devices.reserve(buffer.on_devices.size() + 1);
    try {
      auto* memory = static_cast<std::byte*>(context.allocate_device(kAllSlotBytes));
      return buffer.on_devices.emplace_back(&context, memory).second;
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
      return nullptr;
    }
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<SlotLease::StagingBuffer> buffer_;
};

}  // namespace

bool slots_are_pinned() { return !pinning_refused; }

SlotLease::SlotLease(Context& context, Kernels kernels)
    : buffer_(immortal<StagingBuffers>().buffer(context)), stream_(context) {
  const bool unmapped =
      kernels != Kernels::none && (!buffer_->pinned || !context.maps(buffer_->memory));
  if (kernels == Kernels::heavy || unmapped) {
    on_device_ = immortal<StagingBuffers>().on_device(*buffer_, context);
    if (on_device_ == nullptr && unmapped) {
      fail(PK_ERROR_OUT_OF_MEMORY, "Device %d has no room for the %s that this copy works in.",
           context.device(), describe_bytes(kAllSlotBytes).c_str());
    }
    second_stream_.emplace(context);
  }
  const Guard guard(buffer_->lock);
  ++buffer_->leases;
}

SlotLease::~SlotLease() {
  while (held_ != 0) give(std::countr_zero(held_));
  const Guard guard(buffer_->lock);
  --buffer_->leases;
}

int SlotLease::take(size_t bytes) {
  PK_ASSERT(bytes > 0 && bytes <= kSlotBytes);
  for (;;) {
    const uint32_t seen = buffer_->returned.rung();
    {
      const Guard guard(buffer_->lock);
      const size_t share = std::max<size_t>(1, kSlotCount / buffer_->leases);
      if (buffer_->idle_count > 0 && static_cast<size_t>(std::popcount(held_)) < share) {
        const int slot = buffer_->idle.front();
        PK_ASSERT(!holds(slot));
        std::shift_left(buffer_->idle.begin(), buffer_->idle.end(), 1);
        --buffer_->idle_count;
        held_ |= 1U << slot;
        offsets_[slot] = buffer_->next_room(slot, bytes);
        return slot;
      }
    }
    if (held_ != 0) return -1;
    buffer_->returned.wait(seen, std::chrono::microseconds(50));
  }
}

void SlotLease::give(int slot) noexcept {
  {
    const Guard guard(buffer_->lock);
    PK_ASSERT(holds(slot) && !buffer_->is_idle(slot));
    buffer_->idle[buffer_->idle_count++] = slot;
  }
  held_ &= ~(1U << slot);
  buffer_->returned.ring(1);
}

std::byte* SlotLease::memory(int slot) const {
  PK_ASSERT(holds(slot));
  return buffer_->memory + offsets_[slot];
}

Slot SlotLease::for_link(int slot) {
  const PrivateStream& stream = second_stream_ && turns_++ % 2 == 1 ? *second_stream_ : stream_;
  return {memory(slot), on_device_ != nullptr ? on_device_ + offsets_[slot] : memory(slot),
          stream.handle()};
}

void SlotLease::drain() noexcept {
  stream_.drain();
  if (second_stream_) second_stream_->drain();
}

}  // namespace pk
