// Counts the program's calls and their time, and prints that when the process exits.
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
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>

#include "loader.h"
#include "totals.h"

// What pthread_atfork calls in glibc. It is named here so that it can be weak, as loader.h asks.
extern "C" [[gnu::weak, gnu::visibility("default")]] int
__register_atfork(  // NOLINT(bugprone-reserved-identifier)
    void (*before)(), void (*in_parent)(), void (*in_child)(), void* library);

namespace pk::preload {
namespace {

enum class Mode : uint8_t { unread, silent, report, observe };

constinit std::atomic<Mode> known_mode{Mode::unread};
// Whether to report even that nothing happened. The command's children are spared that.
constinit bool always = false;
// Some programs close stderr before we come to write.
constinit int stderr_copy = -1;
constinit struct stat stderr_file{};

constinit Totals totals;
constinit std::atomic<bool> hooked{false};
constinit std::atomic<bool> has_failure{false};
constinit char failure[512] = "";

// The latest pageable end with each hash, and how many copies in a row have had it.
struct Recent {
  std::atomic<uint64_t> key{0};
  std::atomic<uint32_t> copies{0};
};
constinit std::array<Recent, 256> recent{};

bool is_set(const char* name) {
  const char* setting = std::getenv(name);
  return setting != nullptr && !same_text(setting, "") && !same_text(setting, "0");
}

Mode mode() {
  if (known_mode.load(std::memory_order_relaxed) == Mode::unread) [[unlikely]] {
    const Mode unless_observing = is_set("PYKERNELS_REPORT") ? Mode::report : Mode::silent;
    known_mode = is_set("PYKERNELS_OBSERVE") ? Mode::observe : unless_observing;
  }
  return known_mode.load(std::memory_order_relaxed);
}

bool is_stderr(int file) {
  struct stat now{};
  return fstat(file, &now) == 0 && now.st_dev == stderr_file.st_dev &&
         now.st_ino == stderr_file.st_ino;
}

// Whether the parent process was itself started with a request for a report.
bool parent_reports() {
  char text[4096];
  std::snprintf(text, sizeof text, "/proc/%d/environ", static_cast<int>(getppid()));
  const int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  char entry[32];  // the start of the present one
  size_t length = 0;
  bool found = false;
  for (ssize_t got = 0; !found && (got = read(file, text, sizeof text)) > 0;) {
    for (const char letter : std::span(text, got)) {
      entry[length] = letter;
      found |= letter == '\0' &&
               (same_text(entry, "PYKERNELS_REPORT=1") || same_text(entry, "PYKERNELS_OBSERVE=1"));
      length = letter == '\0' ? 0 : std::min(length + 1, sizeof entry - 1);
    }
  }
  close(file);
  return found;
}

bool is_the_command() {
  const char* command = std::getenv("PYKERNELS_REPORT_PID");
  if (command == nullptr) return !parent_reports();
  // Compared as text, since recent glibc gives strtol a name that musl lacks.
  char pid[16];
  std::snprintf(pid, sizeof pid, "%d", static_cast<int>(getpid()));
  return same_text(command, pid);
}

void start_afresh_in_child() {
  always = false;
  std::construct_at(&totals)->started = nanoseconds_now();
  // A daemon closes its stderr, and our copy would keep the reader of that pipe waiting.
  if (is_stderr(stderr_copy)) close(stderr_copy);
  stderr_copy = -1;
}

[[gnu::constructor]] void begin() {
  const int saved = errno;
  if (reporting() && __register_atfork != nullptr && fstat(STDERR_FILENO, &stderr_file) == 0) {
    totals.started = nanoseconds_now();
    always = is_the_command();
    constexpr int kOutOfTheWay = 200;
    stderr_copy = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, kOutOfTheWay);
    __register_atfork(nullptr, nullptr, start_afresh_in_child, nullptr);
  }
  errno = saved;
}

// In one piece, so that the reports of several processes do not mix.
void print() {
  char text[4096];
  const size_t size = describe(totals, hooked, failure, text);
  const int file = is_stderr(STDERR_FILENO) ? STDERR_FILENO : stderr_copy;
  while (is_stderr(file) && write(file, text, size) < 0 && errno == EINTR) {
  }
}

[[gnu::destructor]] void finish() {
  const auto counted = [](const Tally& tally) { return tally.calls != 0; };
  if (totals.started == 0 || !(always || std::ranges::any_of(totals.spent, counted))) return;
  // A reader that has left must not change the exit status.
  sigset_t pipe_signal;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  sigset_t earlier;
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &earlier);
  print();
  const timespec at_once{};
  sigtimedwait(&pipe_signal, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &earlier, nullptr);  // the program's output is yet to be flushed
}

}  // namespace

bool reporting() { return mode() != Mode::silent; }
bool observing() { return mode() == Mode::observe; }

uint64_t nanoseconds_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

void note_time(Activity activity, uint64_t nanoseconds, size_t bytes) {
  if (reporting()) totals[activity].add(1, bytes, nanoseconds);
}

void note_pageable(uintptr_t address, size_t bytes) {
  // Pinning and unpinning take 55 ms a GiB, and one core's copy about 90 ms more than a pinned one.
  // But malloc too gives an address again, so it takes more than one return to suggest a buffer.
  constexpr uint32_t kOften = 8;
  if (!reporting()) return;
  const uint64_t key = (address + (bytes << 20U)) * 0x9E3779B97F4A7C15;
  Recent& seen = recent[key >> 56U];
  if (seen.key.exchange(key) != key) seen.copies = 0;
  if (++seen.copies >= kOften) totals.reuses_buffers = true;
}

void note_taken(bool upload, size_t bytes, uint64_t nanoseconds) {
  totals.taken[upload].add(1, bytes, nanoseconds);
  note_time(Activity::taken_copy, nanoseconds, bytes);
}

void note_passed(Reason reason, size_t bytes, uint64_t nanoseconds, size_t copies) {
  totals[reason].add(copies, bytes, nanoseconds);
  note_time(Activity::passed_copy, nanoseconds, bytes);
}

void note_failure(const char* message) {
  if (message != nullptr && !has_failure.exchange(true)) {
    std::snprintf(failure, sizeof failure, "%s", message);
  }
}

void note_hooked() { hooked.store(true, std::memory_order_relaxed); }

}  // namespace pk::preload
