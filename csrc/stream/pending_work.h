#pragma once

#include "stream/uses.h"

namespace pk {

// All the work that may still touch some memory: in known streams, or in any. Not thread-safe.
struct PendingWork {
  Uses uses;
  bool used_anywhere = false;  // it needs a fence over every context in use
  // It needs one because a capture kept us from fencing a stream. The caller has not asked for such
  // a fence, and it could spoil that capture, so it is put off until a call that waits anyway.
  bool postponed = false;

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
