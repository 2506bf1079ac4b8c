#include "stream/rounds.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/wait.h"
#include "stream/streams.h"

namespace pk {
namespace {

struct Mark {
  std::vector<Fence> fences;  // one for each context
  Round round = 0;            // 0: no mark
};

struct Marks {
  Lock lock;
  Mark watched;  // stays put until it is passed, so that a busy device still makes progress
  Mark latest;
};

constinit std::atomic<Round> noted{0};
constinit std::atomic<Round> fenced{0};
constinit std::atomic<Round> passed{0};  // both are written with the marks' lock
constinit std::atomic<size_t> pauses{0};
constinit std::atomic<size_t> permits{0};

}  // namespace

void note_round(Round round) {
  Round seen = noted;
  while (seen < round && !noted.compare_exchange_weak(seen, round)) {
  }
}

Round noted_round() { return noted; }
Round fenced_round() { return fenced; }
Round passed_round() { return passed; }

void fence_round(Round needed, bool may_wait) {
  if (needed <= fenced) return;
  auto& marks = immortal<Marks>();
  // Whoever noted this round had queued their work by then, so the fences follow it.
  Mark mark{{}, open_round++};
  if (backend().usable()) {
    for (Context* context : contexts_in_use()) {
      auto fence =
          may_wait ? Fence::everything(*context) : Fence::everything_without_waiting(*context);
      if (!fence) return;
      mark.fences.push_back(std::move(*fence));
    }
  }
  const Guard guard(marks.lock);
  if (mark.round < fenced) return;  // another thread was quicker, with a later one
  fenced = mark.round;
  (marks.watched.round == 0 ? marks.watched : marks.latest) = std::move(mark);
}

void fence_round_if_permitted(Round needed, bool may_wait) {
  if (needed <= fenced) return;
  if (const FencePermit permit; permit) fence_round(needed, may_wait);
}

void poll_rounds() {
  if (passed == fenced) return;
  auto& marks = immortal<Marks>();
  const Guard guard(marks.lock);
  while (marks.watched.round != 0 && std::ranges::all_of(marks.watched.fences, &Fence::expire)) {
    passed = marks.watched.round;
    marks.watched = std::exchange(marks.latest, {});
  }
}

void wait_for_rounds() {
  if (passed == fenced) return;
  auto& marks = immortal<Marks>();
  std::unique_lock guard(marks.lock);
  const Mark mark = marks.latest.round != 0 ? marks.latest : marks.watched;
  guard.unlock();
  for (const Fence& fence : mark.fences) {
    if (!fence.lost()) fence.wait();
  }
  guard.lock();
  passed = std::max<Round>(passed, mark.round);
  while (marks.watched.round != 0 && marks.watched.round <= passed) {
    marks.watched = std::exchange(marks.latest, {});
  }
}

void pause_fences() {
  ++pauses;
  wait_until([] { return permits == 0; });
}

void resume_fences() {
  size_t count = pauses;
  do {
    if (count == 0) fail(PK_ERROR_INVALID_VALUE, "There is no pk_pause_fences to undo.");
  } while (!pauses.compare_exchange_weak(count, count - 1));
}

bool fences_are_paused() { return pauses != 0; }

FencePermit::FencePermit(const Context* only) {
  if (pauses != 0 || (backend().usable() && any_known_capture(only))) return;
  ++permits;
  granted_ = pauses == 0;
  if (!granted_) --permits;
}

FencePermit::~FencePermit() {
  if (granted_) --permits;
}

}  // namespace pk
