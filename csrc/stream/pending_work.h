#pragma once

#include "stream/uses.h"

namespace pk {

// All the work that may still touch some memory: in known streams, or in any. Not thread-safe.
struct PendingWork {
  Uses uses;
  bool used_anywhere = false;  // it needs a fence over every context in use
  bool postponed = false;  // the same, but no caller asked for it, so it comes as late as it can

  bool unfenced() const { return used_anywhere || postponed; }
  bool pending() const { return unfenced() || !uses.empty(); }

  // Adds another's work, or without memory for that, all work. Never calls the backend.
  void absorb(const PendingWork& other) noexcept {
    used_anywhere |= other.used_anywhere || !uses.absorb(other.uses);
    postponed |= other.postponed;
  }
  void clear() noexcept {
    uses.clear();
    used_anywhere = postponed = false;
  }
};

}  // namespace pk
