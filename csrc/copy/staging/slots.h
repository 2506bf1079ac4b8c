// The memory that staged copies share. Each device has a set of slots, and gets a second when an
// upload and a download first meet there.
//
// A slot is idle, in a queue under its set's lock, or held by one copy. An upload gives a slot back
// as soon as its transfer is queued, with that transfer's fence, and whoever takes the slot next
// waits for the fence. So an upload need not outlast its transfers.
//
// Each chunk gets a *room* in a slot. An upload's is the front of a slot of its own, which is the
// likeliest to be in the shared cache. Downloads put their rooms end to end, from one slot to the
// next and from copy to copy, so that bytes are written again only after all the others, when they
// have left the cores' own caches. On an H100 that takes 16 MiB from 40 GB/s to 48.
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
// Enough for a download to fill every slot, though its first and last chunks are small.
inline constexpr size_t kRoomCount = 24;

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

  // The number, below kRoomCount, of a room for `bytes`, or for as many whole `unit`s of them as
  // the slot has left. It is -1 if the copy has its share, or while a transfer still reads the next
  // slot. A copy that holds no slot waits for one to be given back.
  int take(size_t bytes, size_t unit);
  // Its slot is not taken again before `transfer` has been passed.
  void give(int room, Fence transfer = {}) noexcept;
  Span memory(int room) const;
  Slot for_link(int room);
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

  struct Room {
    int slot = -1;      // none if the number is free
    size_t offset = 0;  // in the set
    size_t bytes = 0;
  };

  bool holds(int slot) const { return (held_ >> slot & 1U) != 0; }

  int claim();
  void leave_current();
  void release_if_empty(int slot) noexcept;

  const Membership buffer_;
  std::byte* on_device_ = nullptr;
  PrivateStream stream_;
  std::optional<PrivateStream> second_stream_;
  size_t turns_ = 0;
  int current_ = -1;   // the held slot that gets the next room
  uint32_t held_ = 0;  // a bit for each slot
  std::array<Room, kRoomCount> rooms_;
};

}  // namespace pk
