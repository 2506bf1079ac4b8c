// The table of statistics in CP2K's output.
#include <array>
#include <cinttypes>
#include <cstdio>
#include <string>

#include "fatal.h"
#include "mempool.h"
#include "offload_mempool.h"
#include "ranks.h"

namespace pk::cp2k {
namespace {

constexpr size_t kColumns = 80;

std::string rule() { return ' ' + std::string(kColumns - 1, '-'); }

std::string framed(const std::string& text) {
  const size_t spaces = kColumns - 3 - text.size();
  return " -" + std::string(spaces - spaces / 2, ' ') + text + std::string(spaces / 2, ' ') + '-';
}

uint64_t nearest_mib(uint64_t bytes) { return (bytes + (1 << 19)) >> 20; }

std::string row(const char* label, uint64_t mallocs, uint64_t used, uint64_t peak) {
  std::array<char, 2 * kColumns> text{};
  std::snprintf(text.data(), text.size(), " %-35s%20" PRIu64 "  %10" PRIu64 "  %10" PRIu64, label,
                mallocs, nearest_mib(used), nearest_mib(peak));
  return text.data();
}

}  // namespace
}  // namespace pk::cp2k

using namespace pk::cp2k;

void offload_mempool_stats_print(int fortran_comm, offload_mempool_printer print, int unit) {
  if (print == nullptr) fatal("offload_mempool_stats_print needs a function, and got NULL.");
  offload_mempool_stats_t own{};
  offload_mempool_stats_get(&own);

  // Before any return: the other ranks wait for this one even if it has allocated nothing.
  std::array most{own.device_mallocs, own.device_peak, own.host_mallocs, own.host_peak};
  maximize_over_ranks(most, fortran_comm);
  const auto [device_mallocs, device_peak, host_mallocs, host_peak] = most;
  if (device_mallocs == 0 && host_mallocs == 0) return;

  const auto put = [&](std::string line) {
    line += '\n';
    print(line.c_str(), static_cast<int>(line.size()), unit);
  };
  put("");
  put(rule());
  put(framed(""));
  put(framed("OFFLOAD MEMPOOL STATISTICS"));
  put(framed(""));
  put(rule());
  put(" Memory consumption                Number of allocations  Used [MiB]  Size [MiB]");
  if (device_mallocs != 0)
    put(row("Device", device_mallocs, used_with_idle_chunks(PK_DEVICE), device_peak));
  if (host_mallocs != 0)
    put(row("Host", host_mallocs, used_with_idle_chunks(PK_PINNED), host_peak));
  put(rule());
}
