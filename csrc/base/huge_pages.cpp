#include "base/huge_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/file.h"
#include "base/lock.h"

namespace pk {
namespace {

using Clock = std::chrono::steady_clock;

// Trying again costs one budget, which is a small share of this.
constexpr std::chrono::seconds kPause{30};

// How often a process of this machine has had to compact memory in a fault. It allocates nothing.
uint64_t compaction_stalls() noexcept {
  std::array<char, 16 * KiB> text{};
  const File file(open("/proc/vmstat", O_RDONLY | O_CLOEXEC));
  size_t size = 0;
  for (ssize_t got = 0; (got = read(file.get(), &text[size], text.size() - 1 - size)) > 0;) {
    size += got;
  }
  constexpr char kKey[] = "\ncompact_stall ";
  const char* line = std::strstr(text.data(), kKey);
  return line != nullptr ? std::strtoull(line + sizeof kKey - 1, nullptr, 10) : 0;
}

constinit std::atomic<Clock::rep> paused_until{0};

struct Watch {
  Lock lock;
  FaultBudget budget;
  uint64_t (*count_stalls)() noexcept = compaction_stalls;
  uint64_t stalls = count_stalls();
};

// Made as the library loads, since workers use it where nothing may throw.
[[gnu::constructor]] void start_watch() { immortal<Watch>(); }

// Whether the range, bar its last page, lies in one of the kernel's mappings. Asked to grow a range
// in place, the kernel first checks that, and then finds the next page taken. So nothing changes.
bool is_one_mapping(uintptr_t begin, uintptr_t end) {
  return syscall(SYS_mremap, begin, end - begin - getpagesize(), end - begin, 0L) == -1 &&
         errno != EFAULT;
}

// The kernel shows advice only in /proc/self/smaps, which walks every page table of the process.
// But advice for the first page of a mapping splits it, unless the mapping has that advice already.
bool has_already(int advice, uintptr_t begin, uintptr_t end) {
  madvise(pointer_to(begin), getpagesize(), advice);
  return is_one_mapping(begin, end);
}

// Advice does little for a file or for shared memory, and those are the mappings that programs grow
// with mremap, which refuses a range that advice has split.
bool is_private_memory(uintptr_t page) {
  constexpr uint64_t kPresent = uint64_t{1} << 63;
  constexpr uint64_t kFileOrShared = uint64_t{1} << 61;
  madvise(pointer_to(page), 1, kPopulateRead);
  const File map(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  uint64_t entry = 0;
  const auto at = static_cast<off_t>(page / getpagesize() * sizeof entry);
  return pread(map.get(), &entry, sizeof entry, at) == sizeof entry &&
         (entry & (kPresent | kFileOrShared)) == kPresent;
}

Advice advise_pages(uintptr_t begin, uintptr_t end) {
  const uintptr_t first_huge = round_up(begin, kHugePage);
  if (first_huge + kHugePage > end) return Advice::not_ours;
  if (!is_one_mapping(begin, end)) {
    const uintptr_t middle =
        std::max(round_down(begin + (end - begin) / 2, kHugePage), round_up(begin + 1, kHugePage));
    if (middle == end) return Advice::not_ours;
    const Advice first = advise_pages(begin, middle);
    return advise_pages(middle, end) == first ? first : Advice::not_ours;
  }
  if (!is_private_memory(end - getpagesize()) || has_already(MADV_NOHUGEPAGE, begin, end)) {
    return Advice::not_ours;
  }
  const bool asked = has_already(MADV_HUGEPAGE, begin + getpagesize(), end);
  madvise(pointer_to(begin), end - begin, MADV_HUGEPAGE);
  return asked ? Advice::not_ours : Advice::ours;
}

}  // namespace

bool huge_pages_pay() noexcept { return Clock::now().time_since_epoch().count() >= paused_until; }

void advise_own(Span memory) noexcept {
  madvise(memory.begin, memory.bytes, huge_pages_pay() ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

Advice advise_callers(Span memory) noexcept {
  // All its pages, and not just the huge ones, so that a mapping that is written whole is not
  // split.
  const auto page = static_cast<size_t>(getpagesize());
  const uintptr_t begin = address_of(memory.begin);
  const uintptr_t end = begin + memory.bytes;
  const uintptr_t last = begin % page == 0 ? round_up(end, page) : round_down(end, page);
  return huge_pages_pay() ? advise_pages(round_up(begin, page), last) : Advice::not_ours;
}

void count_compactions_by(uint64_t (*count)() noexcept) noexcept {
  auto& watch = immortal<Watch>();
  const Guard guard(watch.lock);
  watch.budget = {};
  watch.count_stalls = count;
  watch.stalls = count();
  paused_until = 0;
}

void note_faults(size_t bytes, std::chrono::nanoseconds time) noexcept {
  auto& watch = immortal<Watch>();
  const Guard guard(watch.lock);
  if (!watch.budget.spend(bytes, time)) return;
  // Faults are also slow on a busy machine, or in a virtual one, where small pages are no cure.
  const uint64_t stalls = watch.count_stalls();
  if (std::exchange(watch.stalls, stalls) == stalls) return;
  paused_until = (Clock::now() + kPause).time_since_epoch().count();
}

}  // namespace pk
