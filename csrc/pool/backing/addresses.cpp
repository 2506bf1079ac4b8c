#include "pool/backing/addresses.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace pk {
namespace {

constexpr std::array<size_t, 2> kFirstReservation = {4 * GiB, 64 * GiB};  // by size class
constexpr size_t kFrugalPages = 4;
// Half of what x86-64 gives a process.
constexpr size_t kUsualAddresses = 65536 * GiB;

constinit std::atomic<size_t> reserved{0};

size_t usable_addresses(const PoolSetup& setup) {
  if (setup.dry()) return kUsualAddresses;  // its addresses are not the process's
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return std::min<size_t>(limit.rlim_cur, kUsualAddresses);
}

}  // namespace

size_t next_reservation(const PoolSetup& setup, const Zone& zone, size_t size, size_t limit) {
  const size_t usable = usable_addresses(setup);
  const bool crowded = reserved > usable / 64;  // with no limit, from 16 pools on
  size_t wanted = crowded ? kFrugalPages * zone.page_bytes : kFirstReservation.at(zone.size_class);
  if (limit != 0) wanted = std::min(wanted, 8 * limit);
  for (const auto& [address, extent] : zone.extents) wanted = std::max(wanted, 2 * extent.size);
  const size_t most_spare = usable / 256;
  return round_up(std::min(std::max(wanted, 2 * size), size + most_spare), zone.page_bytes);
}

bool addresses_are_scarce(const PoolSetup& setup) {
  return usable_addresses(setup) < kUsualAddresses;
}

void count_reserved_addresses(ptrdiff_t change) { reserved += static_cast<size_t>(change); }

}  // namespace pk
