#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <locale>
#include <map>

#include "base/cpus.h"
#include "support/harness.h"
#include "support/mutator.h"

namespace {

// The quota that a process sees on a machine with these files. "self" is its membership.
size_t quota(const std::map<std::string, std::string>& files) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("pk-cgroup-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const size_t cpus = pk::cgroup_cpus(root / "self", root).value_or(0);
  fs::remove_all(root);
  return cpus;
}

struct SpacesGroupDigits : std::numpunct<char> {
  char do_thousands_sep() const override { return ' '; }
  std::string do_grouping() const override { return "\3"; }
};

}  // namespace

TEST(the_tightest_ancestor_sets_the_quota) {
  CHECK_EQ(quota({{"self", "0::/a/b/c\n"},
                  {"a/cpu.max", "250000 100000\n"},
                  {"a/b/cpu.max", "800000 100000\n"},
                  {"a/b/c/cpu.max", "max 100000\n"}}),
           2);
}

TEST(a_container_sees_its_quota_at_the_root) {
  CHECK_EQ(quota({{"self", "0::/\n"}, {"cpu.max", "50000 100000\n"}}), 1);
}

TEST(version_1_groups_are_read_too) {
  CHECK_EQ(quota({{"self", "5:cpuset:/x\n4:cpu,cpuacct:/job\n"},
                  {"cpu/cpu.cfs_quota_us", "-1\n"},
                  {"cpu/cpu.cfs_period_us", "100000\n"},
                  {"cpu/job/cpu.cfs_quota_us", "300000\n"},
                  {"cpu/job/cpu.cfs_period_us", "100000\n"}}),
           3);
}

TEST(unlimited_or_missing_groups_give_no_quota) {
  CHECK_EQ(quota({{"self", "0::/\n"}, {"cpu.max", "max 100000\n"}}), 0);
  CHECK_EQ(quota({}), 0);
}

TEST(the_programs_locale_does_not_change_the_quota) {
  const std::locale before = std::locale::global({std::locale::classic(), new SpacesGroupDigits});
  const size_t cpus = quota({{"self", "0::/\n"}, {"cpu.max", "200000 100000\n"}});
  std::locale::global(before);
  CHECK_EQ(cpus, 2);
}

TEST(a_damaged_group_never_lifts_its_ancestors_quota) {
  pk::test::fuzz(100, {"max", "-1", "0", " ", "9223372036854775807"}, [](auto& mutator) {
    // Dots could lead out of the test's folder.
    std::string self = mutator.mutate("4:cpu,cpuacct:/a\n0::/a/b\n");
    std::erase(self, '.');
    const size_t cpus = quota({{"self", "0::/a/b\n" + self},
                               {"a/cpu.max", "400000 100000\n"},
                               {"a/b/cpu.max", mutator.mutate("200000 100000\n")},
                               {"cpu/a/cpu.cfs_quota_us", mutator.mutate("300000\n")},
                               {"cpu/a/cpu.cfs_period_us", mutator.mutate("100000\n")}});
    CHECK(cpus >= 1 && cpus <= 4);
  });
}
