// Lets a thread's long waits be cut short, as pk_set_interrupt_check says.
#pragma once

#include <chrono>

#include "base/wait.h"
#include "pykernels.h"

namespace pk {

inline constexpr std::chrono::milliseconds kInterruptPeriod{20};

pk_interrupt_check exchange_interrupt_check(pk_interrupt_check check);
bool interruptible();
// Whether the library was called by the thread's check, in the middle of another call.
bool in_interrupt_check();
// Throws PK_ERROR_INTERRUPTED if the thread's check says so. The check may call the library, so the
// caller holds no lock, and no stream that only this thread's cache keeps.
void check_interrupt();

// Goes before a wait in the driver, which cannot be cut short, and which for an event spins even if
// the program chose waits that sleep. On an interruptible thread, or if `sleeps`, it returns only
// once that wait would be over. Otherwise like the driver it spins, but only at first.
template <class Ready>
void poll_before_waiting(Ready ready, bool sleeps) {
  if (!sleeps && !interruptible()) return;
  if (sleeps ? nap_until(ready, kInterruptPeriod) : spin_until(ready, kInterruptPeriod)) return;
  do {
    check_interrupt();
  } while (!nap_until(ready, kInterruptPeriod));
}

}  // namespace pk
