#include "file/ranges.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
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
  if (!std::ranges::is_sorted(written)) std::ranges::sort(written);
  const auto overlaps = [](Interval a, Interval b) { return a.second > b.first; };
  if (std::ranges::adjacent_find(written, overlaps) != written.end()) {
    fail(PK_ERROR_INVALID_VALUE, "In this batch, two ranges overlap in %s.",
         writes ? "the file" : "memory");
  }
}

// Fewer, longer groups keep the link busier.
std::vector<Group> one_for_each_device(std::vector<Group> groups) {
  std::vector<Group> merged;
  for (Group& group : groups) {
    const auto device_of = [](const Group& one) { return one.ends.front().device; };
    const auto same = std::ranges::find(merged, device_of(group), device_of);
    if (same == merged.end()) {
      merged.push_back(std::move(group));
    } else {
      std::ranges::move(group.ends, std::back_inserter(same->ends));
      std::ranges::copy(group.ranges, std::back_inserter(same->ranges));
    }
  }
  return merged;
}

}  // namespace

void transfer_ranges(int descriptor, bool writes, const pk_file_range* ranges, size_t count,
                     pk_stream stream, FloatCast* cast) {
  if (count > PK_MAX_BATCH) {
    fail(PK_ERROR_INVALID_VALUE, "A batch may have up to %d ranges, not %zu.", PK_MAX_BATCH, count);
  }
  const char* role = writes ? "source" : "destination";
  std::vector<Group> groups;  // a new one begins wherever the device changes
  Group only_checked;
  std::vector<Interval> written;
  Interval reach{UINT64_MAX, 0};
  for (pk_file_range range : std::span(ranges, count)) {
    if (range.bytes == 0) continue;
    if (range.bytes > kMaxBytes || range.offset > INT64_MAX - range.bytes) {
      fail(PK_ERROR_INVALID_VALUE, "No file has %zu bytes at offset %llu.", range.bytes,
           static_cast<unsigned long long>(range.offset));
    }
    reach = {std::min(reach.first, range.offset),
             std::max(reach.second, range.offset + range.bytes)};
    if (cast != nullptr) {
      if (range.bytes % cast->file_item() != 0) {
        fail(PK_ERROR_INVALID_VALUE, "A range of %zu bytes does not hold whole elements of %zu.",
             range.bytes, cast->file_item());
      }
      range.bytes = cast->in_memory(range.bytes);
      if (range.data == nullptr) {
        only_checked.ranges.push_back(range);
        continue;
      }
    }
    // Rows that follow each other in one block are looked up, and cross the link, as one.
    End* last = groups.empty() ? nullptr : &groups.back().ends.back();
    if (last != nullptr && range.data == last->pointer + last->bytes &&
        address_of(range.data) + range.bytes <= limit_of(*last)) {
      last->bytes += range.bytes;
    } else {
      End end(range.data, range.bytes, find_block(range.data, range.bytes, range.data, role));
      end.require_no_overrun(role);
      if (last == nullptr || last->device != end.device) groups.emplace_back();
      groups.back().ends.push_back(std::move(end));
    }
    groups.back().ranges.push_back(range);
    const uint64_t start = writes ? range.offset : address_of(range.data);
    written.emplace_back(start, start + range.bytes);
  }
  if (groups.empty() && only_checked.ranges.empty()) return;
  require_apart(std::move(written), writes);
  std::map<int, std::vector<const End*>> by_device;
  for (const Group& group : groups) {
    for (const End& end : group.ends) {
      writes ? await_background({}, end.span()) : await_background(end.span(), {});
      by_device[end.device].push_back(&end);
    }
  }
  for (const auto& [device, ends] : by_device) {
    const Order order(stream, *ends.front(), *ends.front());
    order.require_no_capture();
    order.follow(ends);
    order.wait_for_stream();
  }
  std::optional<QuietWrites> quietly;
  if (writes) quietly.emplace();
  OpenFile file(descriptor, writes, reach.first, reach.second);
  // Mounts of object stores refuse a write out of order, and read ahead only for reads in order.
  if (!writes && !file.access().reopened) groups = one_for_each_device(std::move(groups));
  if (!only_checked.ranges.empty()) transfer_group(file, only_checked, cast);
  for (const Group& group : groups) transfer_group(file, group, cast);
}

}  // namespace pk
