#include "pool/out_of_memory.h"

#include "base/error.h"
#include "base/host_memory.h"
#include "stream/streams.h"

namespace pk {
namespace {

std::string describe_free_memory(const PoolSetup& setup) {
  if (setup.dry()) return "";
  const HostMemory host = host_memory();
  pk_device_info info{};
  info.free_bytes = host.available;
  info.total_bytes = host.total;
  try {
    if (setup.space == PK_DEVICE) find_context(setup.device).describe(info);
  } catch (const Error&) {
    return " The device cannot say what it has free.";
  }
  return std::string(setup.space == PK_DEVICE ? " The device has " : " The host has ") +
         describe_bytes(info.free_bytes) + " free of " + describe_bytes(info.total_bytes) + ".";
}

}  // namespace

void fail_out_of_memory(Books& books, size_t bytes, const std::string& cause) {
  const PoolSetup& setup = books.setup();
  pk_pool_stats stats{};
  books.add_stats(stats);
  std::unique_lock guard(books.lock());
  const size_t limit = books.tuning().limit;
  guard.unlock();
  std::string kind = setup.dry() ? "dry" : space_name(setup.space);
  kind +=
      setup.space == PK_DEVICE ? " memory on device " + std::to_string(setup.device) : " memory";
  std::string cap = limit != 0 ? "a limit of " + describe_bytes(limit) : "no limit";
  if (limit != 0 && !setup.direct()) cap += " in pages of " + describe_bytes(stats.page_bytes);
  // The pool has tried all that could help.
  once_if(true, [&] {
    fail(PK_ERROR_OUT_OF_MEMORY,
         "Out of memory: cannot allocate %s of %s. The pool has %s live in %zu %s, %s idle, and "
         "%s.%s%s%s",
         describe_bytes(bytes).c_str(), kind.c_str(), describe_bytes(stats.used).c_str(),
         static_cast<size_t>(stats.live_blocks), stats.live_blocks == 1 ? "block" : "blocks",
         describe_bytes(stats.reserved - stats.used).c_str(), cap.c_str(),
         describe_free_memory(setup).c_str(), cause.empty() ? "" : " ", cause.c_str());
  });
  __builtin_unreachable();
}

}  // namespace pk
