// The memory that staged copies share. Each device has a set of slots, and gets a second when an
// upload and a download first meet there.
//
// A slot is idle, in a queue under its set's lock, or held by one copy. An upload gives a slot back
// as soon as its transfer is queued, with that transfer's fence, and whoever takes the slot next
// waits for the fence. So an upload need not outlast its transfers.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>

#include "backend/backend.h"
#include "base/bytes.h"
#include "copy/layout/route.h"
#include "stream/fence.h"
#include "stream/private_stream.h"

namespace pk {

// Downloading 1 GiB on an H200: 28 GB/s through 6 slots of 2 MiB, 45 through 12, and 53 through 8
// of 4 MiB. The device is slow to reach lines that are still in a core's own cache. The link also
// pauses between transfers, which cost an upload 1.5% more through slots of 4 MiB than of 6.
inline constexpr size_t kSlotBytes = 6 * MiB;
inline constexpr size_t kSlotCount = 8;

// What kernels do with a copy's slots. Light work is quicker in the pinned memory itself.
// Rare kernels are as heavy ones, but most chunks need none.
enum class Kernels : uint8_t { none, light, heavy, rare };
inline Kernels kernels_for(size_t bytes) {
  return bytes > 256 * KiB ? Kernels::heavy : Kernels::light;
}

struct Slot {
  std::byte* host;
  // As much device memory, for kernels to work in. If there is none this is `host`, which kernels
  // can reach too, though slowly in small pieces.
  std::byte* device;
  StreamHandle stream;
};

// False once the machine has refused to pin them. The driver's own staging is then as good.
bool slots_are_pinned();

// One copy's share of the slots, and private streams to move them on.
class SlotLease {
 public:
  // For heavy kernels, slots have device memory, and take turns on two streams: the link then goes
  // on during a kernel. Rare ones get one stream, since unlike chunks would finish out of turn,
  // which halved the rate of a download.
  SlotLease(Context& context, Direction direction, Kernels kernels);
  ~SlotLease();
  SlotLease(const SlotLease&) = delete;
  SlotLease& operator=(const SlotLease&) = delete;

  // The number of a slot with room for `bytes`. It is -1 if the copy has its share, or while a
  // transfer still reads the next slot. A copy that holds none waits for one to be given back.
  int take(size_t bytes);
  // The slot is not taken again before `transfer` has been passed.
  void give(int slot, Fence transfer = {}) noexcept;
  std::byte* memory(int slot) const;
  Slot for_link(int slot);
  bool has_two_streams() const { return second_stream_.has_value(); }
  // The end of all that has been queued on both.
  Fence join_streams();

  // After a failure, no slot may go to another copy while a transfer can still touch it.
  void drain() noexcept;

  // Whether another copy is using the same set.
  bool are_shared() const;
  int host_node() const;

  struct StagingBuffer;

 private:
  // Counts the copy among the users of a set.
  class Membership {
   public:
    Membership(Context& context, Direction direction);
    ~Membership();
    Membership(const Membership&) = delete;
    Membership& operator=(const Membership&) = delete;

    Direction direction() const { return direction_; }
    StagingBuffer* operator->() const { return buffer_.get(); }

   private:
    const Direction direction_;
    const std::shared_ptr<StagingBuffer> buffer_;
  };

  bool holds(int slot) const { return (held_ >> slot & 1U) != 0; }

  int claim();

  const Membership buffer_;
  std::byte* on_device_ = nullptr;
  PrivateStream stream_;
  std::optional<PrivateStream> second_stream_;
  size_t turns_ = 0;
  int next_ = -1;                             // held, but not yet handed out by take()
  uint32_t held_ = 0;                         // a bit for each slot
  std::array<size_t, kSlotCount> offsets_{};  // of their rooms in the buffer
};

}  // namespace pk
