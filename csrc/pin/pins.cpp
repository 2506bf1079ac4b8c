// Purpose. A *registration* is a range that the driver has pinned for us, and a *pin* is one call
// of pk_pin. Pins within one registration share it, and it ends with the last of them.
//
// Invariants. The live registrations do not overlap. One whose context has ended counts for
// nothing, since the driver has forgotten it, but its pins can still be undone.
//
// Locks. One, which is not held while the driver pins or unpins: both are slow, and the second
// waits for the device. The registration is `changing` meanwhile, and a pin that meets it waits.
#include "pin/pins.h"

#include <map>
#include <memory>
#include <thread>

#include "base/error.h"
#include "base/lock.h"
#include "base/mappings.h"
#include "copy/order/background.h"
#include "copy/order/end.h"
#include "pin/populate.h"
#include "stream/streams.h"

namespace pk {
namespace {

struct Registration {
  Span memory;
  Context& context;
  size_t pins = 0;
  bool changing = true;
};

struct Pin {
  Span memory;
  std::shared_ptr<Registration> registration;  // none if the memory was pinned by other means
  Hold block;                                  // if the memory is a pool's
};

using Pins = std::multimap<const void*, Pin>;

struct Table {
  // The lowest live registration that overlaps the memory.
  std::shared_ptr<Registration> find(Span memory) {
    for (auto next = by_end.upper_bound(address_of(memory.begin)); next != by_end.end();) {
      const Span other = next->second->memory;
      if (!overlap(other.begin, other.bytes, memory.begin, memory.bytes)) break;
      if (next->second->context.alive()) return next->second;
      next = by_end.erase(next);
    }
    return nullptr;
  }

  void forget(const Registration& registration) {
    const Guard guard(lock);
    const auto found = by_end.find(end_of(registration.memory));
    if (found != by_end.end() && found->second.get() == &registration) by_end.erase(found);
  }

  static uintptr_t end_of(Span memory) { return address_of(memory.begin) + memory.bytes; }

  Lock lock;
  std::map<uintptr_t, std::shared_ptr<Registration>> by_end;
  Pins pins;
};

[[noreturn]] void refuse_overlap(Span memory) {
  fail(PK_ERROR_INVALID_VALUE,
       "The %zu bytes at %p are pinned only in part. Unpin that part, or pin the whole first.",
       memory.bytes, static_cast<void*>(memory.begin));
}

void register_with_driver(Context& context, Span memory) {
  constexpr pk_status kAlreadyRegistered = 712;
  const Mapped mapped = what_is_mapped(memory).value_or(Mapped{});
  if (!mapped.readable) {
    fail(PK_ERROR_INVALID_VALUE, "The %zu bytes at %p are not all readable host memory.",
         memory.bytes, static_cast<void*>(memory.begin));
  }
  if (!backend().host_only()) populate_for_pinning(memory);
  try {
    context.register_callers(memory, mapped.writable ? Access::write : Access::read);
  } catch (const Error& error) {
    if (error.code() == kAlreadyRegistered) refuse_overlap(memory);
    // The range is known to be valid, so an invalid value too is a refusal.
    if (!is_refusal(error.code()) && error.code() != PK_ERROR_INVALID_VALUE) throw;
    fail(PK_ERROR_NOT_SUPPORTED, "This machine does not pin %s in place; copies work without. %s",
         !mapped.writable ? "read-only memory" : (mapped.in_memory ? "memory" : "a mapped file"),
         error.what());
  }
}

// Gives the pin its registration, and returns whether that is a new one for the caller to make.
bool claim(Table& table, Context& context, Pin& pin) {
  const Span memory = pin.memory;
  std::unique_lock guard(table.lock);
  auto found = table.find(memory);
  for (; found && found->changing; found = table.find(memory)) {
    guard.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    guard.lock();
  }
  if (found) {
    if (memory.begin < found->memory.begin || Table::end_of(memory) > Table::end_of(found->memory))
      refuse_overlap(memory);
  } else if (const Place place = backend().locate(memory.begin);
             place.space == PK_DEVICE || (pin.block && pin.block.space() == PK_DEVICE)) {
    fail(PK_ERROR_INVALID_VALUE, "Only host memory can be pinned, and %p is a device's.",
         static_cast<void*>(memory.begin));
  } else if (place.space == PK_PINNED) {
    if (Table::end_of(memory) > place.end) refuse_overlap(memory);
    return false;
  } else {
    found = std::make_shared<Registration>(Registration{memory, context});
    table.by_end.emplace(Table::end_of(memory), found);
  }
  ++found->pins;
  pin.registration = found;
  return found->changing;
}

// Queued copies of foreign memory are not all on record, so this waits for every device.
void follow_copies(Span memory) {
  await_background(memory, {});
  Backend& machine = backend();
  for (int device = 0; machine.usable() && device < machine.device_count(); ++device) {
    if (!machine.in_use(device)) continue;
    Context& context = machine.context(device);
    if (context.capture(nullptr) != Capture::none) {
      fail(PK_ERROR_CAPTURING, "Memory cannot be unpinned while a graph is being captured.");
    }
    synchronize_context(context);
  }
}

Pins::iterator oldest_pin(Table& table, const void* pointer) {
  const auto found = table.pins.lower_bound(pointer);
  if (found == table.pins.end() || found->first != pointer) {
    fail(PK_ERROR_INVALID_VALUE, "Cannot unpin %p: no pin of pk_pin starts there.", pointer);
  }
  return found;
}

}  // namespace

void pin_in_place(Span memory) {
  // Made first, so that nothing can fail once the driver has pinned the memory.
  Pins made;
  Hold block = find_block(memory.begin, memory.bytes, memory.begin, "memory to pin");
  Pin& pin = made.emplace(memory.begin, Pin{memory, nullptr, std::move(block)})->second;
  Context& context = find_context(-1);
  auto& table = immortal<Table>();
  const bool is_new = claim(table, context, pin);
  try {
    if (is_new) register_with_driver(context, memory);
  } catch (...) {
    table.forget(*pin.registration);
    throw;
  }
  const Guard guard(table.lock);
  if (is_new) pin.registration->changing = false;
  table.pins.merge(made);
}

void unpin(const void* pointer) {
  auto& table = immortal<Table>();
  Span memory{pointer_to(address_of(pointer)), 0};
  std::unique_lock guard(table.lock);
  // The call does not say which of the pins at this address it means.
  for (auto each = oldest_pin(table, pointer); each != table.pins.upper_bound(pointer); ++each) {
    memory.bytes = std::max(memory.bytes, each->second.memory.bytes);
  }
  guard.unlock();
  follow_copies(memory);
  guard.lock();
  const auto undone = table.pins.extract(oldest_pin(table, pointer));
  Registration* registration = undone.mapped().registration.get();
  const bool is_last = registration != nullptr && --registration->pins == 0;
  if (is_last) registration->changing = true;
  guard.unlock();
  if (!is_last) return;
  registration->context.unregister_callers(registration->memory.begin);
  table.forget(*registration);
}

}  // namespace pk
