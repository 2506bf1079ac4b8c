#include "pool/pools/out_of_memory.h"

#include <algorithm>
#include <map>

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

// Blocks count together if they have one tag, or have none and are of one size.
std::string describe_largest(const std::vector<Books::Listing>& blocks) {
  constexpr size_t kMostNamed = 3;
  constexpr size_t kTagBytes = 48;
  using Key = std::pair<std::string_view, size_t>;
  struct Sum {
    size_t bytes = 0;
    size_t count = 0;
  };
  std::map<Key, Sum> sums;
  for (const auto& [info, tag] : blocks) {
    Sum& sum = sums[{tag, tag.empty() ? info.bytes : 0}];
    sum = {sum.bytes + info.bytes, sum.count + 1};
  }
  std::vector<std::pair<Key, Sum>> largest(std::min(kMostNamed, sums.size()));
  std::partial_sort_copy(
      sums.begin(), sums.end(), largest.begin(), largest.end(),
      [](const auto& a, const auto& b) { return a.second.bytes > b.second.bytes; });
  std::string text;
  for (const auto& [key, sum] : largest) {
    const auto [tag, each] = key;
    text += text.empty() ? " The most is held by " : "; ";
    text += std::to_string(sum.count) + (sum.count == 1 ? " block " : " blocks ");
    text += tag.empty() ? "of " + describe_bytes(each)
                        : "tagged '" + std::string(tag.substr(0, kTagBytes)) + "' with " +
                              describe_bytes(sum.bytes);
  }
  return text.empty() ? text : text + ".";
}

// Other pools' blocks are to blame only if it is the machine that refused.
std::string describe_holders(Books& books, std::span<Books* const> pools, bool machine_refused) {
  std::vector<Books::Listing> blocks;
  books.list(blocks);
  pk_pool_stats others{};
  for (Books* other : pools) {
    if (other->lock()->gate.suspended) continue;
    other->add_stats(others);
    if (machine_refused) other->list(blocks);
  }
  std::string text;
  if (others.reserved != 0) {
    text = " Other pools there have " + describe_bytes(others.used) + " live and " +
           describe_bytes(others.reserved - others.used) + " idle.";
  }
  return text + describe_largest(blocks);
}

}  // namespace

void fail_out_of_memory(Books& books, size_t bytes, const std::string& cause,
                        std::span<Books* const> other_pools) {
  const PoolSetup& setup = books.setup();
  pk_pool_stats stats{};
  books.add_stats(stats);
  const size_t limit = books.lock()->counters.limit();
  std::string kind = setup.dry() ? "dry" : space_name(setup.space);
  kind +=
      setup.space == PK_DEVICE ? " memory on device " + std::to_string(setup.device) : " memory";
  std::string cap = limit != 0 ? "a limit of " + describe_bytes(limit) : "no limit";
  if (limit != 0 && !setup.direct()) cap += " in pages of " + describe_bytes(stats.page_bytes);
  // The pool has tried all that could help.
  once_if(true, [&] {
    fail(PK_ERROR_OUT_OF_MEMORY, {.device = setup.space == PK_DEVICE ? setup.device : -1},
         "Out of memory: cannot allocate %s of %s. The pool has %s live in %zu %s, %s idle, and "
         "%s.%s%s%s%s",
         describe_bytes(bytes).c_str(), kind.c_str(), describe_bytes(stats.used).c_str(),
         static_cast<size_t>(stats.live_blocks), stats.live_blocks == 1 ? "block" : "blocks",
         describe_bytes(stats.reserved - stats.used).c_str(), cap.c_str(),
         describe_free_memory(setup).c_str(),
         describe_holders(books, other_pools, !cause.empty()).c_str(), cause.empty() ? "" : " ",
         cause.c_str());
  });
  __builtin_unreachable();
}

}  // namespace pk
