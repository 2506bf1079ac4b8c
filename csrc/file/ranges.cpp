#include "file/ranges.h"

#include <map>
#include <vector>

#include "base/file.h"
#include "copy/order/background.h"
#include "copy/order/order.h"
#include "file/group.h"

namespace pk {
namespace {

using Interval = std::pair<uint64_t, uint64_t>;

// Where the memory that the end's checks hold for stops.
uintptr_t limit_of(const End& end) {
  return end.block ? end.block->address + end.block->bytes : end.allocation_end;
}

void require_apart(std::vector<Interval> written, bool writes) {
  std::ranges::sort(written);
  const auto overlaps = [](Interval a, Interval b) { return a.second > b.first; };
  if (std::ranges::adjacent_find(written, overlaps) != written.end()) {
    fail(PK_ERROR_INVALID_VALUE, "In this batch, two ranges overlap in %s.",
         writes ? "the file" : "memory");
  }
}

}  // namespace

void transfer_ranges(int descriptor, bool writes, const pk_file_range* ranges, size_t count,
                     pk_stream stream) {
  if (count > PK_MAX_BATCH) {
    fail(PK_ERROR_INVALID_VALUE, "A batch may have up to %d ranges, not %zu.", PK_MAX_BATCH, count);
  }
  const char* role = writes ? "source" : "destination";
  std::map<int, Group> groups;  // by device
  Group* latest = nullptr;
  std::vector<Interval> written;
  Interval reach{UINT64_MAX, 0};
  for (const pk_file_range& range : std::span(ranges, count)) {
    if (range.bytes == 0) continue;
    if (range.bytes > kMaxBytes || range.offset > INT64_MAX - range.bytes) {
      fail(PK_ERROR_INVALID_VALUE, "No file has %zu bytes at offset %llu.", range.bytes,
           static_cast<unsigned long long>(range.offset));
    }
    // Rows that follow each other in one block are looked up, and cross the link, as one.
    End* last = latest != nullptr ? &latest->ends.back() : nullptr;
    if (last != nullptr && range.data == last->pointer + last->bytes &&
        address_of(range.data) + range.bytes <= limit_of(*last)) {
      last->bytes += range.bytes;
    } else {
      End end(range.data, range.bytes, find_block(range.data, range.bytes, range.data, role));
      end.require_no_overrun(role);
      latest = &groups[end.device];
      latest->ends.push_back(std::move(end));
    }
    latest->ranges.push_back(range);
    const uint64_t start = writes ? range.offset : address_of(range.data);
    written.emplace_back(start, start + range.bytes);
    reach = {std::min(reach.first, range.offset),
             std::max(reach.second, range.offset + range.bytes)};
  }
  if (groups.empty()) return;
  require_apart(std::move(written), writes);
  for (const auto& [device, group] : groups) {
    std::vector<const End*> ends;
    for (const End& end : group.ends) {
      writes ? await_background({}, end.span()) : await_background(end.span(), {});
      ends.push_back(&end);
    }
    const Order order(stream, *ends.front(), *ends.front());
    order.require_no_capture();
    order.follow(ends);
    order.wait_for_stream();
  }
  const QuietWrites quietly;
  OpenFile file(descriptor, writes, reach.first, reach.second);
  for (const auto& [device, group] : groups) transfer_group(file, group);
}

}  // namespace pk
