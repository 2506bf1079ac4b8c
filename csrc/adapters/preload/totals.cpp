#include "totals.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdio>

#include "loader.h"

namespace pk::preload {
namespace {

// The words for each Reason and each Activity, in their order.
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
    "in a batch, or with attributes",
    "bad arguments, or memory of no known kind",
    "with only one core or thread to use",
    "only observed, and could have been taken",
    "pykernels could not start, or failed",
};
static_assert(kReasons.size() == std::tuple_size_v<decltype(Totals::passed)>);

constexpr std::array kActivities = {
    "copies, taken",
    "copies, passed on",
    "pinning, sped up",
    "pinning, passed on",
    "unpinning, with its waits",
    "allocation on the device",
    "frees on the device, with their waits",
    "waiting for kernels and queued copies",
};
static_assert(kActivities.size() == std::tuple_size_v<decltype(Totals::spent)>);

using Number = unsigned long long;

// It prints only whole numbers, so that the program's locale changes nothing.
class Text {
 public:
  explicit Text(std::span<char> room) : room_(room) {}
  size_t size() const { return size_; }

  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int added = std::vsnprintf(&room_[size_], room_.size() - size_, format, arguments);
    va_end(arguments);
    size_ = std::min(room_.size() - 1, size_ + std::max(added, 0));
  }

  void add_count(const Tally& tally, const char* one, const char* several) {
    add("%llu %s", Number{tally.calls}, tally.calls == 1 ? one : several);
  }

  void add_bytes(uint64_t bytes) {
    const unsigned scale = bytes >> 30U != 0 ? 3 : (bytes >> 20U != 0 ? 2 : 1);
    const Number tenths = Number{bytes >> (10 * scale - 10)} * 10 >> 10U;
    add(", %llu.%llu %ciB", tenths / 10, tenths % 10, " KMG"[scale]);
  }

  void add_copies(const char* verb, const Tally& tally) {
    add("pykernels:   %s ", verb);
    add_count(tally, "copy", "copies");
    add_bytes(tally.bytes);
  }

  void add_seconds(uint64_t nanoseconds, const char* what) {
    const Number thousandths = (nanoseconds + 500'000) / 1'000'000;
    add("pykernels: %5llu.%03llu s  %s", thousandths / 1000, thousandths % 1000, what);
  }

 private:
  std::span<char> room_;
  size_t size_ = 0;
};

const char* why_nothing(Totals& totals, bool hooked) {
  if (observing()) return "it was only observed";
  if (totals[Activity::passed_copy].calls != 0) return "every copy was passed on";
  if (hooked) return "it made no copy between host and device";
  return loaded_driver() != nullptr
             ? "none of its calls to the CUDA driver came through the preload library"
             : "this process did not load the CUDA driver";
}

void add_copies(Text& text, const Totals& totals) {
  for (const bool upload : {true, false}) {
    const Tally& tally = totals.taken[upload];
    if (tally.calls == 0) continue;
    text.add_copies("took", tally);
    const Number tenths = tally.bytes * 10 / std::max<uint64_t>(tally.nanoseconds, 1);
    text.add(", %s the device at %llu.%llu GB/s\n", upload ? "to" : "from", tenths / 10,
             tenths % 10);
  }
  for (size_t reason = 0; reason < kReasons.size(); ++reason) {
    if (totals.passed[reason].calls == 0) continue;
    text.add_copies("passed on", totals.passed[reason]);
    text.add(": %s\n", kReasons[reason]);
  }
}

void add_times(Text& text, const Totals& totals, uint64_t wall) {
  text.add_seconds(wall, "wall time\n");
  for (size_t activity = 0; activity < kActivities.size(); ++activity) {
    const Tally& tally = totals.spent[activity];
    if (tally.calls == 0) continue;
    text.add_seconds(tally.nanoseconds, kActivities[activity]);
    text.add(" (");
    text.add_count(tally, "call", "calls");
    if (tally.bytes != 0) text.add_bytes(tally.bytes);
    text.add(")\n");
  }
}

bool has_one_core() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) == 1;
}

void add_advice(Text& text, Totals& totals, uint64_t wall) {
  const auto advise = [&](const char* advice) {
    text.add("pykernels:   would help: %s\n", advice);
  };
  const bool observed = totals[Reason::observed].calls != 0;
  if (totals[Reason::one_thread].calls != 0 || (observed && has_one_core())) {
    advise("more cores; under mpirun, `--bind-to none` or `--map-by slot:PE=4`");
  } else if (observed) {
    advise("a run without --observe");
  }
  // Every program makes some small copies, so they are named only from 2% of its time.
  if (const Tally& small = totals[Reason::small];
      small.calls >= 100 && small.nanoseconds >= wall / 50) {
    advise("fewer and larger copies, of 2 MiB or more");
  }
  if (totals.reuses_buffers) {
    advise("pk.pin or pk_pin on a buffer that is used again; copies keep meeting one address");
  }
}

}  // namespace

size_t describe(Totals& totals, bool hooked, const char* failure, std::span<char> room) {
  const uint64_t wall = nanoseconds_now() - totals.started;
  Text text(room);
  text.add("pykernels: %s (pid %d)", program_invocation_short_name, static_cast<int>(getpid()));
  if (totals[Activity::taken_copy].calls != 0 || totals[Activity::quick_pinning].calls != 0) {
    text.add(":\n");
  } else {
    text.add(": took nothing, since %s.\n", why_nothing(totals, hooked));
  }
  add_copies(text, totals);
  if (failure[0] != '\0') text.add("pykernels:   the failure: %s\n", failure);
  add_times(text, totals, wall);
  add_advice(text, totals, wall);
  return text.size();
}

}  // namespace pk::preload
