#include "copy/order/foreign_work.h"

#include <algorithm>
#include <deque>
#include <list>

#include "base/error.h"
#include "base/lock.h"
#include "copy/order/access_index.h"

namespace pk {
namespace {

struct Copy {
  AccessSet accesses;
  Fence fence;
  AccessIndex<Copy>::Entries entries{};

  // A failure is for its transfer to report, and does not show that the work is over.
  bool ended() {
    try {
      return fence.expire();
    } catch (const Error&) {
      return false;
    }
  }
};

struct StreamCopies {
  StreamRef stream;
  std::deque<Copy> copies{};  // oldest first
  AccessIndex<Copy> index{};
};

constinit std::atomic<bool> any_noted{false};

struct ForeignWork {
  void forget_ended() {
    for (auto& [stream, copies, index] : streams) {
      for (; !copies.empty() && copies.front().ended(); copies.pop_front())
        index.erase(copies.front());
    }
    streams.remove_if([](const StreamCopies& each) { return each.copies.empty(); });
    any_noted = !streams.empty();
  }

  Lock lock;
  std::list<StreamCopies> streams;
};

}  // namespace

void note_foreign_work(Ends ends, const StreamRef& stream, const Fence& fence) {
  std::vector<Span> spans;
  for (const End* end : ends) {
    if (!end->block && end->space != PK_PAGEABLE) spans.push_back(end->span());
  }
  if (spans.empty()) return;
  Copy copy{AccessSet(std::move(spans)), fence};
  auto& work = immortal<ForeignWork>();
  const Guard guard(work.lock);
  work.forget_ended();
  auto own = std::ranges::find_if(
      work.streams, [&](const StreamCopies& each) { return each.stream->same_as(*stream); });
  if (own == work.streams.end()) own = work.streams.insert(own, {stream});
  Copy& noted = own->copies.emplace_back(std::move(copy));
  AccessIndex<Copy>::prepare(noted);
  own->index.insert(noted, fence.order());
  any_noted = true;
}

Uses pending_foreign_work(Span span, const Stream* own) {
  Uses pending;
  if (!any_noted) return pending;
  auto& work = immortal<ForeignWork>();
  const Guard guard(work.lock);
  for (const auto& [stream, copies, index] : work.streams) {
    if (own != nullptr && stream->same_as(*own)) continue;
    if (const Copy* copy = index.newest_conflict(span, {}, UINT64_MAX))
      pending.add(stream, copy->fence);
  }
  if (!pending.empty()) work.forget_ended();
  return pending;
}

}  // namespace pk
