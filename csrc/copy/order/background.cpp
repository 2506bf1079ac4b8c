#include "copy/order/background.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <new>

#include "base/cpus.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/order/access_set.h"
#include "copy/paths/many.h"
#include "stream/private_stream.h"

namespace pk {

struct BackgroundCopy {
  const Footprint footprint;
  const StreamRef stream;  // none for a default one, if no GPU work could be pending
  const cpu_set_t cpus;
  const uint64_t devices;  // a bit for each
  const bool holds_blocks;

  // Under the queue's lock, until a runner takes them.
  std::unique_ptr<Batch> batch;
  std::vector<Fence> after;
  BackgroundRef blocker;  // an earlier copy that it conflicts with, as last found
  uint64_t number = 0;    // rises along the queue
  bool unblocked = false;
  bool running = false;

  pk_status status = PK_SUCCESS;
  char message[512] = "";
  std::atomic<bool> ended{false};  // set after those two
};

namespace {

using namespace std::chrono_literals;

// Enough for both directions on two devices. The shared workers do most of the work.
constexpr size_t kMostRunners = 4;
// Fences are polled, since a thread that waited for one stream could not serve another.
constexpr std::chrono::microseconds kFirstNap = 10us;
constexpr std::chrono::microseconds kLongestNap = 500us;

constinit std::atomic<size_t> unfinished{0};
constinit std::atomic<bool> any_has_held_blocks{false};

void set_error(BackgroundCopy& copy, pk_status status, const char* message) {
  copy.status = status;
  std::snprintf(copy.message, sizeof copy.message, "%s", message);
}

void carry_out(const Batch& batch, const std::vector<Fence>& after) {
  for (const Fence& fence : after) fence.wait();  // passed by now, unless it has an error to tell
  for (const End* end : batch.ends()) {
    if (end->block && end->on_device()) end->block.context()->require_alive();
  }
  const Batch::Pair& leader = batch.leader();
  if (leader.stays_on(-1)) {
    copy_batch(batch, Order(), std::nullopt, Pinned::complete);
    return;
  }
  const PrivateStream stream(find_context(leader.device()));
  copy_batch(batch, Order(stream.handle(), leader.dst, leader.src, true), std::nullopt,
             Pinned::complete);
}

class Queue {
 public:
  void add(const BackgroundRef& copy) {
    bool alone = false;
    {
      const Guard guard(lock_);
      forget_parent();
      copies_.push_back(copy);
      copy->number = ++added_;
      ++unfinished;
      ++waiting_;
      find_runner();
      alone = runners_ == 0;
      if (!watches_exit_) watches_exit_ = std::atexit(finish_all) == 0;
    }
    work_.ring();
    if (alone) serve(copy.get());
  }

  // It needs no memory, so that neither the end of a scope nor the exit can fail to wait.
  template <class Predicate>
  void await(Predicate wanted) {
    for (uint64_t before = UINT64_MAX; const BackgroundRef copy = newest(before, wanted);) {
      wait(*copy);
      before = copy->number;
    }
  }

  void wait(const BackgroundCopy& copy) {
    for (uint32_t seen = ends_.rung(); !copy.ended; seen = ends_.rung()) ends_.wait(seen, 50us);
  }

  void notice_fork() {
    const Guard guard(lock_);
    forget_parent();
  }

 private:
  static void finish_all() {
    immortal<Queue>().await([](const BackgroundCopy&) { return true; });
  }

  template <class Predicate>
  BackgroundRef newest(uint64_t before, Predicate wanted) {
    const Guard guard(lock_);
    forget_parent();
    const auto found = std::find_if(
        copies_.rbegin(), copies_.rend(),
        [&](const BackgroundRef& copy) { return copy->number < before && wanted(*copy); });
    return found != copies_.rend() ? *found : nullptr;
  }

  // The child does not make these copies: their destination may be memory shared with the parent.
  void forget_parent() {
    if (generation_ == fork_generation()) return;
    generation_ = fork_generation();
    for (const BackgroundRef& copy : copies_) {
      set_error(*copy, PK_ERROR_FORKED,
                "The copy was still in progress at the fork, and goes on only in the parent.");
      copy->batch.reset();
      copy->blocker.reset();
      copy->ended = true;
    }
    copies_.clear();
    unfinished = runners_ = busy_ = waiting_ = 0;
    watched_ = false;
  }

  void find_runner() {
    if (waiting_ == 0 || busy_ < runners_ || runners_ >= kMostRunners) return;
    const auto main = [](void* queue) -> void* {
      pthread_setname_np(pthread_self(), "pykernels");
      static_cast<Queue*>(queue)->serve(nullptr);
      return nullptr;
    };
    if (start_thread(main, this)) ++runners_;
  }

  bool is_unblocked(std::list<BackgroundRef>::iterator place) {
    BackgroundCopy& copy = **place;
    if (copy.unblocked) return true;
    if (copy.blocker && !copy.blocker->ended) return false;
    const auto found = std::find_if(
        std::make_reverse_iterator(place), copies_.rend(),
        [&](const BackgroundRef& earlier) { return earlier->footprint.conflicts(copy.footprint); });
    copy.unblocked = found == copies_.rend();
    copy.blocker = copy.unblocked ? nullptr : *found;
    return copy.unblocked;
  }

  static bool has_passed(const Fence& fence) {
    try {
      return fence.done();
    } catch (const std::exception&) {
      return true;  // the runner meets the error again
    }
  }

  // The first copy that can start. `stalled` is set if another waits only for a device.
  std::list<BackgroundRef>::iterator find_ready(bool& stalled) {
    // Where one copy waits for its stream, so do the later ones, and they need not be asked.
    std::array<const Stream*, 16> behind{};
    size_t found = 0;
    for (auto place = copies_.begin(); place != copies_.end(); ++place) {
      const BackgroundCopy& copy = **place;
      if (copy.running || !is_unblocked(place)) continue;
      if (copy.after.empty()) return place;
      if (std::ranges::find(behind, copy.stream.get()) != behind.end()) continue;
      if (std::ranges::all_of(copy.after, has_passed)) return place;
      stalled = true;
      const bool only_there =
          copy.after.size() == 1 && copy.after[0].device() == copy.stream->context().device();
      if (only_there) behind[found++ % behind.size()] = copy.stream.get();
    }
    return copies_.end();
  }

  // Runs copies for ever, or until that one has ended.
  void serve(const BackgroundCopy* until) {
    std::chrono::microseconds nap = kFirstNap;
    while (until == nullptr || !until->ended) {
      const uint32_t seen = work_.rung();
      std::unique_lock guard(lock_);
      bool stalled = false;
      if (const auto place = find_ready(stalled); place != copies_.end()) {
        run(place, guard, until == nullptr);
        nap = kFirstNap;
      } else if (stalled && (until != nullptr || !watched_)) {
        // A caller may leave at any time, so no runner must count on it to watch.
        if (until == nullptr) watched_ = true;
        guard.unlock();
        work_.nap(seen, nap);
        nap = std::min(2 * nap, kLongestNap);
        guard.lock();
        if (until == nullptr) watched_ = false;
      } else {
        guard.unlock();
        work_.wait(seen, 50us);
      }
    }
  }

  void run(std::list<BackgroundRef>::iterator place, std::unique_lock<Lock>& guard,
           bool own_thread) {
    const BackgroundRef copy = *place;  // NOLINT(performance-*): it outlives its place
    copy->running = true;
    ++busy_;
    const bool more = --waiting_ > 0;
    find_runner();
    guard.unlock();
    if (more) work_.ring();
    if (own_thread) sched_setaffinity(0, sizeof copy->cpus, &copy->cpus);
    try {
      carry_out(*copy->batch, copy->after);
    } catch (const Error& error) {
      set_error(*copy, error.code(), error.what());
    } catch (const std::bad_alloc&) {
      set_error(*copy, PK_ERROR_OUT_OF_MEMORY, "The host has run out of memory.");
    } catch (const std::exception& error) {
      set_error(*copy, PK_ERROR_UNKNOWN, error.what());
    }
    // Under the lock, so that a fork finds the blocks either held or let go.
    guard.lock();
    copy->batch.reset();
    copy->after.clear();
    copies_.erase(place);
    --busy_;
    --unfinished;
    copy->ended = true;
    guard.unlock();
    ends_.ring();
    work_.ring();
  }

  Lock lock_;
  Bell work_;
  Bell ends_;
  std::list<BackgroundRef> copies_;  // that have not ended, oldest first
  uint64_t added_ = 0;
  size_t waiting_ = 0;
  size_t runners_ = 0;
  size_t busy_ = 0;
  bool watched_ = false;  // a runner is polling fences
  bool watches_exit_ = false;
  uint32_t generation_ = fork_generation();
};

template <class Predicate>
void await_those(Predicate wanted) {
  if (unfinished != 0) [[unlikely]] {
    immortal<Queue>().await(wanted);
  }
}

}  // namespace

BackgroundRef start_in_background(Batch batch, std::vector<Fence> after, StreamRef stream) {
  uint64_t devices = 0;
  bool holds_blocks = false;
  for (const End* end : batch.ends()) {
    if (end->on_device()) devices |= uint64_t{1} << end->device;
    if (end->block) holds_blocks = true;
  }
  const BackgroundRef copy(new BackgroundCopy{.footprint = Footprint(batch),
                                              .stream = std::move(stream),
                                              .cpus = allowed_cpus(),
                                              .devices = devices,
                                              .holds_blocks = holds_blocks,
                                              .batch = std::make_unique<Batch>(std::move(batch)),
                                              .after = std::move(after),
                                              .blocker = nullptr});
  if (holds_blocks) any_has_held_blocks = true;
  immortal<Queue>().add(copy);
  return copy;
}

bool has_ended(const BackgroundCopy& copy) {
  if (!copy.ended) immortal<Queue>().notice_fork();
  if (!copy.ended) return false;
  if (copy.status != PK_SUCCESS) throw Error(copy.status, copy.message);
  return true;
}

void wait_for(const BackgroundCopy& copy) {
  while (!has_ended(copy)) immortal<Queue>().wait(copy);
}

void await_background(Span written, Span read) {
  await_those([&](const BackgroundCopy& copy) { return copy.footprint.conflicts(written, read); });
}

void await_background(const Batch& batch) {
  await_those([&](const BackgroundCopy& copy) {
    return std::ranges::any_of(batch.pairs(), [&](const Batch::Pair& pair) {
      return copy.footprint.conflicts(pair.dst.span(), pair.src.span());
    });
  });
}

void await_background_of_stream(const Stream& stream) {
  await_those([&](const BackgroundCopy& copy) {
    return copy.stream ? copy.stream->same_as(stream) : is_default_stream(stream.handle());
  });
}

bool await_background_holders() {
  await_those([&](const BackgroundCopy& copy) { return copy.holds_blocks; });
  return any_has_held_blocks;
}

void await_background_of_device(int device) {
  await_those([&](const BackgroundCopy& copy) {
    return copy.devices == 0 || (copy.devices >> device & 1) != 0;
  });
}

}  // namespace pk
