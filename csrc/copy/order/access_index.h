// Finds, among many unfinished copies, the newest one that conflicts with an access.
#pragma once

#include <vector>

#include "copy/order/access_set.h"
#include "copy/order/span_index.h"

namespace pk {

// A Copy has the members `accesses`, an AccessSet, and `entries`, which `prepare` fills.
template <class Copy>
class AccessIndex {
  using Index = SpanIndex<Copy>;
  using Entry = typename Index::Entry;

 public:
  struct Entries {
    std::vector<Entry> writes;
    std::vector<Entry> reads;
  };

  // The one step that needs memory.
  static void prepare(Copy& copy) {
    copy.entries = {outline(copy.accesses.writes(), copy), outline(copy.accesses.reads(), copy)};
  }
  // Newer copies have higher numbers.
  void insert(Copy& copy, uint64_t number) noexcept {
    for_each_entry(copy, [&](Index& index, Entry& entry) {
      entry.number = number;
      index.insert(entry);
    });
  }
  void erase(Copy& copy) noexcept {
    for_each_entry(copy, [](Index& index, const Entry& entry) { index.erase(entry); });
  }

  // Both look only at the copies with a number below `before`.
  Copy* newest_conflict(Span written, Span read, uint64_t before) const {
    const auto accept = [&](const Copy& copy) { return copy.accesses.conflicts(written, read); };
    return owner(newest(written, read, before, nullptr, accept));
  }
  Copy* newest_conflict(const Copy& later, uint64_t before) const {
    const auto accept = [&](const Copy& copy) { return copy.accesses.conflicts(later.accesses); };
    const auto span = [](const Entry& of) { return Span{pointer_to(of.begin), of.end - of.begin}; };
    const Entry* best = nullptr;
    for (const Entry& write : later.entries.writes)
      best = newest(span(write), {}, before, best, accept);
    for (const Entry& read : later.entries.reads)
      best = newest({}, span(read), before, best, accept);
    return owner(best);
  }

 private:
  // A large batch is indexed by a few spans that cover its own, so that it costs no more to queue.
  static std::vector<Entry> outline(const std::vector<Span>& spans, Copy& copy) {
    constexpr size_t kMostEntries = 32;
    const size_t count = std::min(spans.size(), kMostEntries);
    std::vector<Entry> entries;
    entries.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      const Span first = spans[spans.size() * i / count];
      const Span last = spans[spans.size() * (i + 1) / count - 1];
      entries.push_back({address_of(first.begin), address_of(last.begin) + last.bytes, 0, &copy});
    }
    return entries;
  }

  template <class Visit>
  void for_each_entry(Copy& copy, Visit visit) {
    for (Entry& entry : copy.entries.writes) visit(writes_, entry);
    for (Entry& entry : copy.entries.reads) visit(reads_, entry);
  }

  template <class Accept>
  const Entry* newest(Span written, Span read, uint64_t before, const Entry* best,
                      Accept accept) const {
    best = writes_.newest(written, before, best, accept);
    best = reads_.newest(written, before, best, accept);
    return writes_.newest(read, before, best, accept);
  }

  static Copy* owner(const Entry* entry) { return entry != nullptr ? entry->owner : nullptr; }

  Index writes_;
  Index reads_;
};

}  // namespace pk
