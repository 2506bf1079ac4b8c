#pragma once

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "copy/order/batch.h"

namespace pk {

// The spans that a batch writes and reads. Two copies conflict unless both only read what they
// share.
class AccessSet {
 public:
  explicit AccessSet(const Batch& batch) {
    for (const Batch::Pair& pair : batch.pairs()) {
      writes_.push_back(pair.dst.span());
      reads_.push_back(pair.src.span());
    }
    merge(writes_);
    merge(reads_);
  }

  explicit AccessSet(std::vector<Span> written) : writes_(std::move(written)) { merge(writes_); }

  const std::vector<Span>& writes() const { return writes_; }
  const std::vector<Span>& reads() const { return reads_; }

  bool conflicts(Span written, Span read) const {
    return meets(writes_, written) || meets(reads_, written) || meets(writes_, read);
  }

  bool conflicts(const AccessSet& other) const {
    return std::ranges::any_of(other.writes_, [&](Span span) { return conflicts(span, {}); }) ||
           std::ranges::any_of(other.reads_, [&](Span span) { return conflicts({}, span); });
  }

 private:
  static uintptr_t begin_of(Span span) { return address_of(span.begin); }
  static uintptr_t end_of(Span span) { return address_of(span.begin) + span.bytes; }

  static void merge(std::vector<Span>& spans) {
    std::ranges::sort(spans, {}, begin_of);
    size_t kept = 0;
    for (const Span span : spans) {
      if (kept == 0 || begin_of(span) > end_of(spans[kept - 1])) {
        spans[kept++] = span;
      } else {
        Span& last = spans[kept - 1];
        last.bytes = std::max(end_of(last), end_of(span)) - begin_of(last);
      }
    }
    spans.resize(kept);
  }

  static bool meets(const std::vector<Span>& spans, Span span) {
    const auto found = std::ranges::upper_bound(spans, begin_of(span), {}, end_of);
    return span.bytes != 0 && found != spans.end() && begin_of(*found) < end_of(span);
  }

  std::vector<Span> writes_;  // sorted, and apart
  std::vector<Span> reads_;
};

}  // namespace pk
