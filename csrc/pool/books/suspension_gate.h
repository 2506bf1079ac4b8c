// Whether a pool is suspended, and who stands in the way of that. It is a part of the Ledger, so
// the books' lock guards it.
#pragma once

#include <utility>

#include "base/error.h"
#include "base/lock.h"

namespace pk {

class SuspensionGate {
 public:
  void require_awake() const {
    if (suspended) [[unlikely]] {
      fail(PK_ERROR_SUSPENDED,
           "The pool is suspended, and has no memory on the device; resume it first.");
    }
  }

  // An access is a copy of ours that is under way, which a suspension waits for. Its ticket names
  // the process, since a forked child inherits the count but not the threads that would lower it.
  uint32_t begin_access() {
    require_awake();
    const uint32_t ticket = fork_generation() + 1;
    accesses_ = std::exchange(ticket_, ticket) == ticket ? accesses_ + 1 : 1;
    return ticket;
  }
  void end_access(uint32_t ticket) noexcept { accesses_ -= ticket == ticket_ ? 1 : 0; }
  bool has_accesses() const { return accesses_ != 0 && ticket_ == fork_generation() + 1; }

 private:
  uint32_t accesses_ = 0;
  uint32_t ticket_ = 0;

 public:
  // Open scopes of a workspace or of pk_pool_begin_use. Their owners hand out parts of blocks
  // without asking the pool, so a suspension is refused while there is one.
  size_t scopes = 0;
  // From the start of a suspension to the end of the resume, there are no new blocks or accesses.
  bool suspended = false;
};

}  // namespace pk
