// NUMA placement, on the description of a machine with several nodes.
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include "base/numa.h"
#include "support/support.h"

namespace pk::test {
namespace {

cpu_set_t set_of(const std::vector<int>& numbers) {
  cpu_set_t cpus{};
  for (const int number : numbers) CPU_SET(number, &cpus);
  return cpus;
}

TEST(workers_keep_to_the_devices_node_if_it_has_enough_of_the_allowed_cpus) {
  const auto folder = std::filesystem::temp_directory_path() / ("pk-numa-" + show(getpid()));
  for (const auto& [node, cpus] :
       {std::pair{"node0", "0-1,4-5"}, {"node2", "2,3,6-7"}, {"node3", ""}}) {
    std::filesystem::create_directories(folder / node);
    std::ofstream(folder / node / "cpulist") << cpus << '\n';
  }
  std::ofstream(folder / "online") << "0,2-3\n";
  const NumaNodes nodes(folder);
  std::filesystem::remove_all(folder);
  const cpu_set_t allowed = set_of({1, 2, 3, 4, 5, 7});
  const auto gives = [&](int node, size_t threads, const cpu_set_t& expected) {
    const cpu_set_t found = nodes.cpus_near(node, allowed, threads);
    return CPU_EQUAL(&found, &expected);
  };
  CHECK(gives(0, 3, set_of({1, 4, 5})) && gives(2, 2, set_of({2, 3, 7})));
  CHECK(gives(0, 4, allowed));
  for (const int without_cpus : {-1, 1, 3, 9}) CHECK(gives(without_cpus, 1, allowed));
}

TEST(slots_prefer_the_devices_node) {
  void* page = mmap(nullptr, kMiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto policy = [&] {
    int mode = -1;
    syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, page, long{MPOL_F_ADDR});
    return mode;
  };
  if (policy() != MPOL_DEFAULT) SKIP("needs memory policies, and none set");
  prefer_node(page, kMiB, -1);
  CHECK_EQ(policy(), MPOL_DEFAULT);
  prefer_node(page, kMiB, 0);
  CHECK_EQ(policy(), MPOL_PREFERRED);
  munmap(page, kMiB);
}

TEST(a_thread_takes_faults_under_the_callers_policy_and_then_has_its_own_again) {
  const auto mode = [] {
    int found = -1;
    syscall(SYS_get_mempolicy, &found, nullptr, 0UL, nullptr, 0UL);
    return found;
  };
  if (mode() != MPOL_DEFAULT) SKIP("the memory policy cannot be read, or is set already");
  const PagePolicy local;
  std::optional<PagePolicy> spread;
  std::thread([&] {
    const unsigned long nodes = ~0UL;
    CHECK(syscall(SYS_set_mempolicy, long{MPOL_INTERLEAVE}, &nodes, 2UL) == 0);
    spread.emplace();
  }).join();
  CHECK(spread && spread->interleaves() && !local.interleaves());
  local.apply_to([&] { CHECK(mode() == MPOL_PREFERRED); });
  if (spread) spread->apply_to([&] { CHECK(mode() == MPOL_INTERLEAVE); });
  CHECK(mode() == MPOL_DEFAULT);
}

}  // namespace
}  // namespace pk::test
