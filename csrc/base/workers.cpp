#include "base/workers.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/cgroups.h"
#include "base/cpus.h"
#include "base/lock.h"
#include "base/numa.h"
#include "base/settings.h"
#include "base/wait.h"

namespace pk {
namespace {

// A thread uploads 3 to 8 GB/s, depending on the machine. On the slowest, 12 threads reached 85% of
// a PCIe 5 link and 16 reached 93%.
constexpr size_t kDefaultThreads = 16;
constexpr size_t kMostThreads = 256;
// Waking 11 sleepers cost the caller 24 us, and 73 us on a busy machine, where one of them often
// took its core. Waking 3, who each wake 3 more, costs it 10 us.
constexpr int kWakeFanOut = 3;
// Ahead of a job the caller has time for more: a tenth faster for a 2 MiB upload after a pause.
constexpr int kRoused = 8;
// Bridges the gap between back-to-back copies, and is about what a wake-up costs.
constexpr std::chrono::microseconds kLinger{100};

}  // namespace

// Owners post jobs and withdraw them under the lock. Each time, the workers are shared out again,
// and a seat is opened for each worker that a job lacks. Workers take seats without the lock: when
// 15 of them queued for it, the last began 30 us late, which is a third of a 2 MiB copy.
class Workers {
 public:
  void post(std::shared_ptr<Job> job, size_t helpers, int node) {
    job->cpus_ = cpus_near(node, allowed_cpus(), helpers + 1);
    const size_t ceiling = std::max(thread_count(), helpers + 1);
    {
      const Guard guard(lock_);
      forget_parent();
      postings_.push_back({std::move(job), helpers, ceiling});
      deal();
    }
    doorbell_.ring(static_cast<int>(std::min<size_t>(helpers, kWakeFanOut)));
  }

  // Those that are awake count. Others would race them for the seats, and a loser's cache keeps its
  // lines of the slots, which the device is then slow to write.
  void rouse() { doorbell_.ring(kRoused - (static_cast<int>(workers_) - doorbell_.sleepers())); }

  void withdraw(const Job* job) noexcept {
    std::unique_lock guard(lock_);
    const auto posting = std::ranges::find(postings_, job, [](auto& one) { return one.job.get(); });
    if (posting == postings_.end()) return;  // since a fork
    postings_.erase(posting);
    const bool opened = deal();
    guard.unlock();
    if (opened) doorbell_.ring(1);
  }

 private:
  struct Posting {
    std::shared_ptr<Job> job;
    size_t wanted = 0;
    size_t ceiling = 0;  // on the threads of all jobs together, as its owner sees it
  };

  // A place for one worker in one job, which already counts it as joined.
  class alignas(kCacheLine) Seat {
   public:
    // Only under the lock. False if a worker is still leaving with the last job.
    bool open(const std::shared_ptr<Job>& job) {
      if (state_ != State::empty) return false;
      job_ = job;
      ++job->joined_;
      state_.store(State::open, std::memory_order_release);
      return true;
    }

    bool is_open() const { return state_ == State::open; }

    std::shared_ptr<Job> take() {
      State expected = State::open;
      if (!is_open() || !state_.compare_exchange_strong(expected, State::being_taken)) return {};
      std::shared_ptr<Job> job = std::move(job_);
      state_.store(State::empty, std::memory_order_release);
      return job;
    }

   private:
    enum class State : uint8_t { empty, open, being_taken };

    std::atomic<State> state_{State::empty};
    std::shared_ptr<Job> job_;
  };

  // One for each worker.
  std::span<Seat> seats() { return std::span(seats_).first(workers_); }

  // Returns whether it opened a seat.
  bool deal() {
    for (Seat& seat : seats()) {
      if (const auto unclaimed = seat.take()) --unclaimed->joined_;
    }
    const size_t needed = std::min(set_shares(), seats_.size());
    while (workers_ < needed && start_worker()) ++workers_;
    const auto all = seats();
    auto seat = all.begin();
    for (const Posting& posting : postings_) {
      const Job& job = *posting.job;
      for (size_t joined = job.joined_; joined < job.share() && seat != all.end(); ++seat) {
        if (seat->open(posting.job)) ++joined;
      }
    }
    return seat != all.begin();
  }

  // Shares out the threads that the owners leave: evenly, as far as each job has use for them.
  // Returns how many that takes.
  size_t set_shares() {
    std::ranges::sort(postings_, {}, &Posting::wanted);
    size_t ceiling = 0;
    for (const Posting& posting : postings_) ceiling = std::max(ceiling, posting.ceiling);
    size_t jobs = postings_.size();
    const size_t spare = ceiling - std::min(ceiling, jobs);
    size_t dealt = 0;
    for (const Posting& posting : postings_) {
      const size_t share = std::min(posting.wanted, (spare - dealt) / jobs--);
      const bool fell = posting.job->share_.exchange(share) > share;
      if (fell && postings_.size() > 1) posting.job->wake_workers();
      dealt += share;
    }
    return dealt;
  }

  void forget_parent() {
    if (generation_ == fork_generation()) return;
    generation_ = fork_generation();
    // The fork may have caught a worker half-way through taking one, so they are not destroyed.
    for (Seat& seat : seats()) std::construct_at(&seat);
    doorbell_.forget_sleepers();
    workers_ = 0;
    started_ = 0;
    postings_.clear();
  }

  bool start_worker() {
    return start_thread([](void* workers) -> void* { static_cast<Workers*>(workers)->work(); },
                        this);
  }

  // Each worker tries another seat first, so that they seldom meet.
  std::shared_ptr<Job> take_a_seat(size_t first) {
    const auto all = seats();
    for (size_t i = 0; i < all.size(); ++i) {
      if (auto job = all[(first + i) % all.size()].take()) return job;
    }
    return {};
  }

  void wake_others() {
    if (doorbell_.sleepers() == 0) return;
    const auto open = std::ranges::count_if(seats(), &Seat::is_open);
    if (open > 0) doorbell_.wake(std::min(static_cast<int>(open), kWakeFanOut));
  }

  [[noreturn]] void work() {
    pthread_setname_np(pthread_self(), "pykernels");
    const size_t number = started_++;
    cpu_set_t cpus{};
    for (;;) {
      const uint32_t seen = doorbell_.rung();
      const std::shared_ptr<Job> job = take_a_seat(number);
      if (!job) {
        doorbell_.wait(seen, kLinger);
        continue;
      }
      wake_others();
      if (!CPU_EQUAL(&cpus, &job->cpus_)) {
        cpus = job->cpus_;
        sched_setaffinity(0, sizeof cpus, &cpus);
      }
      job->help();
    }
  }

  Lock lock_;
  std::vector<Posting> postings_;
  uint32_t generation_ = fork_generation();
  alignas(kCacheLine) Doorbell doorbell_;
  alignas(kCacheLine) std::atomic<size_t> workers_{0};  // changes under the lock
  std::atomic<size_t> started_{0};
  std::array<Seat, kMostThreads> seats_;
};

namespace {

class Loop final : public Job {
 public:
  Loop(size_t count, const std::function<void(size_t)>& task) : count_(count), task_(task) {}

  bool run_one() noexcept {
    const size_t index = next_++;
    if (index >= count_) return false;
    task_(index);
    ++finished_;
    return true;
  }

  void help() noexcept override {
    while (!dismissed() && run_one()) {
    }
  }

  bool finished() const { return finished_ == count_; }

 private:
  size_t count_;
  const std::function<void(size_t)>& task_;
  std::atomic<size_t> next_{0};
  std::atomic<size_t> finished_{0};
};

struct ThreadLimits {
  std::optional<size_t> chosen = count_setting("PYKERNELS_THREADS", 1, kMostThreads);
  size_t quota = cgroup_cpus().value_or(kDefaultThreads);
};

}  // namespace

// A thread inherits its signal mask. Faults stay unblocked, so that the program's handlers see them
// as they would in a memcpy of its own.
bool start_thread(void* (*main)(void*), void* argument) {
  sigset_t blocked;
  sigset_t saved;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &saved);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, main, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  if (started) pthread_detach(thread);
  return started;
}

bool Job::dismissed() noexcept {
  for (size_t joined = joined_.load(std::memory_order_relaxed); joined > share();) {
    if (joined_.compare_exchange_weak(joined, joined - 1)) return true;
  }
  return false;
}

Offer::Offer(std::shared_ptr<Job> job, size_t helpers, int node) {
  if (helpers == 0) return;
  job_ = job.get();
  immortal<Workers>().post(std::move(job), helpers, node);
}

Offer::~Offer() {
  if (job_ != nullptr) immortal<Workers>().withdraw(job_);
}

void rouse_workers() { immortal<Workers>().rouse(); }

size_t thread_count() {
  const auto& limits = immortal<ThreadLimits>();
  if (limits.chosen) return *limits.chosen;
  const cpu_set_t cpus = allowed_cpus();
  return std::clamp<size_t>(CPU_COUNT(&cpus), 1, std::min(limits.quota, kDefaultThreads));
}

size_t threads_for(size_t bytes) {
  constexpr size_t kBytesPerThread = 128 * KiB;
  constexpr std::chrono::microseconds kRun{600};
  if (bytes < kThreadedInARun) return 1;
  if (bytes < kAlwaysThreaded) {
    static constinit std::atomic<std::chrono::steady_clock::time_point> latest{};
    const auto now = std::chrono::steady_clock::now();
    if (now - latest.exchange(now, std::memory_order_relaxed) > kRun) return 1;
  }
  return std::min(thread_count(), bytes / kBytesPerThread);
}

void parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& task) {
  if (count <= 1 || threads <= 1) {
    for (size_t index = 0; index < count; ++index) task(index);
    return;
  }
  const auto loop = std::make_shared<Loop>(count, task);
  const Offer offer(loop, std::min(count, threads) - 1);
  while (loop->run_one()) {
  }
  wait_until([&] { return loop->finished(); });
}

}  // namespace pk
