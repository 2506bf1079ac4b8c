// Device-wide fences, for freed memory that any stream may still be reading, as torch's and CuPy's.
//
// A *round* numbers the work queued so far in all streams of all devices. A free only notes the
// open round, which costs one load. Whoever wants that memory for another stream ends the round
// with a fence over every context in use, and has the memory once the fence is passed. So it always
// holds that passed_round() <= fenced_round() < open_round.
//
// Such a fence spoils a graph capture on any stream, so one that the caller has not asked for needs
// a FencePermit. One lock guards the pending fences, and is not held while taking or waiting for
// them.
#pragma once

#include <atomic>

#include "stream/epoch.h"

namespace pk {

class Context;

// The round of the work that has been queued by now. Round 0 has always been passed.
inline constinit std::atomic<Round> open_round{1};

// Says that freed memory waits for this round. A pool does so once for each round.
void note_round(Round round);
Round noted_round();   // the latest of any pool
Round fenced_round();  // the latest that has a fence
Round passed_round();

// Ends the open round, unless `needed` has a fence already. An old driver can only wait for its
// devices instead, so there it does nothing without `may_wait`.
void fence_round(Round needed, bool may_wait);
// The same, if it gets a FencePermit.
void fence_round_if_permitted(Round needed, bool may_wait);
// These raise passed_round() towards fenced_round().
void poll_rounds();
void wait_for_rounds();

// As pk_pause_fences and pk_resume_fences. The first returns once no permit is left.
void pause_fences();
void resume_fences();
bool fences_are_paused();

// Leave to take a fence over this context, or over all. It is refused while fences are paused, or
// any_known_capture. While one that was granted lives, pause_fences does not return.
class FencePermit {
 public:
  explicit FencePermit(const Context* only = nullptr);
  ~FencePermit();
  FencePermit(const FencePermit&) = delete;
  FencePermit& operator=(const FencePermit&) = delete;

  explicit operator bool() const { return granted_; }

 private:
  bool granted_ = false;
};

}  // namespace pk
