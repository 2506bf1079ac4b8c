// The worker threads are good guests. Each test has a process to itself, with no driver threads.
#include <sched.h>
#include <unistd.h>
#include <chrono>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "copy/staging/pieces.h"
#include "support/support.h"

namespace pk::test {
namespace {

const std::string kOnCpu = "PYKERNELS_BACKEND=cpu";

std::vector<pid_t> workers() {
  std::vector<pid_t> found;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name == "pykernels") found.push_back(std::stoi(task.path().filename()));
  }
  return found;
}

auto all_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

int thread_limit() {
  int count = 0;
  CHECK_OK(pk_thread_count(&count));
  return count;
}

void copy_on_host(size_t bytes = 16 * kMiB) {
  const Bytes data = random_bytes(bytes);
  CHECK_BYTES(read_bytes(data.data(), bytes), data);
}

// With four threads on a copy, the caller's is one.
void start_three_workers() {
  copy_on_host();
  await([] { return workers().size() >= 3; });
}

cpu_set_t only_this_cpu() {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  return cpus;
}

TEST(workers_start_on_first_need_and_number_as_the_setting_says) {
  in_fresh_process({kOnCpu, kFourThreads}, [] {
    const auto before = all_threads();
    CHECK_EQ(thread_limit(), 4);
    copy_on_host(kSmall);
    CHECK_EQ(all_threads(), before);
    start_three_workers();
    run_threads(4, [](int) { copy_on_host(); });
    CHECK_EQ(workers().size(), 3);
  });
}

TEST(one_thread_means_no_workers) {
  in_fresh_process({kOnCpu, "PYKERNELS_THREADS=1"}, [] {
    const auto before = all_threads();
    copy_on_host();
    CHECK_EQ(all_threads(), before);
  });
}

TEST(a_process_confined_to_one_cpu_starts_no_workers) {
  in_fresh_process({kOnCpu, "PYKERNELS_THREADS="}, [] {
    const cpu_set_t cpus = only_this_cpu();
    CHECK_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    const auto before = all_threads();
    CHECK_EQ(thread_limit(), 1);
    copy_on_host();
    CHECK_EQ(all_threads(), before);
  });
}

TEST(the_setting_overrides_the_count_but_workers_keep_to_the_allowed_cpus) {
  in_fresh_process({kOnCpu, kFourThreads}, [] {
    const cpu_set_t cpus = only_this_cpu();
    CHECK_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    start_three_workers();
    for (const pid_t worker : workers()) {
      cpu_set_t allowed;
      CHECK_EQ(sched_getaffinity(worker, sizeof allowed, &allowed), 0);
      CHECK(CPU_EQUAL(&allowed, &cpus));
    }
  });
}

TEST(a_bad_thread_count_is_an_error_that_names_the_setting) {
  for (const std::string value : {"0", "-1", "many", "2x", "1.5", "99999999999999999999999"}) {
    in_fresh_process({kOnCpu, "PYKERNELS_THREADS=" + value}, [] {
      int count = 0;
      CHECK_INVALID(pk_thread_count(&count));
      CHECK(last_error_mentions("PYKERNELS_THREADS"));
      const Bytes src = random_bytes(kLarge);
      Bytes dst(kLarge);
      CHECK_INVALID(pk_memcpy(dst.data(), src.data(), kLarge, nullptr));
      CHECK_BYTES(dst, Bytes(kLarge));
    });
  }
}

// A worker that kept spinning would never let this end.
void await_no_use_of_cpu() {
  await([] {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return std::clock() - before < CLOCKS_PER_SEC / 1000;
  });
}

TEST(idle_workers_come_to_use_no_cpu) {
  in_fresh_process({kOnCpu, kFourThreads}, [] {
    start_three_workers();
    await_no_use_of_cpu();
  });
}

// How often the workers have gone to sleep, once they all have.
size_t sleeps_so_far() {
  await_no_use_of_cpu();
  size_t sum = 0;
  for (const pid_t worker : workers()) {
    std::ifstream status("/proc/self/task/" + std::to_string(worker) + "/status");
    for (std::string word; status >> word && word != "voluntary_ctxt_switches:";) {
    }
    size_t count = 0;
    status >> count;
    sum += count;
  }
  return sum;
}

void rouse_with_few_awake_and_then_many() {
  constexpr size_t kBusy = 10;
  copy_on_host();
  await([] { return workers().size() == 15; });
  const size_t at_first = sleeps_so_far();
  rouse_workers();
  await([&] { return sleeps_so_far() > at_first; });

  std::latch arrived(kBusy);
  std::latch released(1);
  run_threads(2, [&](int thread) {
    if (thread == 0) {
      return parallel_for(kBusy, kBusy, [&](size_t) { arrived.count_down(), released.wait(); });
    }
    arrived.wait();
    const size_t before = sleeps_so_far();
    rouse_workers();
    const size_t after = sleeps_so_far();
    released.count_down();
    CHECK_EQ(after, before);
  });
}

TEST(no_sleeper_is_roused_while_enough_workers_are_awake) {
  in_fresh_process({kOnCpu, "PYKERNELS_THREADS=16"}, [] {
    rouse_with_few_awake_and_then_many();
    await_no_use_of_cpu();
    in_forked_child(rouse_with_few_awake_and_then_many);
  });
}

TEST(workers_asleep_in_a_stalled_copy_leave_it_for_another_job) {
  in_fresh_process({kOnCpu, kFourThreads}, [] {
    struct Nothing final : Payload {
      void on_host(std::byte*, size_t, size_t, Store) noexcept override {}
      void on_device(const Slot&, size_t, size_t) override {}
    } nothing;
    const auto stalled = std::make_shared<Pieces>(nothing);
    const Offer offer(stalled, 3);
    await_no_use_of_cpu();
    std::atomic<int> arrived{0};
    parallel_for(2, 2, [&](size_t) {
      ++arrived;
      await([&] { return arrived == 2; });
    });
    stalled->finish();
  });
}

TEST(workers_take_no_signals_and_the_callers_handling_is_left_as_found) {
  in_fresh_process({kOnCpu, kFourThreads}, [] {
    const auto handling = [] {
      sigset_t mask;
      pthread_sigmask(SIG_SETMASK, nullptr, &mask);
      std::vector<std::pair<int, void (*)(int)>> state;
      for (int number = 1; number < SIGSYS; ++number) {
        struct sigaction action = {};
        sigaction(number, nullptr, &action);
        state.emplace_back(sigismember(&mask, number), action.sa_handler);
      }
      return state;
    };
    const auto before = handling();
    start_three_workers();
    CHECK(handling() == before);
    // Blocked here, each of these would end the process if a worker could take it.
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGPROF, SIGRTMIN}) {
      sigset_t only;
      sigemptyset(&only);
      sigaddset(&only, number);
      pthread_sigmask(SIG_BLOCK, &only, nullptr);
      CHECK_EQ(kill(getpid(), number), 0);
      copy_on_host(kLarge);
      CHECK_EQ(sigwaitinfo(&only, nullptr), number);
    }
  });
}

}  // namespace
}  // namespace pk::test
