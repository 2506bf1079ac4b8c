// Counts the copies that were taken and passed on, and prints them when the process exits.
//
// Invariants. The report changes nothing that the program can see: not its exit status, its signal
// mask, or a file that it has since opened as descriptor 2. A forked child counts from zero.
//
// Locks. None. The counters are atomic, and the rest is written before main or in a new child.
#include "report.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "loader.h"

// What pthread_atfork calls in glibc. It is named here so that it can be weak, as loader.h asks.
extern "C" [[gnu::weak, gnu::visibility("default")]] int
__register_atfork(  // NOLINT(bugprone-reserved-identifier)
    void (*before)(), void (*in_parent)(), void (*in_child)(), void* library);

namespace pk::preload {
namespace {

// The words for each Reason, in its order.
constexpr std::array kReasons = {
    "",
    "under 2 MiB",
    "pinned already",
    "managed memory",
    "not between host and device",
    "in a graph capture",
    "not in the primary context of the memory's device",
    "on a device that reads host memory in place",
    "CUDA arrays, or narrow rows on the device",
    "behind unfinished work, where the driver need not wait",
    "bad arguments, or memory of no known kind",
    "with only one core or thread to use",
    "pykernels could not start, or failed",
};
static_assert(kReasons.size() == static_cast<size_t>(Reason::failed) + 1);

struct Tally {
  std::atomic<uint64_t> copies{0};
  std::atomic<uint64_t> bytes{0};
  std::atomic<uint64_t> nanoseconds{0};

  void clear() { copies = bytes = nanoseconds = 0; }
};

constinit bool wanted = false;
// Whether to report even that nothing happened. `pykernels run` spares the command's children that.
constinit bool always = false;
// Some programs close stderr before we come to write.
constinit int stderr_copy = -1;
constinit struct stat stderr_file{};

constinit std::array<Tally, 2> taken{};  // down, up
constinit std::array<Tally, kReasons.size()> passed{};
constinit std::atomic<bool> hooked{false};
constinit std::atomic<bool> has_failure{false};
constinit char failure[512] = "";

class Text {
 public:
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int added = std::vsnprintf(text_ + size_, sizeof text_ - size_, format, arguments);
    va_end(arguments);
    size_ = std::min(sizeof text_ - 1, size_ + std::max(added, 0));
  }

  // Whole numbers, so that the program's locale changes nothing.
  void add_copies(const Tally& tally) {
    const uint64_t bytes = tally.bytes;
    const unsigned scale = bytes >> 30U != 0 ? 3 : (bytes >> 20U != 0 ? 2 : 1);
    const auto tenths = static_cast<unsigned long long>(bytes >> (10 * scale - 10)) * 10 >> 10U;
    const auto copies = static_cast<unsigned long long>(tally.copies);
    add("%llu %s, %llu.%llu %ciB", copies, copies == 1 ? "copy" : "copies", tenths / 10,
        tenths % 10, " KMG"[scale]);
  }

  // In one piece, so that the reports of several processes do not mix.
  void print() const {
    for (const int file : {STDERR_FILENO, stderr_copy}) {
      struct stat now{};
      if (fstat(file, &now) != 0 || now.st_dev != stderr_file.st_dev ||
          now.st_ino != stderr_file.st_ino) {
        continue;
      }
      while (write(file, text_, size_) < 0 && errno == EINTR) {
      }
      return;
    }
  }

 private:
  char text_[4096];
  size_t size_ = 0;
};

const char* why_nothing(bool any_passed) {
  if (any_passed) return "every copy was passed on";
  if (hooked) return "it made no copy between host and device";
  return loaded_driver() != nullptr
             ? "none of its calls to the CUDA driver came through the preload library"
             : "this process did not load the CUDA driver";
}

void describe(Text& text, bool any_taken, bool any_passed) {
  text.add("pykernels: %s (pid %d)", program_invocation_short_name, static_cast<int>(getpid()));
  any_taken ? text.add(":\n") : text.add(": took nothing, since %s.\n", why_nothing(any_passed));
  for (const bool upload : {true, false}) {
    const Tally& tally = taken[upload];
    if (tally.copies == 0) continue;
    text.add("pykernels:   took ");
    text.add_copies(tally);
    const unsigned long long tenths = tally.bytes * 10 / std::max<uint64_t>(tally.nanoseconds, 1);
    text.add(", %s the device at %llu.%llu GB/s\n", upload ? "to" : "from", tenths / 10,
             tenths % 10);
  }
  for (size_t reason = 0; reason < passed.size(); ++reason) {
    if (passed[reason].copies == 0) continue;
    text.add("pykernels:   passed on ");
    text.add_copies(passed[reason]);
    text.add(": %s\n", kReasons[reason]);
  }
  if (has_failure) text.add("pykernels:   the failure: %s\n", failure);
}

[[gnu::constructor]] void begin() {
  const char* setting = std::getenv("PYKERNELS_REPORT");
  if (setting == nullptr || same_text(setting, "") || same_text(setting, "0")) return;
  if (__register_atfork == nullptr || fstat(STDERR_FILENO, &stderr_file) != 0) return;
  wanted = true;
  const char* command = std::getenv("PYKERNELS_REPORT_PID");
  // Compared as text, since recent glibc gives strtol a name that musl lacks.
  char pid[16];
  std::snprintf(pid, sizeof pid, "%d", static_cast<int>(getpid()));
  always = command == nullptr || same_text(command, pid);
  constexpr int kOutOfTheWay = 200;
  const int saved = errno;
  stderr_copy = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, kOutOfTheWay);
  errno = saved;
  const auto in_child = [] {
    always = false;
    for (Tally& tally : taken) tally.clear();
    for (Tally& tally : passed) tally.clear();
    // A daemon closes its stderr, and our copy would keep the reader of that pipe waiting.
    struct stat now{};
    if (fstat(stderr_copy, &now) == 0 && now.st_dev == stderr_file.st_dev &&
        now.st_ino == stderr_file.st_ino) {
      close(stderr_copy);
    }
    stderr_copy = -1;
  };
  __register_atfork(nullptr, nullptr, in_child, nullptr);
}

[[gnu::destructor]] void finish() {
  const auto counted = [](const Tally& tally) { return tally.copies != 0; };
  const bool any_taken = std::ranges::any_of(taken, counted);
  const bool any_passed = std::ranges::any_of(passed, counted);
  if (!wanted || !(always || any_taken || any_passed)) return;
  // A reader that has left must not change the exit status.
  sigset_t pipe_signal;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  sigset_t earlier;
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &earlier);
  Text text;
  describe(text, any_taken, any_passed);
  text.print();
  const timespec at_once{};
  sigtimedwait(&pipe_signal, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &earlier, nullptr);  // the program's output is yet to be flushed
}

}  // namespace

bool reporting() { return wanted; }

uint64_t nanoseconds_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

void note_taken(bool upload, size_t bytes, uint64_t nanoseconds) {
  Tally& tally = taken[upload];
  ++tally.copies;
  tally.bytes += bytes;
  tally.nanoseconds += nanoseconds;
}

void note_passed(Reason reason, size_t bytes) {
  Tally& tally = passed[static_cast<size_t>(reason)];
  ++tally.copies;
  tally.bytes += bytes;
}

void note_failure(const char* message) {
  if (message != nullptr && !has_failure.exchange(true)) {
    std::snprintf(failure, sizeof failure, "%s", message);
  }
}

void note_hooked() { hooked.store(true, std::memory_order_relaxed); }

}  // namespace pk::preload
