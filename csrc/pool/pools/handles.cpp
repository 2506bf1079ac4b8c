#include "pool/pools/handles.h"

#include <array>
#include <bit>

#include "base/error.h"

namespace pk {
namespace {

// A handle is a slot's number, and above that a count of the slot's uses.
constexpr unsigned kNumberBits = 32;
constexpr uint32_t kMostUses = INT32_MAX;
constexpr uint32_t kFirstNumber = 16;

struct Slot {
  std::atomic<PoolGroup*> group{nullptr};
  PoolGroupRef owner;
  uint32_t uses = 0;
  uint32_t next_free = 0;
};

// Table n has the slots whose numbers have n bits, so none ever moves.
constinit std::array<std::atomic<Slot*>, kNumberBits + 1> tables{};

Slot* slot_at(uint32_t number) {
  Slot* table = tables[std::bit_width(number)].load(std::memory_order_acquire);
  return table != nullptr ? table + (number - std::bit_floor(number)) : nullptr;
}

uint32_t number_of(pk_pool* handle) { return static_cast<uint32_t>(address_of(handle)); }

struct Handles {
  Lock lock;
  uint32_t first_free = 0;
  uint32_t next_new = kFirstNumber;
  std::array<std::shared_ptr<void>, 128> quarantined;
  size_t turns = 0;
};

}  // namespace

void open_handle(const PoolGroupRef& group) {
  auto& handles = immortal<Handles>();
  const Guard guard(handles.lock);
  uint32_t number = handles.first_free;
  if (number != 0) {
    handles.first_free = slot_at(number)->next_free;
  } else {
    number = handles.next_new;
    if (std::has_single_bit(number)) tables[std::bit_width(number)] = new Slot[number];
    ++handles.next_new;
  }
  Slot& slot = *slot_at(number);
  group->handle = reinterpret_cast<pk_pool*>(uintptr_t{++slot.uses} << kNumberBits | number);
  slot.owner = group;
  slot.group.store(group.get(), std::memory_order_release);
}

bool end_handle(const PoolGroupRef& group) noexcept {
  auto& handles = immortal<Handles>();
  {
    const Guard guard(handles.lock);
    Slot& slot = *slot_at(number_of(group->handle));
    if (slot.owner != group) return false;
    slot.group = nullptr;
    slot.owner.reset();
    if (slot.uses < kMostUses) {
      slot.next_free = std::exchange(handles.first_free, number_of(group->handle));
    }
  }
  quarantine(group);
  return true;
}

PoolGroup& peek_group(pk_pool* handle) {
  const Slot* slot = slot_at(number_of(handle));
  PoolGroup* group = slot != nullptr ? slot->group.load(std::memory_order_acquire) : nullptr;
  if (group == nullptr || group->handle != handle) [[unlikely]] {
    fail(PK_ERROR_INVALID_VALUE, "The pool has been destroyed.");
  }
  return *group;
}

PoolGroupRef find_group(pk_pool* handle) {
  const Guard guard(immortal<Handles>().lock);
  peek_group(handle);
  return slot_at(number_of(handle))->owner;
}

void quarantine(std::shared_ptr<void> object) noexcept try {
  auto& handles = immortal<Handles>();
  const Guard guard(handles.lock);
  std::swap(object, handles.quarantined[handles.turns++ % handles.quarantined.size()]);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): no handle was ever opened
}

}  // namespace pk
