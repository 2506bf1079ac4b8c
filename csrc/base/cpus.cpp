#include "base/cpus.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <locale>

namespace pk {
namespace {

// The program's own locale may take a space for a thousands separator.
std::ifstream numbers_in(const std::string& path) {
  std::ifstream file;
  file.imbue(std::locale::classic());
  file.open(path);
  return file;
}

// An unlimited group has "max" (version 2) or -1 (version 1) for its quota.
std::optional<size_t> group_cpus(const std::string& folder) {
  long quota = 0;
  long period = 0;
  if (!(numbers_in(folder + "/cpu.max") >> quota >> period)) {
    numbers_in(folder + "/cpu.cfs_quota_us") >> quota;
    numbers_in(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::max(1L, quota / period);
}

}  // namespace

cpu_set_t allowed_cpus() {
  cpu_set_t process{};
  cpu_set_t thread{};
  sched_getaffinity(getpid(), sizeof process, &process);
  sched_getaffinity(0, sizeof thread, &thread);
  CPU_OR(&process, &process, &thread);
  return process;
}

std::optional<size_t> cgroup_cpus(const std::string& membership, const std::string& mount) {
  std::optional<size_t> tightest;
  std::ifstream groups(membership);
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = unified ? mount : mount + "/cpu";
    for (;;) {
      if (const auto cpus = group_cpus(root + path)) {
        tightest = std::min(*cpus, tightest.value_or(*cpus));
      }
      const size_t slash = path.rfind('/');
      if (slash == std::string::npos) break;
      path.resize(slash);
    }
  }
  return tightest;
}

}  // namespace pk
