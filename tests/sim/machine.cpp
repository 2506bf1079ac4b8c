#include "machine.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "context.h"

namespace pk::sim {
namespace {

constexpr int kDefaultDeviceCount = 2;

std::atomic<bool> is_forked = false;

int configured_device_count() {
  const char* setting = std::getenv("PK_SIM_DEVICES");
  return setting ? std::max(1, std::stoi(setting)) : kDefaultDeviceCount;
}

}  // namespace

Machine::Machine(int device_count)
    : memory(device_count), contexts_(static_cast<size_t>(device_count)) {
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

Machine& Machine::instance() {
  if (forked()) fail(PK_ERROR_FORKED, "The simulated GPU cannot be used after a fork.");
  static auto* const machine = new Machine(configured_device_count());
  return *machine;
}

bool Machine::forked() noexcept { return is_forked; }

int& Machine::current_device() noexcept {
  thread_local int device = 0;
  return device;
}

void Machine::run_releases() {
  if (forked()) return;
  const auto due = enter([](Machine& machine) { return std::exchange(machine.due_releases, {}); });
  if (due.empty()) return;
  std::thread([&] {
    for (const auto& release : due) release();
  }).join();
}

void Machine::admit_call() {
  ++counts.calls;
  if (fault.call == 0 || counts.calls < fault.call) return;
  if (counts.calls > fault.call && !fault.for_good) return;
  ++counts.failures;
  if (fault.fatal) {
    scheduler.run_all();
    wake_waiters();
  }
  fail(fault.code, "The simulated driver failed with error %d, as the test asked.", fault.code);
}

void Machine::wait_for(Ticket ticket) {
  while (!scheduler.run(ticket)) {
    ++counts.blocked_threads;
    released_.wait(mutex_);
    --counts.blocked_threads;
    if (fault.fatal && fault.call != 0 && counts.calls >= fault.call) admit_call();
  }
}

Context*& Machine::context_slot(int device) {
  if (device < 0 || device >= device_count()) {
    fail(PK_ERROR_INVALID_DEVICE, "There is no device %d; the machine has %d.", device,
         device_count());
  }
  return contexts_[static_cast<size_t>(device)];
}

Context& Machine::start_context(int device) {
  Context*& context = context_slot(device);
  if (!context) context = new_context(device);
  return *context;
}

void Machine::reset(int device) {
  ended_contexts_.push_back(std::exchange(context_slot(device), nullptr));
  scheduler.drop_steps_of(device);
  streams.reset(device);
  for (const Memory::Entry& entry : memory.allocations_of(device)) {
    scheduler.cancel_work_on(entry.range);
    // The library's pinned pages stay mapped until it frees them.
    if (entry.value.owner == Owner::library) {
      memory.remove(entry.range);
    } else {
      free(entry.range);
    }
  }
  wake_waiters();
}

bool Machine::can_reach(int device, int peer) {
  context_slot(device);
  context_slot(peer);
  return device != peer && !cut_links.contains({device, peer});
}

Range Machine::allocation_at(const void* pointer, Owner owner) const {
  const Memory::Entry* entry = memory.find(pointer);
  if (!entry || entry->range.pointer() != pointer || entry->value.owner != owner) {
    fail(PK_ERROR_INVALID_VALUE, "No allocation of the caller's starts at %p.", pointer);
  }
  return entry->range;
}

void Machine::free(Range range) {
  const Allocation& allocation = memory.find(range.pointer())->value;
  const bool pinned = allocation.space == PK_PINNED;
  if (pinned && allocation.owner != Owner::registration) munmap(range.pointer(), range.bytes());
  memory.remove(range);
  if (scheduler.cancel_work_on(range)) {
    throw Violation(pinned ? "Pinned memory was freed while queued work still touches it."
                           : "Device memory was freed while queued work still touches it.");
  }
}

}  // namespace pk::sim
