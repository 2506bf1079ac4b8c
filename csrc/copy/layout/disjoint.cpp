// Arrays can share a byte only if their spans overlap, and only if their addresses modulo any
// stride do too. So they are sorted along whichever of those axes tells most of them apart, and
// only those that still overlap are compared.
#include "copy/layout/disjoint.h"

#include <algorithm>
#include <map>
#include <span>

namespace pk {
namespace {

// Comparing this many with each other is quicker than looking for another axis.
constexpr size_t kFew = 8;
constexpr size_t kStridesTried = 4;
constexpr int kDeepest = 8;
// A few seconds' worth, for arrays that no stride tells apart.
constexpr int64_t kBudget = int64_t{1} << 27;
constexpr int64_t kBudgetForEach = 64;

// An array's place along one axis. One that wraps around has two.
struct Interval {
  uint64_t begin;
  uint64_t end;
  size_t array;
};
using Intervals = std::vector<Interval>;

class Search {
 public:
  Search(const std::vector<Operand>& operands, const std::function<Region(size_t)>& region_of)
      : operands_(operands),
        region_of_(region_of),
        budget_(kBudget + kBudgetForEach * static_cast<int64_t>(operands.size())) {}

  std::optional<Clash> run() {
    Intervals all;
    all.reserve(operands_.size());
    for (size_t array = 0; array < operands_.size(); ++array) all.push_back(by_address(array));
    sort(all);
    search_clusters(all, 0);
    return clash_;
  }

 private:
  bool written(const Interval& interval) const { return operands_[interval.array].written; }

  const Region& region(size_t array) {
    regions_.resize(operands_.size());
    std::optional<Region>& known = regions_[array];
    return known ? *known : known.emplace(region_of_(array));
  }

  Interval by_address(size_t array) const {
    const Span span = operands_[array].span;
    return {address_of(span.begin), address_of(span.begin) + span.bytes, array};
  }

  static void sort(Intervals& intervals) {
    const auto by_place = [](const Interval& each) { return std::pair(each.begin, each.array); };
    if (!std::ranges::is_sorted(intervals, {}, by_place))
      std::ranges::sort(intervals, {}, by_place);
  }

  // A stride of 0 stands for the addresses themselves.
  Intervals project(const std::vector<size_t>& arrays, uint64_t stride) {
    Intervals intervals;
    intervals.reserve(arrays.size());
    for (const size_t array : arrays) {
      Interval interval = by_address(array);
      if (stride != 0) {
        const uint64_t width = region(array).width_modulo(static_cast<int64_t>(stride));
        const uint64_t begin = width < stride ? interval.begin % stride : 0;
        const uint64_t end = begin + std::min(width, stride);
        if (end > stride) intervals.push_back({0, end - stride, array});
        interval = {begin, std::min(end, stride), array};
      }
      intervals.push_back(interval);
    }
    sort(intervals);
    return intervals;
  }

  static uint64_t overlapping_pairs(const Intervals& sorted) {
    uint64_t pairs = 0;
    for (auto at = sorted.begin(); at != sorted.end(); ++at) {
      pairs +=
          std::ranges::lower_bound(at + 1, sorted.end(), at->end, {}, &Interval::begin) - at - 1;
    }
    return pairs;
  }

  uint64_t comparisons(const Intervals& sorted) const {
    Intervals read = sorted;
    std::erase_if(read, [&](const Interval& interval) { return written(interval); });
    return overlapping_pairs(sorted) - overlapping_pairs(read);
  }

  std::vector<uint64_t> commonest_strides(const std::vector<size_t>& arrays) {
    std::map<uint64_t, size_t> counts;
    for (const size_t array : arrays) {
      region(array).for_each_stride([&](int64_t stride) { ++counts[stride]; });
    }
    std::vector<uint64_t> strides;
    strides.reserve(counts.size());
    for (const auto& [stride, count] : counts) strides.push_back(stride);
    std::ranges::stable_sort(strides, std::greater(), [&](uint64_t each) { return counts[each]; });
    strides.resize(std::min(strides.size(), kStridesTried));
    return strides;
  }

  // Each run of intervals that are chained by overlaps is searched by itself.
  void search_clusters(const Intervals& sorted, int depth) {
    for (auto first = sorted.begin(); first != sorted.end() && !clash_;) {
      auto last = first + 1;
      for (uint64_t reach = first->end; last != sorted.end() && last->begin < reach; ++last) {
        reach = std::max(reach, last->end);
      }
      const std::span cluster(first, last);
      first = last;
      if (cluster.size() == 1 ||
          std::ranges::none_of(cluster, [&](auto& each) { return written(each); })) {
        continue;
      }
      cluster.size() <= kFew || depth == kDeepest ? sweep(cluster) : refine(cluster, depth);
    }
  }

  void refine(std::span<const Interval> cluster, int depth) {
    std::vector<size_t> arrays;
    for (const Interval& interval : cluster) arrays.push_back(interval.array);
    std::ranges::sort(arrays);
    arrays.erase(std::ranges::unique(arrays).begin(), arrays.end());
    uint64_t fewest = comparisons({cluster.begin(), cluster.end()});
    Intervals best;
    std::vector<uint64_t> axes = commonest_strides(arrays);
    axes.push_back(0);
    for (const uint64_t stride : axes) {
      Intervals along = project(arrays, stride);
      if (const uint64_t count = comparisons(along); count < fewest) {
        fewest = count;
        best = std::move(along);
      }
    }
    best.empty() ? sweep(cluster) : search_clusters(best, depth + 1);
  }

  void sweep(std::span<const Interval> sorted) {
    Intervals open_writes;
    Intervals open_reads;
    for (const Interval& next : sorted) {
      compare(next, open_writes);
      if (written(next)) compare(next, open_reads);
      if (clash_) return;
      (written(next) ? open_writes : open_reads).push_back(next);
    }
  }

  void compare(const Interval& next, Intervals& open) {
    std::erase_if(open, [&](const Interval& earlier) { return earlier.end <= next.begin; });
    for (const Interval& earlier : open) {
      if (clash_) return;
      if (earlier.array != next.array && region(earlier.array).meets(region(next.array), budget_)) {
        const auto [first, second] =
            std::minmax(earlier.array, next.array, [&](size_t a, size_t b) {
              return std::pair(by_address(a).begin, a) < std::pair(by_address(b).begin, b);
            });
        clash_ = {first, second, budget_ >= 0};
      }
    }
  }

  const std::vector<Operand>& operands_;
  const std::function<Region(size_t)>& region_of_;
  std::vector<std::optional<Region>> regions_;
  int64_t budget_;
  std::optional<Clash> clash_;
};

}  // namespace

std::optional<Clash> find_clash(const std::vector<Operand>& operands,
                                const std::function<Region(size_t)>& region_of) {
  return Search(operands, region_of).run();
}

}  // namespace pk
