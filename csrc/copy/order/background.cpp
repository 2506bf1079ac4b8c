// The *runners*: the threads that make background copies, in the order that the Schedule gives.
//
// A runner starts when a copy waits and all the others are busy, up to kMostRunners. If none can be
// started at all, the caller makes its copy itself. Only one idle runner polls the fences of
// stalled copies, and the others sleep. The process waits for all copies at exit, and in a forked
// child those that had not ended fail.
//
// One lock guards the schedule and the counts. It is let go for the copy itself and for every wait.
// A copy's holds end under it, so it comes before the lock of any pool's books.
#include "copy/order/background.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "base/cpus.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/lock.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/order/schedule.h"
#include "stream/streams.h"

namespace pk {
namespace {

using namespace std::chrono_literals;

// One more than a stream can keep busy. The shared workers do most of the work.
constexpr size_t kMostRunners = Schedule::kMostRunning + 1;
// Fences are polled, since a thread that waited for one stream could not serve another.
constexpr std::chrono::microseconds kFirstNap = 1us;
// The kernel adds this much to any sleep, and an idle stream passes a fence in a tenth of it.
constexpr std::chrono::microseconds kShortestSleep = 50us;
constexpr std::chrono::microseconds kLongestNap = 500us;
// A caller that sleeps wakes so late that the runner sleeps too. Uploading 1.3 MB and waiting for
// it takes 125 us if both spin for 50 us, and 63 with these, which outlast a copy of a few MiB.
constexpr std::chrono::microseconds kCallerSpins = 200us;
constexpr std::chrono::microseconds kRunnerSpins = 100us;

constinit std::atomic<size_t> unfinished{0};
constinit std::atomic<bool> any_has_held_blocks{false};

void set_error(BackgroundCopy& copy, pk_status status, const char* message) {
  copy.status = status;
  std::snprintf(copy.message, sizeof copy.message, "%s", message);
}

void carry_out(BackgroundCopy& copy) noexcept try {
  // Passed by now, unless it has an error to tell.
  for (const Fence& fence : copy.after) fence.wait();
  for (const End* end : copy.batch->ends()) {
    if (end->block && end->on_device()) end->block.require_not_lost();
  }
  copy.make(*copy.batch);
} catch (const Error& error) {
  set_error(copy, error.code(), error.what());
} catch (const std::bad_alloc&) {
  set_error(copy, PK_ERROR_OUT_OF_MEMORY, "The host has run out of memory.");
} catch (const std::exception& error) {
  set_error(copy, PK_ERROR_UNKNOWN, error.what());
}

class Runners {
 public:
  void add(const BackgroundRef& copy) {
    bool alone = false;
    {
      const Guard guard(lock_);
      forget_parent();
      schedule_.add(copy);
      ++unfinished;
      ++waiting_;
      find_runner();
      alone = runners_ == 0;
      if (!watches_exit_) watches_exit_ = std::atexit(finish_all) == 0;
    }
    work_.ring();
    if (!alone) return;
    // Any caller's copies may fall to this thread, and its interrupt is not theirs.
    const pk_interrupt_check check = exchange_interrupt_check(nullptr);
    serve(copy.get());
    exchange_interrupt_check(check);
  }

  // Waits for each copy that find(schedule, before) gives among those started by now. It needs no
  // memory, so that neither the end of a scope nor the exit can fail to wait.
  template <class Find>
  void await(Find find) {
    std::unique_lock guard(lock_);
    forget_parent();
    const uint64_t before = schedule_.next_number();
    while (const BackgroundRef copy = find(schedule_, before)) {
      guard.unlock();
      wait(*copy);
      guard.lock();
    }
  }

  void wait(const BackgroundCopy& copy) {
    auto checked = std::chrono::steady_clock::now();
    for (uint32_t seen = ends_.rung(); !copy.ended; seen = ends_.rung()) {
      if (!interruptible()) {
        ends_.wait(seen, kCallerSpins);
      } else if (std::chrono::steady_clock::now() - checked > kInterruptPeriod) {
        check_interrupt();
        notice_fork();  // which the check may have made
        checked = std::chrono::steady_clock::now();
      } else if (!spin_until([&] { return ends_.rung() != seen; }, kCallerSpins)) {
        ends_.nap(seen, kInterruptPeriod);
      }
    }
  }

  void notice_fork() {
    const Guard guard(lock_);
    forget_parent();
  }

 private:
  static void finish_all() {
    exchange_interrupt_check(nullptr);
    immortal<Runners>().await([](const Schedule& schedule, uint64_t before) {
      return schedule.from([](const Origin&) { return true; }, before);
    });
  }

  // The child does not make these copies: their destination may be memory shared with the parent.
  void forget_parent() {
    if (generation_ == fork_generation()) return;
    generation_ = fork_generation();
    schedule_.clear([](BackgroundCopy& copy) {
      set_error(copy, PK_ERROR_FORKED,
                "The copy was still in progress at the fork, and goes on only in the parent.");
      copy.batch.reset();
      copy.ended = true;
    });
    unfinished = runners_ = busy_ = waiting_ = 0;
    watched_ = false;
  }

  void find_runner() {
    if (waiting_ == 0 || busy_ < runners_ || runners_ >= kMostRunners) return;
    const auto main = [](void* runners) -> void* {
      pthread_setname_np(pthread_self(), "pykernels");
      static_cast<Runners*>(runners)->serve(nullptr);
      return nullptr;
    };
    if (start_thread(main, this)) ++runners_;
  }

  // Runs copies for ever, or until that one has ended.
  void serve(const BackgroundCopy* until) {
    std::chrono::microseconds nap = kFirstNap;
    while (until == nullptr || !until->ended) {
      const uint32_t seen = work_.rung();
      std::unique_lock guard(lock_);
      bool stalled = false;
      if (const BackgroundRef copy = schedule_.start_next(stalled)) {
        run(*copy, guard, until == nullptr);
        nap = kFirstNap;
      } else if (stalled && (until != nullptr || !watched_)) {
        // A caller may leave at any time, so no runner must count on it to watch.
        if (until == nullptr) watched_ = true;
        guard.unlock();
        if (nap < kShortestSleep) {
          spin_until([&] { return work_.rung() != seen; }, nap);
        } else {
          work_.nap(seen, nap);
        }
        nap = std::min(2 * nap, kLongestNap);
        guard.lock();
        if (until == nullptr) watched_ = false;
      } else {
        guard.unlock();
        work_.wait(seen, kRunnerSpins);
      }
    }
  }

  void run(BackgroundCopy& copy, std::unique_lock<Lock>& guard, bool own_thread) {
    ++busy_;
    const bool more = --waiting_ > 0;
    find_runner();
    guard.unlock();
    if (more) work_.ring();
    if (own_thread) sched_setaffinity(0, sizeof copy.cpus, &copy.cpus);
    carry_out(copy);
    // Under the lock, so that a fork finds the blocks either held or let go.
    guard.lock();
    copy.batch.reset();
    copy.after.clear();
    schedule_.finish(copy);
    --busy_;
    --unfinished;
    copy.ended = true;
    guard.unlock();
    ends_.ring();
    work_.ring();
  }

  Lock lock_;
  Doorbell work_;
  Doorbell ends_;
  Schedule schedule_;
  size_t waiting_ = 0;
  size_t runners_ = 0;
  size_t busy_ = 0;
  bool watched_ = false;  // a runner is polling fences
  bool watches_exit_ = false;
  uint32_t generation_ = fork_generation();
};

template <class Find>
void await_those(Find find) {
  if (unfinished != 0) [[unlikely]] {
    immortal<Runners>().await(find);
  }
}

template <class Predicate>
void await_origins(Predicate wanted) {
  await_those([&](const Schedule& all, uint64_t before) { return all.from(wanted, before); });
}

}  // namespace

BackgroundRef start_in_background(MakeCopies make, Batch batch, std::vector<Fence> after,
                                  StreamRef stream) {
  Origin origin{std::move(stream), 0, false};
  for (const End* end : batch.ends()) {
    if (end->on_device()) origin.devices |= uint64_t{1} << end->device;
    if (end->block) origin.holds_blocks = true;
  }
  if (origin.holds_blocks) any_has_held_blocks = true;
  const auto copy =
      std::make_shared<BackgroundCopy>(std::move(batch), std::move(after), std::move(origin));
  copy->make = make;
  copy->cpus = allowed_cpus();
  immortal<Runners>().add(copy);
  return copy;
}

bool has_ended(const BackgroundCopy& copy) {
  if (!copy.ended) immortal<Runners>().notice_fork();
  if (!copy.ended) return false;
  if (copy.status != PK_SUCCESS) throw Error(copy.status, copy.message, Error::Retry::never);
  return true;
}

void wait_for(const BackgroundCopy& copy) {
  while (!has_ended(copy)) immortal<Runners>().wait(copy);
}

void await_background(Span written, Span read) {
  await_those(
      [&](const Schedule& all, uint64_t before) { return all.conflict(written, read, before); });
}

void await_background(const Batch& batch) {
  auto pair = batch.pairs().begin();
  await_those([&](const Schedule& all, uint64_t before) -> BackgroundRef {
    for (; pair != batch.pairs().end(); ++pair) {
      if (auto copy = all.conflict(pair->dst.span(), pair->src.span(), before)) return copy;
    }
    return nullptr;
  });
}

void await_background_of_stream(const Stream& stream) {
  await_origins([&](const Origin& origin) {
    return origin.stream ? origin.stream->same_as(stream) : is_default_stream(stream.handle());
  });
}

bool await_background_holders() {
  await_origins([](const Origin& origin) { return origin.holds_blocks; });
  return any_has_held_blocks;
}

void await_background_of_device(int device) {
  await_origins([&](const Origin& origin) {
    return origin.devices == 0 || (origin.devices >> device & 1) != 0;
  });
}

}  // namespace pk
