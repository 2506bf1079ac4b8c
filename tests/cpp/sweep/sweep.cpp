#include "sweep/sweep.h"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "support/host_faults.h"
#include "support/pool_audit.h"

namespace pk::test {
namespace {

struct Fault {
  const char* name;
  std::optional<Resource> resource;  // none for the backend's calls
  pk_status code;
  bool for_good;

  uint64_t chances() const {
    return resource ? requests_for(*resource) : pk_sim_count(PK_SIM_CALLS);
  }
  uint64_t strikes() const {
    return resource ? refusals_of(*resource) : pk_sim_count(PK_SIM_FAILURES);
  }
  // An `nth` of 0 ends it.
  void set(uint64_t nth) const {
    if (resource) return refuse(*resource, nth, for_good);
    for_good&& nth != 0 ? pk_sim_die_at_call(nth, code) : pk_sim_fail_call(nth, code, 0);
  }
};

constexpr std::array<Fault, 7> kFaults = {{
    {"a driver error at call ", {}, kDriverError, false},
    {"a full device at call ", {}, PK_ERROR_OUT_OF_MEMORY, false},
    {"a dead device from call ", {}, kDriverError, true},
    {"no host memory at request ", Resource::memory, PK_ERROR_OUT_OF_MEMORY, false},
    {"no host memory from request ", Resource::memory, PK_ERROR_OUT_OF_MEMORY, true},
    {"no thread at start ", Resource::threads, PK_ERROR_OUT_OF_MEMORY, false},
    {"no threads from start ", Resource::threads, PK_ERROR_OUT_OF_MEMORY, true},
}};

// One run of a script.
struct Trial {
  const Fault* fault = nullptr;
  uint64_t countdown = 0;  // 0 once all is well again
  bool struck = false;
};

Trial trial;
const char* latest_function = "";
std::set<std::string>* rehearsed = nullptr;

std::vector<void (*)()>& sweeps() {
  static std::vector<void (*)()> bodies;
  return bodies;
}

// The first three vary with the timing of a first use.
constexpr std::array kHoldingNames = {"host allocations", "events",       "files",      "streams",
                                      "device bytes",     "pinned bytes", "pages",      "mappings",
                                      "device addresses", "mapped bytes", "live blocks"};
constexpr size_t kFirstSteadyHolding = 3;
using Holdings = std::array<int64_t, kHoldingNames.size()>;

// Trimming comes before the queued work runs, so a block given back too early shows.
Holdings settle() {
  trim_and_audit_pools();
  pk_sim_drain();
  const int64_t blocks = trim_and_audit_pools();
  if (const char* violation = pk_sim_take_violation()) fail_check(__FILE__, __LINE__, violation);
  const auto count = [](int counter) { return static_cast<int64_t>(pk_sim_count(counter)); };
  return {live_allocations(),
          count(PK_SIM_EVENTS),
          std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}),
          count(PK_SIM_STREAMS),
          count(PK_SIM_DEVICE_BYTES),
          count(PK_SIM_PINNED_BYTES),
          count(PK_SIM_PAGES),
          count(PK_SIM_MAPPINGS),
          count(PK_SIM_RESERVED_ADDRESSES),
          mapped_bytes(),
          blocks};
}

Holdings run(const std::function<void()>& script, const Fault* fault = nullptr, uint64_t nth = 0) {
  trial = {fault, nth, false};
  script();
  return settle();
}

// ThreadSanitizer makes a run many times slower, and the other builds leave out no turn.
#ifdef __SANITIZE_THREAD__
constexpr uint64_t kTurnStep = 5;
#else
constexpr uint64_t kTurnStep = 1;
#endif

// Calls `strikes` for each fault and each turn, until it says that the turn never came.
void for_each_failure(const std::function<bool(const Fault&, uint64_t)>& strikes) {
  for (const Fault& fault : kFaults) {
    for (uint64_t nth = 1;; nth += kTurnStep) {
      const Note note(fault.name, nth);
      if (!strikes(fault, nth)) break;
    }
  }
}

// Caches grow now and then, and workers let go late. A leak is what grows at every run.
class Growth {
 public:
  explicit Growth(const Holdings& start) : latest_(start) { least_.fill(INT64_MAX); }

  void add(const Holdings& now) {
    for (size_t i = 0; i < now.size(); ++i) least_[i] = std::min(least_[i], now[i] - latest_[i]);
    latest_ = now;
  }
  // The latest destroyed pools are kept for a while, and a call that makes one may be made twice.
  std::string beyond(const Growth& usual) const {
    for (size_t i = 0; i < least_.size(); ++i) {
      if (least_[i] > 2 * std::max<int64_t>(usual.least_[i], 0)) {
        return show(least_[i]) + " " + kHoldingNames[i];
      }
    }
    return "";
  }

 private:
  Holdings latest_;
  Holdings least_{};
};

class Armed {
 public:
  Armed() { trial.fault->set(trial.countdown); }
  ~Armed() { trial.fault->set(0); }
  Armed(const Armed&) = delete;
  Armed& operator=(const Armed&) = delete;
};

}  // namespace

Exposure::Exposure(const char* function) {
  latest_function = function;
  if (rehearsed != nullptr) rehearsed->insert(function);
  was_sheltered_ = shelter_thread(false);
}

Exposure::~Exposure() { shelter_thread(was_sheltered_); }

void attempt(const std::function<pk_status()>& calls, const std::function<void()>& after_failure) {
  if (trial.countdown != 0) {
    const Fault& fault = *trial.fault;
    pk_transfer_query(nullptr);  // a message that a failure must replace
    const std::string before = pk_last_error();
    const uint64_t chances = fault.chances();
    const uint64_t strikes = fault.strikes();
    const pk_status status = (Armed(), calls());
    const bool struck = fault.strikes() != strikes;
    trial.struck |= struck;
    trial.countdown -= std::min(trial.countdown - 1, fault.chances() - chances);
    if (struck && (!fault.for_good || status != PK_SUCCESS)) trial.countdown = 0;
    if (status == PK_SUCCESS) return;

    const std::string message = pk_last_error();
    const Note note(latest_function, " gave ", status, ": ", message);
    CHECK(struck && status == fault.code && message != before && message.ends_with('.'));
    CHECK(fault.resource != Resource::threads || latest_function == std::string("pk_share"));
    audit_pools();
    if (after_failure) after_failure();
  }
  if (const pk_status status = calls(); status != PK_SUCCESS) {
    fail_check(__FILE__, __LINE__,
               latest_function + (" gave " + show(status)) + " with all well: " + pk_last_error());
  }
}

void sweep(const std::function<void()>& script) {
  constexpr int kUsualRuns = 3;
  // More than the quarantine of destroyed pools holds: it grows while larger ones replace smaller.
  constexpr int kRunsThatShowALeak = 130;
  Growth usual(run(script));
  if (rehearsed != nullptr) return;
  for (int i = 0; i < kUsualRuns; ++i) usual.add(run(script));
  Holdings latest = settle();
  for_each_failure([&](const Fault& fault, uint64_t nth) {
    Growth growth(latest);
    for (int runs = 1;; ++runs) {
      growth.add(latest = run(script, &fault, nth));
      const std::string leak = growth.beyond(usual);
      if (leak.empty()) return trial.struck;
      if (runs == kRunsThatShowALeak) fail_check(__FILE__, __LINE__, "each run leaks " + leak);
    }
  });
}

void sweep_first_use(const std::vector<std::string>& settings,
                     const std::function<void()>& script) {
  need_sim();
  in_fresh_process(settings, [&] {
    struct Findings {
      Holdings usual;
      bool struck;
    };
    void* shared =
        mmap(nullptr, sizeof(Findings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    Findings& found = *static_cast<Findings*>(shared);
    shelter_thread(true);
    in_forked_child([&] { found.usual = run(script); });
    for_each_failure([&](const Fault& fault, uint64_t nth) {
      in_forked_child([&] {
        const Holdings left = run(script, &fault, nth);
        for (size_t i = kFirstSteadyHolding; i < left.size(); ++i) {
          const Note note(left[i], " ", kHoldingNames[i], ", and usually ", found.usual[i]);
          CHECK(left[i] <= found.usual[i]);
        }
        found.struck = trial.struck;
      });
      return found.struck;
    });
  });
}

std::set<std::string> swept_functions() {
  std::set<std::string> functions;
  rehearsed = &functions;
  for (const auto body : sweeps()) body();
  rehearsed = nullptr;
  return functions;
}

bool list_sweep(void (*body)()) noexcept {
  sweeps().push_back(body);
  return true;
}

void run_sweep(void (*body)()) {
  need_sim();
  in_fresh_process({kFourThreads}, [&] {
    shelter_thread(true);
    body();
  });
}

}  // namespace pk::test
