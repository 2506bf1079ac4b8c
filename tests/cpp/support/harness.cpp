#include "support/harness.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <stdexcept>
#include <thread>

namespace pk::test {
namespace {

// Far above the slowest test under a sanitizer on a busy machine.
constexpr unsigned kDefaultTimeoutSeconds = 180;
// With this flag the arguments are a test's name and the number of its in_fresh_process call.
constexpr const char* kFreshFlag = "--fresh";
constexpr int kSkippedStatus = 77;

struct Test {
  std::string name;
  void (*body)();
};

struct Skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The values are a child's exit status.
enum class Verdict : uint8_t { passed = 0, failed = 1, skipped = kSkippedStatus };

struct Outcome {
  Verdict verdict = Verdict::passed;
  std::string detail;
};

template <class T>
std::vector<T>& all() {
  static std::vector<T> items;
  return items;
}

thread_local std::vector<std::string> notes;
const char* current_test = "";
int fresh_calls = 0;        // made so far by the current test
int wanted_fresh_call = 0;  // nonzero only in a fresh process

void write_out(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDOUT_FILENO, text.data(), text.size());
}

// An alarm needs no thread, so tests can count the library's threads and fork freely.
void start_watchdog() {
  std::signal(SIGALRM, [](int) {
    write_out("HUNG ");
    write_out(current_test);
    write_out("\n");
    _exit(EXIT_FAILURE);
  });
  const char* setting = std::getenv("PK_TEST_TIMEOUT");
  alarm(setting ? static_cast<unsigned>(std::stoul(setting)) : kDefaultTimeoutSeconds);
}

Outcome attempt(const std::function<void()>& body) {
  try {
    body();
    return {};
  } catch (const Skipped& skipped) {
    return {Verdict::skipped, skipped.what()};
  } catch (const std::exception& failure) {
    return {Verdict::failed, failure.what()};
  }
}

Outcome run_checked(const std::function<void()>& body) {
  start_watchdog();
  Outcome outcome = attempt(body);
  for (const auto check : all<void (*)()>()) {
    const Outcome after = attempt(check);
    if (after.verdict != Verdict::failed) continue;
    outcome.detail = outcome.verdict == Verdict::failed ? outcome.detail + "\n  " : "";
    outcome.detail += after.detail;
    outcome.verdict = Verdict::failed;
  }
  return outcome;
}

int run_as_child(const std::function<void()>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Outcome outcome = run_checked(body);
  write_out(outcome.detail);
  return static_cast<int>(outcome.verdict);
}

// Starts a child that writes to `output`, and makes its outcome the caller's.
void supervise(const std::function<pid_t(int output)>& start) {
  std::array<int, 2> ends{};
  CHECK_EQ(pipe(ends.data()), 0);
  const pid_t child = start(ends[1]);
  close(ends[1]);
  std::string output;
  std::array<char, 4096> piece{};
  for (ssize_t got = 0; (got = read(ends[0], piece.data(), piece.size())) != 0;) {
    CHECK(got > 0 || errno == EINTR);
    if (got > 0) output.append(piece.data(), static_cast<size_t>(got));
  }
  close(ends[0]);
  int status = 0;
  CHECK_EQ(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kSkippedStatus) skip(output);
  if (status != 0 || !output.empty()) {
    fail_check(__FILE__, __LINE__, "a child had wait status " + show(status) + ": " + output);
  }
}

std::vector<char*> as_argv(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(std::vector<std::string> settings) {
  for (char** entry = environ; *entry; ++entry) {
    const std::string inherited = *entry;
    const std::string prefix = inherited.substr(0, inherited.find('=') + 1);
    if (std::ranges::none_of(settings, [&](auto& set) { return set.starts_with(prefix); })) {
      settings.push_back(inherited);
    }
  }
  return settings;
}

bool is_selected(const std::string& name, const std::vector<std::string>& words) {
  bool any_wanted = false;
  bool wanted = false;
  for (const std::string& word : words) {
    if (word.starts_with('-')) {
      if (name.find(word.substr(1)) != std::string::npos) return false;
    } else {
      any_wanted = true;
      wanted = wanted || name.find(word) != std::string::npos;
    }
  }
  return wanted || !any_wanted;
}

// Reached only if the test ends before the wanted call, which exits.
int run_fresh(const std::string& name, int call) {
  wanted_fresh_call = call;
  current_test = name.c_str();
  return run_as_child([&] {
    const auto test = std::ranges::find(all<Test>(), name, &Test::name);
    CHECK(test != all<Test>().end());
    test->body();
    fail_check(__FILE__, __LINE__, "the test took another path in the fresh process");
  });
}

int run_selected(const std::vector<std::string>& words) {
  const bool only_list = std::ranges::count(words, "--list") > 0;
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  for (const Test& test : all<Test>()) {
    if (!is_selected(test.name, words)) continue;
    // The name comes first, so that a crash shows where it was.
    write_out(test.name + (only_list ? "\n" : " ... "));
    if (only_list) continue;
    current_test = test.name.c_str();
    fresh_calls = 0;
    const Outcome outcome = run_checked(test.body);
    if (outcome.verdict == Verdict::passed) {
      ++passed;
      write_out("ok\n");
    } else if (outcome.verdict == Verdict::skipped) {
      ++skipped;
      write_out("SKIP (" + outcome.detail + ")\n");
    } else {
      ++failed;
      write_out("FAIL\n  " + outcome.detail + "\n");
    }
  }
  if (only_list) return EXIT_SUCCESS;
  write_out(show(passed) + " passed, " + show(failed) + " failed, " + show(skipped) + " skipped\n");
  return failed == 0 && passed + skipped > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

bool add(const char* file, const char* name, void (*body)()) noexcept {
  std::string topic = std::filesystem::path(file).stem();
  if (topic.starts_with("test_")) topic.erase(0, topic.find('_') + 1);
  all<Test>().push_back({topic + "." + name, body});
  return true;
}

bool after_each(void (*check)()) noexcept {
  all<void (*)()>().push_back(check);
  return true;
}

void fail_check(const char* file, int line, const std::string& what) {
  std::string message = std::filesystem::path(file).filename();
  message += ":" + show(line) + ": " + what;
  for (const std::string& note : notes) message += " [" + note + "]";
  throw std::runtime_error(message);
}

void skip(const std::string& reason) { throw Skipped(reason); }

void Note::push(std::string text) { notes.push_back(std::move(text)); }
Note::~Note() { notes.pop_back(); }

void run_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::exception_ptr> failures(static_cast<size_t>(count));
  std::vector<std::thread> threads;
  threads.reserve(failures.size());
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      try {
        body(index);
      } catch (...) {
        failures[static_cast<size_t>(index)] = std::current_exception();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

void in_forked_child(const std::function<void()>& body) {
  supervise([&](int output) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) return child;
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    _exit(run_as_child(body));
  });
}

void in_fresh_process(const std::vector<std::string>& settings, const std::function<void()>& body) {
  ++fresh_calls;
  if (fresh_calls == wanted_fresh_call) std::exit(run_as_child(body));
  if (wanted_fresh_call != 0) return;

  std::vector<std::string> words = {"pk_tests", kFreshFlag, current_test, show(fresh_calls)};
  std::vector<std::string> environment = environment_with(settings);
  supervise([&](int output) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    pid_t child = 0;
    const int error =
        posix_spawn(&child, std::filesystem::read_symlink("/proc/self/exe").c_str(), &actions,
                    nullptr, as_argv(words).data(), as_argv(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    CHECK_EQ(error, 0);
    return child;
  });
}

}  // namespace pk::test

#ifdef __SANITIZE_THREAD__
// Otherwise every fresh process would sleep for a second as it exits.
extern "C" const char* __tsan_default_options() { return "atexit_sleep_ms=0"; }
#endif

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 3 && words[0] == pk::test::kFreshFlag) {
    return pk::test::run_fresh(words[1], std::stoi(words[2]));
  }
  return pk::test::run_selected(words);
}
