// The limits that a container or a job scheduler has set, over the process's cgroup and its
// ancestors, in either version.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace pk {

struct CgroupFiles {
  std::string membership = "/proc/self/cgroup";
  std::string mount = "/sys/fs/cgroup";
};

// The tightest quota, in whole CPUs and at least 1.
std::optional<size_t> cgroup_cpus(const CgroupFiles& files = {});

struct CgroupMemory {
  size_t limit;
  size_t available;  // counting the page cache, which the kernel would give up
};
// Limits of `physical` bytes or more count as none.
std::optional<CgroupMemory> cgroup_memory(size_t physical, const CgroupFiles& files = {});

}  // namespace pk
