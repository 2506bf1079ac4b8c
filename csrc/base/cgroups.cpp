#include "base/cgroups.h"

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

// Calls visit(folder) for each group of the controller, from the process's own up to the root.
template <class Visit>
void for_each_group(const CgroupFiles& files, const std::string& controller, Visit visit) {
  const std::string listed = "," + controller + ",";
  const std::string own_root = files.mount + "/" + controller;
  std::ifstream groups(files.membership);
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(listed) == std::string::npos) continue;
    for (;;) {
      visit((unified ? files.mount : own_root) + path);
      const size_t slash = path.rfind('/');
      if (slash == std::string::npos) break;
      path.resize(slash);
    }
  }
}

size_t bytes_in_use(const std::string& folder, bool unified) {
  size_t used = 0;
  numbers_in(folder + (unified ? "/memory.current" : "/memory.usage_in_bytes")) >> used;
  const std::string prefix = unified ? "" : "total_";
  std::ifstream counters = numbers_in(folder + "/memory.stat");
  size_t bytes = 0;
  for (std::string key; counters >> key >> bytes;) {
    if (key == prefix + "active_file" || key == prefix + "inactive_file") {
      used -= std::min(used, bytes);
    }
  }
  return used;
}

}  // namespace

// An unlimited group has "max" (version 2) or -1 (version 1) for its quota.
std::optional<size_t> cgroup_cpus(const CgroupFiles& files) {
  std::optional<size_t> tightest;
  for_each_group(files, "cpu", [&](const std::string& folder) {
    long quota = 0;
    long period = 0;
    if (!(numbers_in(folder + "/cpu.max") >> quota >> period)) {
      numbers_in(folder + "/cpu.cfs_quota_us") >> quota;
      numbers_in(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) return;
    const size_t cpus = std::max(1L, quota / period);
    tightest = std::min(cpus, tightest.value_or(cpus));
  });
  return tightest;
}

std::optional<CgroupMemory> cgroup_memory(size_t physical, const CgroupFiles& files) {
  std::optional<CgroupMemory> tightest;
  for_each_group(files, "memory", [&](const std::string& folder) {
    size_t limit = 0;
    const bool unified = static_cast<bool>(numbers_in(folder + "/memory.max") >> limit);
    if (!unified) numbers_in(folder + "/memory.limit_in_bytes") >> limit;
    if (limit == 0 || limit >= physical) return;
    const size_t available = limit - std::min(limit, bytes_in_use(folder, unified));
    const CgroupMemory inner = tightest.value_or(CgroupMemory{limit, available});
    tightest = {std::min(inner.limit, limit), std::min(inner.available, available)};
  });
  return tightest;
}

}  // namespace pk
