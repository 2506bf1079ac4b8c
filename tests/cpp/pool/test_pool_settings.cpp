// Default pools, sizes as text, and the trace file.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "support/pool_support.h"

namespace pk::test {
namespace {

namespace fs = std::filesystem;

// For what no backend has a part in: starting CUDA is most of the cost of a process.
const std::string kOnCpu = "PYKERNELS_BACKEND=cpu";

uint64_t size_of(const char* text, pk_space space = PK_DEVICE) {
  uint64_t bytes = 0;
  CHECK_OK(pk_parse_size(text, space, -1, &bytes));
  return bytes;
}

TEST(sizes_are_read_in_binary_and_decimal_units) {
  for (const auto& [text, bytes] : std::map<std::string, uint64_t>{{"0", 0},
                                                                   {"4096", 4096},
                                                                   {"64k", 64 * kKiB},
                                                                   {"3M", 3 * kMiB},
                                                                   {"1.5 GiB", 3 * kGiB / 2},
                                                                   {" 8gib ", 8 * kGiB},
                                                                   {"2 GB", 2'000'000'000},
                                                                   {"7 B", 7},
                                                                   {"2TiB", 2048 * kGiB}}) {
    const Note note(text);
    CHECK_EQ(size_of(text.c_str()), bytes);
  }
}

TEST(a_percentage_is_of_the_device_or_of_the_host) {
  pk_device_info device{};
  device.struct_size = sizeof device;
  CHECK_OK(pk_get_device_info(-1, &device));
  CHECK_EQ(size_of("100%"), device.total_bytes);
  CHECK_EQ(size_of("12.5%"), device.total_bytes / 8);
  const uint64_t host = size_of("100%", PK_PINNED);
  CHECK(host > 0 && host <= static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * getpagesize()));
  CHECK_EQ(size_of("50%", PK_PAGEABLE), host / 2);
}

TEST(a_bad_size_is_refused_and_quoted) {
  uint64_t bytes = 7;
  for (const char* text : {"", "GiB", "-1", "8 GiBs", "1 2", "1.2.3", "nan", "inf", "0x10", "101%",
                           "%", "99999999999 TiB", "18446744073709551616"}) {
    const Note note("'", text, "'");
    CHECK_INVALID(pk_parse_size(text, PK_DEVICE, -1, &bytes));
    CHECK(last_error_mentions(text));
  }
  CHECK_INVALID(pk_parse_size(nullptr, PK_DEVICE, -1, &bytes));
  CHECK_INVALID(pk_parse_size("1", PK_DEVICE, -1, nullptr));
  CHECK_STATUS(PK_ERROR_INVALID_DEVICE, pk_parse_size("1%", PK_DEVICE, 1000, &bytes));
  CHECK_EQ(bytes, 7);
}

TEST(a_new_default_pool_serves_both_apis_and_the_old_ones_blocks_stay) {
  in_fresh_process({}, [] {
    for_each_space(kEverySpace, [](pk_space space) {
      pk_pool* old = pool_of(space);
      const Marked earlier(old, kSmall, nullptr);
      pk_pool* pool = nullptr;
      CHECK_OK(create_pool({.space = space}, &pool));
      CHECK_OK(pk_set_default_pool(pool));
      CHECK(pool_of(space) == pool);
      earlier.check(nullptr);
      CHECK_OK(pk_free(earlier.data, nullptr));
      CHECK_EQ(stats_of(old).live_blocks, 0);
    });
    MemoryBuffer flat = {0, 0, MathDomain_Int, 1};
    CHECK_OK(_Alloc(&flat));
    CHECK_OK(_AllocHost(&flat));
    allocate_in(nullptr, kSmall);
    CHECK_EQ(stats_of(pool_of(PK_DEVICE)).live_blocks, 2);
    CHECK_EQ(stats_of(pool_of(PK_PINNED)).live_blocks, 1);
  });
}

TEST(destroying_a_default_pool_only_empties_it) {
  for_each_space(kEverySpace, [](pk_space space) {
    pk_pool* pool = pool_of(space);
    CHECK_OK(pk_pool_trim(pool));
    const uint64_t reserved = stats_of(pool).reserved;
    CHECK_OK(allocation_status(pool, 2 * kPage, nullptr));
    CHECK_OK(pk_synchronize(-1));
    CHECK_OK(pk_pool_destroy(pool));
    CHECK_OK(pk_synchronize(-1));
    CHECK_EQ(stats_of(pool).reserved, reserved);
    CHECK(pool_of(space) == pool);
    CHECK_OK(allocation_status(pool, kSmall, nullptr));
  });
}

TEST(variables_set_each_default_pools_limit_and_initial_size) {
  in_fresh_process({kOnCpu, "PYKERNELS_DEVICE_LIMIT=10%", "PYKERNELS_DEVICE_INITIAL=32MiB",
                    "PYKERNELS_PINNED_LIMIT=8 MiB", "PYKERNELS_PINNED_INITIAL=4m",
                    "PYKERNELS_PAGEABLE_LIMIT=1GB", "PYKERNELS_PAGEABLE_INITIAL=6MiB"},
                   [] {
                     CHECK_EQ(options_of(pool_of(PK_DEVICE)).limit, size_of("10%"));
                     CHECK_EQ(options_of(pool_of(PK_PAGEABLE)).limit, 1'000'000'000);
                     CHECK_EQ(stats_of(pool_of(PK_DEVICE)).reserved, 32 * kMiB);
                     CHECK_EQ(stats_of(pool_of(PK_PINNED)).reserved, 4 * kMiB);
                     CHECK_EQ(stats_of(pool_of(PK_PAGEABLE)).reserved, 6 * kMiB);
                     CHECK_OUT_OF_MEMORY(pool_of(PK_PINNED), 9 * kMiB, nullptr);
                   });
}

TEST(a_variable_makes_the_default_pools_direct) {
  in_fresh_process({"PYKERNELS_POOL=direct"}, [] {
    for (const pk_space space : kEverySpace)
      CHECK_EQ(options_of(pool_of(space)).kind, PK_POOL_DIRECT);
    CHECK_EQ(options_of(OwnPool()).kind, PK_POOL_CACHING);
    const Buffer buffer(Memory::device, kLarge);
    CHECK_BYTES(buffer.read(), buffer.initial());
  });
}

TEST(a_bad_variable_is_an_error_that_names_it_each_time) {
  struct Case {
    std::string name, value;
    pk_space space;
  };
  for (const Case& bad : {Case{"PYKERNELS_POOL", "dry", PK_DEVICE},
                          Case{"PYKERNELS_DEVICE_LIMIT", "plenty", PK_DEVICE},
                          Case{"PYKERNELS_PINNED_INITIAL", "-4", PK_PINNED},
                          Case{"PYKERNELS_PAGEABLE_LIMIT", "200%", PK_PAGEABLE},
                          Case{"PYKERNELS_TRACE", "/dev/null/trace.csv", PK_DEVICE}}) {
    const Note note(bad.name);
    in_fresh_process({kOnCpu, bad.name + "=" + bad.value}, [&] {
      const auto use_pool = [&] {
        pk_pool* pool = nullptr;
        const pk_status status = pk_default_pool(bad.space, -1, &pool);
        return status != PK_SUCCESS ? status : allocation_status(pool, kSmall, nullptr);
      };
      for (int i = 0; i < 2; ++i) {
        CHECK_INVALID(use_pool());
        CHECK(last_error_mentions(bad.name) && last_error_mentions(bad.value));
      }
    });
  }
}

using Rows = std::vector<std::string>;

// Ids come out renumbered from 0, in the order in which they appear.
Rows read_trace(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  CHECK_EQ(line, "op,id,bytes,space,device");
  std::map<std::string, size_t> ids;
  Rows rows;
  while (std::getline(file, line)) {
    const size_t begin = line.find(',') + 1;
    const size_t length = line.find(',', begin) - begin;
    const size_t id = ids.emplace(line.substr(begin, length), ids.size()).first->second;
    rows.push_back(line.replace(begin, length, show(id)));
  }
  return rows;
}

// The trace files that `body` leaves, the one with the given name first.
std::vector<Rows> traces_of(const std::function<void()>& body) {
  const fs::path path = fs::temp_directory_path() / ("pykernels-trace-" + show(getpid()) + ".csv");
  in_fresh_process({kOnCpu, "PYKERNELS_TRACE=" + path.string()}, body);
  std::vector<Rows> traces = {read_trace(path)};
  fs::remove(path);
  for (const fs::directory_entry& entry : fs::directory_iterator(path.parent_path())) {
    if (!entry.path().string().starts_with(path.string() + ".")) continue;
    traces.push_back(read_trace(entry));
    fs::remove(entry);
  }
  return traces;
}

TEST(the_trace_has_a_row_for_each_start_and_end_of_a_real_block) {
  const std::vector<Rows> traces = traces_of([] {
    const OwnPool dry({.space = PK_PAGEABLE, .kind = PK_POOL_DRY});
    dry.allocate(1);
    uint8_t* locked = allocate(PK_PINNED, 100);
    CHECK_OK(pk_lock(locked));
    CHECK_OK(pk_free(locked, nullptr));
    for (int i = 0; i < 2; ++i) CHECK_OK(allocation_status(nullptr, 4097, nullptr));
    CHECK_OUT_OF_MEMORY(nullptr, SIZE_MAX, nullptr);
    CHECK_OK(pk_unlock(locked));
    allocate(PK_PAGEABLE, 5);
  });
  const Rows expected = {"alloc,0,100,pinned,-1", "alloc,1,4097,device,0", "free,1,4097,device,0",
                         "alloc,2,4097,device,0", "free,2,4097,device,0",  "free,0,100,pinned,-1",
                         "alloc,3,5,pageable,-1"};
  CHECK(traces.size() == 1 && traces[0] == expected);
}

TEST(threads_leave_whole_rows_in_the_trace_with_each_free_after_its_allocation) {
  constexpr int kThreads = 4;
  constexpr int kEach = 3000;
  const std::vector<Rows> traces = traces_of([] {
    run_threads(kThreads, [](int) {
      for (int i = 0; i < kEach; ++i) CHECK_EQ(allocation_status(nullptr, 9, nullptr), PK_SUCCESS);
    });
  });
  std::map<std::string, std::string> ops;
  for (const std::string& row : traces[0])
    ops[row.substr(row.find(','))] += row.substr(0, row.find(','));
  CHECK_EQ(ops.size(), kThreads * kEach);
  for (const auto& [rest, both] : ops) CHECK(both == "allocfree" && rest.ends_with(",9,device,0"));
}

TEST(a_forked_child_records_in_a_file_of_its_own) {
  const std::vector<Rows> traces = traces_of([] {
    allocate(PK_PAGEABLE, 1);
    in_forked_child([] {
      allocate(PK_PAGEABLE, 2);
      std::exit(EXIT_SUCCESS);
    });
    allocate(PK_PAGEABLE, 3);
  });
  CHECK_EQ(traces.size(), 2);
  CHECK(traces[0] == Rows{"alloc,0,1,pageable,-1", "alloc,1,3,pageable,-1"});
  CHECK(traces[1] == Rows{"alloc,0,2,pageable,-1"});
}

}  // namespace
}  // namespace pk::test
