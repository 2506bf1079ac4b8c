// The library leaves the program's files and signals alone, and lets it cut a wait short.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "pool/books/trace.h"
#include "support/array_support.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

constexpr int kDescriptors = 64;

void use_a_block() { CHECK_OK(allocation_status(pool_of(PK_PAGEABLE), kSmall, nullptr)); }

// As a daemon does. Every number is then the program's own file.
void reopen_all_descriptors() {
  for (int number = 3; number < kDescriptors; ++number) close(number);
  const int own = memfd_create("own", 0);
  for (int number = own + 1; number < kDescriptors; ++number) dup2(own, number);
}

void check_descriptors_untouched() {
  for (int number = 3; number < kDescriptors; ++number) {
    struct stat facts{};
    CHECK(fstat(number, &facts) == 0 && facts.st_size == 0);
  }
}

TEST(descriptors_that_the_program_has_reused_are_neither_closed_nor_written) {
  in_fresh_process({"PYKERNELS_BACKEND=cpu"}, [] {
    const auto folder = std::filesystem::temp_directory_path() / ("pk-guest-" + show(getpid()));
    std::filesystem::create_directory(folder);
    setenv("PYKERNELS_TRACE", (folder / "trace.csv").c_str(), 1);
    void* shared = nullptr;
    CHECK_OK(pk_alloc_shareable(PK_PAGEABLE, -1, kSmall, nullptr, &shared));
    const auto carry_on = [&] {
      reopen_all_descriptors();
      use_a_block();
      CHECK_OK(pk_free(shared, nullptr));
      Trace::find()->stop_buffering();
      check_descriptors_untouched();
    };
    in_forked_child(carry_on);
    carry_on();
    std::filesystem::remove_all(folder);
  });
}

TEST(a_trace_that_cannot_be_written_any_more_raises_no_signal) {
  for (const bool to_pipe : {true, false}) {
    in_fresh_process({"PYKERNELS_BACKEND=cpu"}, [&] {
      for (const int number : {SIGPIPE, SIGXFSZ}) signal(number, SIG_DFL);
      std::array<int, 2> ends{};
      CHECK_EQ(pipe(ends.data()), 0);
      const int target = to_pipe ? ends[1] : memfd_create("trace", 0);
      setenv("PYKERNELS_TRACE", ("/proc/self/fd/" + show(target)).c_str(), 1);
      use_a_block();
      close(ends[0]);
      const rlimit limit{100, 100};
      CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
      for (int i = 0; i < 5000; ++i) use_a_block();
      void* shared = nullptr;
      CHECK(pk_alloc_shareable(PK_PAGEABLE, -1, kSmall, nullptr, &shared) != PK_SUCCESS);
    });
  }
}

TEST(every_wait_for_earlier_work_can_be_interrupted_and_loses_nothing) {
  need_sim();
  const Form form{kInt32, {40, 40}};
  const Array device(Memory::device, form);
  const Array heap(Memory::heap, form);
  const Array pinned(Memory::pinned, transposed(kInt16, 40, 40));
  const Array waiting(Memory::heap, form);
  const Array source(Memory::device, form);
  const Buffer large(Memory::heap, kLarge);
  const Buffer large_on_device(Memory::device, kLarge);
  const OwnStream own;
  for (const pk_stream stream : {pk_stream{nullptr}, pk_stream{own}}) {
    const OwnPool pool({.limit = kSmallPage});
    OwnTransfer background;
    {
      const Stall stall(stream);
      CHECK_OK(pk_record_stream(device.block(), stream));
      CHECK_OK(pk_free(pool.allocate(kSmallPage, stream), stream));
      CHECK_OK(copy_async(waiting, source, stream, background.out()));
      const std::vector<std::function<pk_status()>> waits = {
          [&] { return pk_stream_synchronize(stream); },
          [&] { return pk_synchronize(-1); },
          [&] { return pk_pool_trim(pool); },
          [&] { return allocation_status(pool, kSmallPage, PK_STREAM_ANY); },
          [&] { return pk_follow(device.block(), 1, PK_STREAM_ANY); },
          [&] { return background.wait(); },
          [&] { return copy(heap, waiting, stream); },
          [&] { return copy(heap, device, stream); },
          [&] { return copy(pinned, device, stream); },
          [&] { return pk_memcpy(large.data(), large_on_device.data(), kSmall, stream); },
          [&] { return pk_memcpy(large.data(), large_on_device.data(), kLarge, stream); }};
      CHECK(pk_set_interrupt_check([] { return 1; }) == nullptr);
      std::vector<pk_status> results;
      for (const auto& wait : waits) results.push_back(wait());
      pk_set_interrupt_check(nullptr);
      CHECK(results == std::vector<pk_status>(waits.size(), PK_ERROR_INTERRUPTED));
    }
    CHECK_OK(background.wait());
    waiting.expect(source);
    for (const Array* array : {&waiting, &heap, &pinned}) array->check();
    CHECK_BYTES(large.read(), large.initial());
  }
}

TEST(a_synchronization_that_can_be_interrupted_never_blocks_in_the_driver) {
  need_sim();
  const OwnStream stream;
  for (const bool whole_device : {false, true}) {
    std::atomic<pk_status> status = PK_ERROR_NOT_READY;
    std::jthread caller;
    const Stall stall(stream);
    caller = std::jthread([&] {
      pk_set_interrupt_check([] { return 1; });
      status = whole_device ? pk_synchronize(-1) : pk_stream_synchronize(stream);
    });
    await([&] { return status != PK_ERROR_NOT_READY || pk_sim_count(PK_SIM_BLOCKED_THREADS) > 0; });
    CHECK_EQ(status.load(), PK_ERROR_INTERRUPTED);
  }
}

TEST(a_synchronization_that_can_be_interrupted_waits_for_unknown_streams_on_any_driver) {
  need_sim();
  const ForeignStream unknown(Blocking::no, 0);
  const Buffer buffer(Memory::device, kSmall, 0);
  run_threads(1, [&](int) {
    pk_set_interrupt_check([] { return 0; });
    for (const bool old : {true, false}) {
      pk_sim_set_old_driver(old);
      CHECK_OK(pk_sim_fill(buffer.data(), 7, kSmall, unknown));
      CHECK_OK(pk_synchronize(0));
      CHECK_EQ(pk_sim_count(PK_SIM_QUEUED), 0);
    }
  });
}

}  // namespace
}  // namespace pk::test
