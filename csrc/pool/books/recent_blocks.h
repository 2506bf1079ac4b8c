// A pool's newest live blocks, by their exact addresses. Most blocks are freed soon, and are only
// ever looked up by their start, so they never need the ordered index of their zone, whose upkeep
// was a fifth of a warm allocation and free.
//
// A live block is either here or in that index. It is *filed* there when a newer block wants its
// slot, or when somebody looks for an address inside a block. The books' lock guards this.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <exception>
#include <span>
#include <utility>

#include "pool/books/pool_zone.h"

namespace pk {

class RecentBlocks {
 public:
  // Makes sure that adding a block at this address needs no memory.
  void prepare(uintptr_t address) {
    if (Block*& slot = slots_[slot_of(address)]; slot != nullptr) [[unlikely]] {
      file(slot);
    }
  }
  void add(Block* block) noexcept {
    const size_t slot = slot_of(block->address);
    PK_ASSERT(slots_[slot] == nullptr);
    slots_[slot] = block;
    touched_ |= uint64_t{1} << (slot / kGroup);
  }
  // Takes a live block out of whichever of the two has it.
  void remove(Block* block) noexcept {
    Block*& slot = slots_[slot_of(block->address)];
    if (slot == block) [[likely]] {
      slot = nullptr;
    } else {
      zone_of(*block).live.erase(block->address);
    }
  }

  Block* starting_at(uintptr_t address) const {
    Block* block = slots_[slot_of(address)];
    return block != nullptr && block->address == address ? block : nullptr;
  }
  // Unless the address is a block's start, this files them all, so that the next search is short.
  Block* around(uintptr_t address) noexcept {
    Block* found = starting_at(address);
    if (found != nullptr) return found;
    for (uint64_t groups = std::exchange(touched_, 0); groups != 0; groups &= groups - 1) {
      const size_t group = std::countr_zero(groups);
      for (Block*& slot : std::span(slots_).subspan(group * kGroup, kGroup)) {
        if (slot == nullptr) continue;
        if (address - slot->address < slot->bytes) found = slot;
        try {
          file(slot);
        } catch (const std::exception&) {
          touched_ |= uint64_t{1} << group;  // with no memory for the index, it stays here
        }
      }
    }
    return found;
  }

 private:
  static constexpr unsigned kSlotBits = 9;
  static constexpr size_t kSlots = size_t{1} << kSlotBits;
  static constexpr size_t kGroup = kSlots / 64;

  static size_t slot_of(uintptr_t address) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    return address / kCacheLine * kGoldenRatio >> (64 - kSlotBits);
  }

  [[gnu::noinline]] static void file(Block*& slot) {
    AddressIndex<Block>& index = zone_of(*slot).live;
    index.prepare();
    index.insert(slot->address, slot);
    slot = nullptr;
  }

  uint64_t touched_ = 0;  // a bit for each group of slots that may have a block
  std::array<Block*, kSlots> slots_{};
};

}  // namespace pk
