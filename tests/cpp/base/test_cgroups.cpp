#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <locale>
#include <map>

#include "base/cgroups.h"
#include "support/harness.h"
#include "support/mutator.h"

namespace {

using Files = std::map<std::string, std::string>;

// What a process reads on a machine with these files. "self" is its membership.
template <class Read>
auto read_among(const Files& files, Read read) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("pk-cgroup-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const auto result = read(pk::CgroupFiles{root / "self", root});
  fs::remove_all(root);
  return result;
}

size_t quota(const Files& files) { return read_among(files, pk::cgroup_cpus).value_or(0); }

// The limit and what is available, on a host of a million bytes.
std::pair<size_t, size_t> memory(const Files& files) {
  const auto found =
      read_among(files, [](const auto& at) { return pk::cgroup_memory(1'000'000, at); });
  return {found ? found->limit : 0, found ? found->available : 0};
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

TEST(memory_is_the_tightest_limit_and_counts_the_page_cache_as_available) {
  using Pair = std::pair<size_t, size_t>;
  CHECK(memory({{"self", "0::/a/b\n"},
                {"a/memory.max", "9000\n"},
                {"a/memory.current", "8000\n"},
                {"a/memory.stat", "anon 5000\nfile 3000\ninactive_file 2000\nactive_file 500\n"},
                {"a/b/memory.max", "6000\n"},
                {"a/b/memory.current", "1000\n"}}) == Pair(6000, 3500));
  CHECK(memory({{"self", "3:memory:/job\n"},
                {"memory/memory.limit_in_bytes", "9223372036854771712\n"},
                {"memory/job/memory.limit_in_bytes", "4000\n"},
                {"memory/job/memory.usage_in_bytes", "3000\n"},
                {"memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 700\n"}}) ==
        Pair(4000, 1700));
  CHECK(memory({{"self", "0::/\n"}, {"memory.max", "max\n"}}) == Pair(0, 0));
}
