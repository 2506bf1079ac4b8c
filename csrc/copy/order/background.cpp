#include "copy/order/background.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <new>

#include "base/cpus.h"
#include "base/error.h"
#include "base/lock.h"
#include "base/wait.h"
#include "base/workers.h"
#include "copy/order/access_set.h"
#include "stream/streams.h"

namespace pk {

struct BackgroundCopy {
  const MakeCopies make;
  const AccessSet accesses;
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

void carry_out(const BackgroundCopy& copy) {
  for (const Fence& fence : copy.after)
    fence.wait();  // passed by now, unless it has an error to tell
  for (const End* end : copy.batch->ends()) {
    if (end->block && end->on_device()) end->block.require_not_lost();
  }
  copy.make(*copy.batch);
}

class Queue {
  using Copies = std::map<uint64_t, BackgroundRef>;  // by number

 public:
  void add(const BackgroundRef& copy) {
    bool alone = false;
    {
      const Guard guard(lock_);
      forget_parent();
      copy->number = ++added_;
      copies_.emplace_hint(copies_.end(), copy->number, copy);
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
    return newest_before(copies_.lower_bound(before), wanted);
  }

  template <class Predicate>
  BackgroundRef newest_before(Copies::iterator place, Predicate wanted) {
    while (place != copies_.begin()) {
      if (wanted(*(--place)->second)) return place->second;
    }
    return nullptr;
  }

  // The child does not make these copies: their destination may be memory shared with the parent.
  void forget_parent() {
    if (generation_ == fork_generation()) return;
    generation_ = fork_generation();
    for (const auto& [number, copy] : copies_) {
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

  bool is_unblocked(Copies::iterator place) {
    BackgroundCopy& copy = *place->second;
    if (copy.unblocked) return true;
    if (copy.blocker && !copy.blocker->ended) return false;
    copy.blocker = newest_before(place, [&](const BackgroundCopy& earlier) {
      return earlier.accesses.conflicts(copy.accesses);
    });
    copy.unblocked = !copy.blocker;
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
  Copies::iterator find_ready(bool& stalled) {
    // Where one copy waits for its stream, so do the later ones, and they need not be asked.
    std::array<const Stream*, 16> behind{};
    size_t found = 0;
    for (auto place = copies_.begin(); place != copies_.end(); ++place) {
      const BackgroundCopy& copy = *place->second;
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

  void run(Copies::iterator place, std::unique_lock<Lock>& guard, bool own_thread) {
    const BackgroundRef copy = place->second;  // NOLINT(performance-*): it outlives its place
    copy->running = true;
    ++busy_;
    const bool more = --waiting_ > 0;
    find_runner();
    guard.unlock();
    if (more) work_.ring();
    if (own_thread) sched_setaffinity(0, sizeof copy->cpus, &copy->cpus);
    try {
      carry_out(*copy);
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
  Doorbell work_;
  Doorbell ends_;
  Copies copies_;  // that have not ended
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

BackgroundRef start_in_background(MakeCopies make, Batch batch, std::vector<Fence> after,
                                  StreamRef stream) {
  uint64_t devices = 0;
  bool holds_blocks = false;
  for (const End* end : batch.ends()) {
    if (end->on_device()) devices |= uint64_t{1} << end->device;
    if (end->block) holds_blocks = true;
  }
  const BackgroundRef copy(new BackgroundCopy{.make = make,
                                              .accesses = AccessSet(batch),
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
  await_those([&](const BackgroundCopy& copy) { return copy.accesses.conflicts(written, read); });
}

void await_background(const Batch& batch) {
  await_those([&](const BackgroundCopy& copy) {
    return std::ranges::any_of(batch.pairs(), [&](const Batch::Pair& pair) {
      return copy.accesses.conflicts(pair.dst.span(), pair.src.span());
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
