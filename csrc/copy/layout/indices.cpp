#include "copy/layout/indices.h"

#include <numeric>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/error.h"

namespace pk {
namespace {

// A set of rows, in memory that is bounded by how many are added.
class RowSet {
 public:
  RowSet(size_t limit, size_t most) {
    constexpr size_t kBitsForEach = 512;
    limit / kBitsForEach <= most ? bits_.resize(limit) : sparse_.reserve(most);
  }

  // False if it was there.
  bool add(int64_t row) {
    if (bits_.empty()) return sparse_.insert(row).second;
    if (bits_[row]) return false;
    return bits_[row] = true;
  }

 private:
  std::vector<bool> bits_;
  std::unordered_set<int64_t> sparse_;
};

}  // namespace

IndexTable::IndexTable(size_t count) {
  if (count > kMaxBytes) throw std::bad_alloc();
  memory_ = std::make_unique_for_overwrite<int64_t[]>(count);
  values_ = {memory_.get(), count};
}

void IndexTable::check(int64_t limit, bool is_signed, const char* role) {
  const int64_t lowest = is_signed ? -limit : 0;
  for (int64_t& index : values_) {
    if (index < lowest || index >= limit) [[unlikely]] {
      const std::string text =
          is_signed ? std::to_string(index) : std::to_string(static_cast<uint64_t>(index));
      fail(PK_ERROR_INVALID_VALUE, {.kind = PK_FAILURE_INDEX},
           "Index %s, at position %td, is out of bounds for a %s of %lld rows.", text.c_str(),
           &index - values_.data(), role, static_cast<long long>(limit));
    }
    if (index < 0) index += limit;
  }
}

void IndexTable::keep_last(int64_t limit, IndexTable& sources) {
  RowSet seen(static_cast<size_t>(limit), values_.size());
  size_t first_kept = values_.size();
  for (size_t i = values_.size(); i-- > 0;) {
    if (seen.add(values_[i])) {
      values_[--first_kept] = values_[i];
      if (!sources.values_.empty()) sources.values_[first_kept] = sources.values_[i];
    } else if (sources.values_.empty()) {
      sources = IndexTable(values_.size());
      std::iota(sources.values_.begin(), sources.values_.end(), 0);
    }
  }
  values_ = values_.subspan(first_kept);
  sources.values_ = sources.values_.subspan(first_kept);
}

}  // namespace pk
