#include "base/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>

#include "base/lock.h"

namespace pk {
namespace {

constexpr int kMostNodes = 63;

// From the kernel's lists, such as "0-7,16-23".
template <class Visit>
void for_each_listed(const std::string& path, int limit, Visit visit) {
  std::ifstream list(path);
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int number = first; number <= last && number < limit; ++number) visit(number);
  }
}

}  // namespace

NumaNodes::NumaNodes(const std::string& folder) {
  for_each_listed(folder + "/online", kMostNodes, [&](int node) {
    cpus_.resize(node + 1);
    for_each_listed(folder + "/node" + std::to_string(node) + "/cpulist", CPU_SETSIZE,
                    [&](int cpu) { CPU_SET(cpu, &cpus_.back()); });
  });
}

cpu_set_t NumaNodes::cpus_near(int node, const cpu_set_t& allowed, size_t threads) const {
  if (node < 0 || node >= std::ssize(cpus_)) return allowed;
  cpu_set_t near;
  CPU_AND(&near, &allowed, &cpus_[node]);
  return static_cast<size_t>(CPU_COUNT(&near)) >= threads ? near : allowed;
}

cpu_set_t cpus_near(int node, const cpu_set_t& allowed, size_t threads) {
  return node < 0 ? allowed : immortal<NumaNodes>().cpus_near(node, allowed, threads);
}

void prefer_node(void* pointer, size_t bytes, int node) noexcept {
  if (node < 0 || node >= kMostNodes) return;
  int policy = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL);
  if (policy != MPOL_DEFAULT) return;
  const uint64_t nodes = uint64_t{1} << node;
  syscall(SYS_mbind, pointer, bytes, long{MPOL_PREFERRED}, &nodes, kMostNodes + 1UL, 0UL);
}

bool PagePolicy::Setting::read() {
  return syscall(SYS_get_mempolicy, &mode, nodes.data(), 8 * sizeof nodes + 1, nullptr, 0UL) == 0;
}

bool PagePolicy::Setting::write() const {
  return syscall(SYS_set_mempolicy, long{mode}, nodes.data(), 8 * sizeof nodes + 1) == 0;
}

PagePolicy::PagePolicy() : known_(setting_.read()) {
  unsigned node = 0;
  if ((setting_.mode == MPOL_DEFAULT || setting_.mode == MPOL_LOCAL) &&
      syscall(SYS_getcpu, nullptr, &node, nullptr) == 0) {
    setting_.mode = MPOL_PREFERRED;
    setting_.nodes.at(node / 64) = 1UL << node % 64;
  }
}

bool PagePolicy::interleaves() const {
  constexpr int kWeightedInterleave = 6;  // from Linux 6.9
  const int mode = setting_.mode & ~MPOL_MODE_FLAGS;
  return mode == MPOL_INTERLEAVE || mode == kWeightedInterleave;
}

}  // namespace pk
