// Eight threads do random things to shared pools and streams, and a model says what they must see.
// A seed fixes each thread's random numbers, but not how the threads interleave, so a failure may
// take some runs to come again.
//
// PK_TEST_SEED is the first seed. With PK_TEST_SECONDS, seed follows seed for that long.
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <optional>

#include "model/actor.h"

namespace pk::test::model {
namespace {

constexpr int kThreads = 8;

// Small contents give the most calls to race, and large ones are staged.
constexpr std::array<Scale, 4> kRounds = {{{300, 4 * kKiB, 0},
                                           {300, 16 * kKiB, 8 * kMiB},
                                           {150, 512 * kKiB, 6 * kMiB},
                                           {80, kLargestContents, 0}}};

std::optional<uint64_t> setting(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return std::nullopt;
  return std::stoull(text);
}

void play(uint64_t seed, Totals& totals) {
  const Note note("PK_TEST_SEED=", seed);
  Random random(seed);
  World world(totals);
  for (const Scale& scale : kRounds) {
    const Mix mix = Actor::random_mix(world, scale, random);
    const uint64_t first = random.below(UINT32_MAX);
    run_threads(kThreads, [&](int index) {
      const Note thread_note("PK_TEST_SEED=", seed, ", round ", &scale - kRounds.data());
      Actor(world, mix, index, first + static_cast<uint64_t>(index)).run();
    });
    world.audit(random);
  }
  const Mix last = Actor::random_mix(world, kRounds.back(), random);
  Actor(world, last, 0, seed).clear_world();
  world.audit(random);
  world.check_empty();
  const char* violation = on_sim() ? pk_sim_take_violation() : nullptr;
  if (violation != nullptr) fail_check(__FILE__, __LINE__, violation);
}

void play_until_all_has_happened(uint64_t first) {
  constexpr uint64_t kMostSeeds = 20;
  Totals totals;
  for (uint64_t seed = first; seed < first + kMostSeeds && !totals.missing().empty(); ++seed) {
    play(seed, totals);
  }
  CHECK_EQ(totals.missing(), "");
}

// Each seed is printed before it runs, for a failure that ends the process.
void soak(uint64_t seed, std::chrono::seconds duration) {
  const auto end = std::chrono::steady_clock::now() + duration;
  const unsigned watchdog_seconds = alarm(0);
  Totals totals;
  std::cout << "seeds";
  do {
    alarm(watchdog_seconds);
    std::cout << ' ' << seed << std::flush;
    play(seed++, totals);
  } while (std::chrono::steady_clock::now() < end);
  std::cout << '\n' << totals.text() << '\n' << std::flush;
}

TEST(blocks_counters_and_limits_stay_right_whatever_threads_streams_and_devices_do) {
  const std::optional<uint64_t> seed = setting("PK_TEST_SEED");
  if (const auto seconds = setting("PK_TEST_SECONDS")) {
    return soak(seed.value_or(std::random_device()()), std::chrono::seconds(*seconds));
  }
  in_fresh_process({kFourThreads}, [&] { play_until_all_has_happened(seed.value_or(1)); });
}

}  // namespace
}  // namespace pk::test::model
