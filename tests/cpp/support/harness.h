// A small test harness. `pk_tests [--list] [WORD | -WORD]...` runs the tests whose "file.name"
// holds any WORD and no -WORD. PK_TEST_TIMEOUT sets the seconds after which a test counts as hung,
// and PK_TEST_SEED the seed of the pools' random test.
#pragma once

#include <functional>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define TEST(name)                                                              \
  static void name();                                                           \
  static const bool name##_is_added = ::pk::test::add(__FILE__, #name, (name)); \
  static void name()

// A failed check ends the test. On other threads, use them only under run_threads.
#define CHECK(...) \
  ((__VA_ARGS__) ? void() : ::pk::test::fail_check(__FILE__, __LINE__, #__VA_ARGS__))
#define CHECK_EQ(actual, expected) \
  ::pk::test::check_equal((actual), (expected), __FILE__, __LINE__, #actual " == " #expected)
#define SKIP(reason) ::pk::test::skip(reason)

namespace pk::test {

bool add(const char* file, const char* name, void (*body)()) noexcept;
// Adds a check that runs after every test, even a failed one.
bool after_each(void (*check)()) noexcept;

[[noreturn]] void fail_check(const char* file, int line, const std::string& what);
[[noreturn]] void skip(const std::string& reason);

template <class T>
std::string show(const T& value) {
  std::ostringstream text;
  if constexpr (std::is_enum_v<T>) {
    text << static_cast<long long>(value);
  } else if constexpr (std::is_integral_v<T>) {
    text << +value;
  } else if constexpr (requires { text << value; }) {
    text << value;
  } else {
    text << "(a value)";
  }
  return text.str();
}

template <class T>
constexpr bool kIsNumber =
    std::is_integral_v<T> && !std::is_same_v<T, bool> && !std::is_same_v<T, char>;

template <class A, class B>
void check_equal(const A& actual, const B& expected, const char* file, int line, const char* text) {
  bool equal = false;
  if constexpr (kIsNumber<A> && kIsNumber<B>) {
    equal = std::cmp_equal(actual, expected);
  } else {
    equal = actual == expected;
  }
  if (!equal) {
    fail_check(file, line, std::string(text) + ": got " + show(actual) + ", not " + show(expected));
  }
}

// While it lives, this thread's failures mention its parts: `Note note("size ", n);`.
class Note {
 public:
  template <class... Parts>
  explicit Note(const Parts&... parts) {
    push((show(parts) + ...));
  }
  ~Note();
  Note(const Note&) = delete;
  Note& operator=(const Note&) = delete;

 private:
  static void push(std::string text);
};

// Runs body(0) to body(count - 1) on a new thread each, and passes on the first failure.
void run_threads(int count, const std::function<void(int)>& body);

// Runs `body` in a forked child, which then ends without exit handlers.
void in_forked_child(const std::function<void()>& body);

// Runs `body` in a new run of this program, with the "NAME=value" settings added to its
// environment. That run starts the test from its top, skips the other such calls, and leaves by
// exit() after `body`. It must succeed and print nothing.
void in_fresh_process(const std::vector<std::string>& settings, const std::function<void()>& body);

}  // namespace pk::test
