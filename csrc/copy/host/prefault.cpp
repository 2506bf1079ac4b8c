#include "copy/host/prefault.h"

#include <algorithm>
#include <exception>
#include <thread>

#include "base/wait.h"
#include "base/workers.h"
#include "pool/books/registry.h"

namespace pk {
namespace {

// Finding out whether memory is untouched takes about a microsecond. In a batch that is spread over
// a longer copy.
constexpr size_t kWorthAskingAlone = 4 * MiB;
constexpr size_t kWorthAsking = 1 * MiB;
// A page for each of 16 threads, twice over.
constexpr size_t kLead = 32 * kHugePage;
// Either end is part of a huge page, so it gets small ones, and this many take as long as a huge
// one. Left to one thread, an end would hold up a lone span. A batch has other work for the rest.
constexpr size_t kShareOfAnEnd = kHugePage / 8;

}  // namespace

Prefault::Prefault(Span memory, Access access)
    : access_(access), shares_ends_(access == Access::write) {
  if (memory.bytes >= kWorthAskingAlone) add(memory, 0);
}

void Prefault::add(Span memory, size_t offset) {
  if (memory.bytes < kWorthAsking || !faults(memory.begin + memory.bytes / 2, access_)) return;
  if (access_ == Access::read) return cut(memory, offset, Advice::not_ours);
  // A pool has advised its own memory.
  cut(memory, offset, owner_of(memory.begin) != nullptr ? Advice::ours : advise_callers(memory));
}

void Prefault::cut(Span memory, size_t offset, Advice advice) {
  if (!pages_) pages_ = std::make_unique<std::deque<Page>>();
  for (size_t done = 0; done < memory.bytes;) {
    std::byte* begin = memory.begin + done;
    const bool whole = address_of(begin) % kHugePage == 0 && memory.bytes - done >= kHugePage;
    const size_t unit = shares_ends_ && !whole ? kShareOfAnEnd : kHugePage;
    const size_t bytes = std::min(unit - address_of(begin) % unit, memory.bytes - done);
    Page& page = pages_->emplace_back();
    page.memory = {begin, bytes};
    page.offset = offset + done;
    page.advice = bytes == kHugePage ? advice : Advice::not_ours;
    done += bytes;
  }
}

// Takes the first page that no thread has, if it begins before that offset.
bool Prefault::populate_next(size_t before) noexcept {
  for (size_t index = claimed_; index < pages_->size() && (*pages_)[index].offset < before;) {
    if (!claimed_.compare_exchange_weak(index, index + 1)) continue;
    Page& page = (*pages_)[index];
    const auto fault = [&] { populate(page.memory.begin, page.memory.bytes, access_); };
    access_ == Access::write ? taking_huge_pages(page.memory, page.advice, fault) : fault();
    page.present = true;
    return true;
  }
  return false;
}

void Prefault::work_while(const std::function<bool()>& waiting, size_t threads) {
  if (!has_work() || !waiting()) return;
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> goes_on{true};
  std::exception_ptr failure;
  parallel_for(pages_->size(), threads, [&](size_t) {
    if (!goes_on || !populate_next(SIZE_MAX) || std::this_thread::get_id() != caller) return;
    try {
      goes_on = waiting();
    } catch (...) {
      failure = std::current_exception();
      goes_on = false;
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void Prefault::work_ahead(size_t offset, size_t bytes) noexcept {
  const size_t horizon = offset + bytes + kLead;
  populate_next(horizon);
  auto page = std::ranges::partition_point(
      *pages_, [&](const Page& each) { return each.offset + each.memory.bytes <= offset; });
  for (; page != pages_->end() && page->offset < offset + bytes; ++page) {
    while (!page->present && populate_next(horizon)) {
    }
    wait_until([&] { return page->present.load(); });
  }
}

}  // namespace pk
