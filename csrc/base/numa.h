// Keeping memory and threads on the NUMA node next to a device. A node of -1 is none.
#pragma once

#include <sched.h>

#include <cstddef>
#include <string>
#include <vector>

namespace pk {

class NumaNodes {
 public:
  explicit NumaNodes(const std::string& folder = "/sys/devices/system/node");

  // The node's part of `allowed`, or all of it if that part has fewer CPUs than `threads`.
  cpu_set_t cpus_near(int node, const cpu_set_t& allowed, size_t threads) const;

 private:
  std::vector<cpu_set_t> cpus_;  // of each node
};

// The same on this machine.
cpu_set_t cpus_near(int node, const cpu_set_t& allowed, size_t threads);

// A hint for untouched memory. A policy that the program has set, as with numactl, comes first.
void prefer_node(void* pointer, size_t bytes, int node) noexcept;

}  // namespace pk
