// The fault sweep. A script is an ordinary use of the library, whose calls under test are marked
// with TRY. It runs with their first backend call failing, then their second, and so on until no
// failure is met; likewise with host allocations and thread starts; each once, and for good.
//
// A marked call must succeed, or give the injected error with a message. It is then made again with
// all well, and the script goes on to its own checks. After each run the pools' books must be in
// order, and nothing may have leaked.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "support/support.h"

// A test on sim, in a process of its own, whose body calls `sweep`.
#define SWEEP(name)                                                         \
  static void name##_body();                                                \
  static const bool name##_is_listed = ::pk::test::list_sweep(name##_body); \
  TEST(name) { ::pk::test::run_sweep(name##_body); }                        \
  static void name##_body()

// A public call within `attempt`. Nothing else in its statement may allocate.
#define CALL(function, ...) (::pk::test::Exposure(#function), function(__VA_ARGS__))
#define TRY(...) ::pk::test::attempt([&] { return CALL(__VA_ARGS__); })

namespace pk::test {

void sweep(const std::function<void()>& script);
// Each run is the first use of the library in its process. For an ordinary TEST.
void sweep_first_use(const std::vector<std::string>& settings, const std::function<void()>& script);

// Runs calls that fail as one. If they do, `after_failure` comes before their second run.
void attempt(const std::function<pk_status()>& calls,
             const std::function<void()>& after_failure = {});

// Runs every SWEEP's scripts once, with no failure, and gives the functions that they put to test.
std::set<std::string> swept_functions();

bool list_sweep(void (*body)()) noexcept;
void run_sweep(void (*body)());

class Exposure {
 public:
  explicit Exposure(const char* function);
  ~Exposure();
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;

 private:
  bool was_sheltered_;
};

}  // namespace pk::test
