// Keeping memory and threads on the NUMA node next to a device. A node of -1 is none.
#pragma once

#include <sched.h>

#include <array>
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

// Where a thread's page faults put new pages. Other threads that take faults for it adopt this.
class PagePolicy {
 public:
  // The calling thread's. If it has set none, as numactl does, that is the node that it runs on.
  PagePolicy();
  bool interleaves() const;

  // Runs `fault`, which must not throw, under this policy.
  template <class Fault>
  void apply_to(Fault fault) const {
    Setting own;
    const bool adopted = known_ && own.read() && setting_.write();
    fault();
    if (adopted) own.write();
  }

 private:
  struct Setting {
    bool read();
    bool write() const;

    int mode = 0;
    std::array<unsigned long, 16> nodes{};  // the kernel allows up to 1,024
  };

  Setting setting_;
  bool known_;  // containers may forbid the question
};

}  // namespace pk
