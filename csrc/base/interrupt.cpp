#include "base/interrupt.h"

#include <utility>

#include "base/error.h"

namespace pk {
namespace {

constinit thread_local pk_interrupt_check own_check = nullptr;
constinit thread_local int checks_running = 0;

}  // namespace

pk_interrupt_check exchange_interrupt_check(pk_interrupt_check check) {
  return std::exchange(own_check, check);
}

bool interruptible() { return own_check != nullptr; }

bool in_interrupt_check() { return checks_running != 0; }

void check_interrupt() {
  const pk_interrupt_check check = exchange_interrupt_check(nullptr);
  ++checks_running;
  const bool interrupted = check != nullptr && check() != 0;
  --checks_running;
  exchange_interrupt_check(check);
  if (interrupted) fail(PK_ERROR_INTERRUPTED, "The wait was interrupted; queued work goes on.");
}

}  // namespace pk
