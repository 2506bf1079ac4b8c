// Asking the kernel for transparent huge pages, while that pays.
//
// A huge page is about four times as quick to get, and to give back, as 512 small ones. But where
// memory is fragmented, each fault in advised memory first compacts the machine's memory, which
// makes it many times slower. So the faults that we cause are timed, and if they are slow while the
// kernel is compacting, the whole process goes without the advice for a while.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "base/bytes.h"

namespace pk {

// MADV_POPULATE_READ and _WRITE, from Linux 5.14; old headers lack them.
inline constexpr int kPopulateRead = 22;
inline constexpr int kPopulateWrite = 23;
inline constexpr int kCollapse = 25;  // MADV_COLLAPSE, from 6.1

// Weighs the time of faults against what small pages would have taken. Pure.
class FaultBudget {
 public:
  // Returns whether the time lost has used up the budget, which then starts again.
  bool spend(size_t bytes, std::chrono::nanoseconds time) {
    const auto pages = static_cast<int64_t>(divide_up(bytes, kHugePage));
    left_ = std::min<std::chrono::nanoseconds>(left_ + pages * kSmallPages - time, kFull);
    if (left_.count() >= 0) return false;
    left_ = kFull;
    return true;
  }

 private:
  // 16 threads together get small pages at 28 GB/s, which is 1.2 ms for each thread's 2 MiB.
  static constexpr std::chrono::milliseconds kSmallPages{2};
  // A healthy machine compacts now and then too.
  static constexpr std::chrono::milliseconds kFull{100};

  std::chrono::nanoseconds left_ = kFull;
};

// False for a while after advised faults were slow.
bool huge_pages_pay() noexcept;

// Who asked for huge pages in a range, or against them. Only our own advice is ever taken back.
enum class Advice : uint8_t { ours, not_ours };

// For a mapping of the library's.
void advise_own(Span memory) noexcept;

// For the caller's memory, which is about to be overwritten: advises its private pages, except
// where the program has given advice of its own. It is `ours` if that is nowhere so.
Advice advise_callers(Span memory) noexcept;

// For the tests, which cannot fragment the machine: the count of direct compactions comes from this
// function from now on, and what was noticed so far is forgotten.
void count_compactions_by(uint64_t (*count)() noexcept) noexcept;

void note_faults(size_t bytes, std::chrono::nanoseconds time) noexcept;

// Runs `fault`, which gives the range its pages.
template <class Fault>
void taking_huge_pages(Span range, Advice advice, Fault fault) {
  if (advice == Advice::ours && !huge_pages_pay()) advise_own(range);
  const auto start = std::chrono::steady_clock::now();
  fault();
  note_faults(range.bytes, std::chrono::steady_clock::now() - start);
}

}  // namespace pk
