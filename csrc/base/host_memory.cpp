#include "base/host_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "base/bytes.h"
#include "base/cgroups.h"
#include "base/error.h"
#include "base/huge_pages.h"
#include "base/numa.h"
#include "base/workers.h"

namespace pk {
namespace {

size_t page_bytes() { return static_cast<size_t>(getpagesize()); }

long faults_so_far() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

[[noreturn]] void refuse(size_t bytes) {
  fail(PK_ERROR_OUT_OF_MEMORY, "The system refused %s of host memory.",
       describe_bytes(bytes).c_str());
}

// Addresses that cannot be used yet do not count against the system's memory.
std::byte* map_aligned(size_t bytes, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (protection == PROT_NONE ? MAP_NORESERVE : 0);
  const size_t length = round_up(bytes, page_bytes());
  void* mapped = mmap(nullptr, length + kHugePage, protection, flags, -1, 0);
  if (mapped == MAP_FAILED) refuse(bytes);
  std::byte* start = pointer_to(round_up(address_of(mapped), kHugePage));
  const size_t lead = address_of(start) - address_of(mapped);
  if (lead > 0) munmap(mapped, lead);
  munmap(start + length, kHugePage - lead);
  return start;
}

// Wherever the workers run, the pages go to the NUMA nodes that the caller's own faults would use.
template <class Task>
void fault_in_parallel(size_t count, Task task) {
  const PagePolicy callers;
  parallel_for(count, thread_count(),
               [&](size_t index) { callers.apply_to([&] { task(index); }); });
}

}  // namespace

std::byte* map_host(size_t bytes, Sharing sharing) {
  constexpr int kUsable = PROT_READ | PROT_WRITE;
  if (sharing != Sharing::shared) {
    std::byte* start = map_aligned(bytes, kUsable);
    advise_own({start, bytes});
    if (sharing == Sharing::withheld) madvise(start, bytes, MADV_DONTFORK);
    return start;
  }
  // Shared memory is a file, whose offsets too must be aligned for it to get huge pages.
  std::byte* start = reserve_host(bytes);
  void* mapped = mmap(nullptr, bytes, kUsable, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED ||
      mremap(mapped, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
    if (mapped != MAP_FAILED) unmap_host(mapped, bytes);
    unmap_host(start, bytes);
    refuse(bytes);
  }
  advise_own({start, bytes});
  return start;
}

std::byte* map_shared_host(File& file, size_t bytes) {
  if (!file) {
    if (bytes > physical_memory()) refuse(bytes);  // the kernel would not, until it was touched
    const QuietWrites quietly;
    file = File(memfd_create("pykernels", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
      fail_system("make shareable host memory");
    }
    fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK);  // so no process can take it from under another
  }
  struct stat facts{};
  if (fstat(file.get(), &facts) != 0 || static_cast<size_t>(facts.st_size) < bytes) {
    fail(PK_ERROR_INVALID_VALUE, "The shared memory is smaller than its owner says.");
  }
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapped == MAP_FAILED) refuse(bytes);
  return static_cast<std::byte*>(mapped);
}

std::byte* reserve_host(size_t bytes) { return map_aligned(bytes, PROT_NONE); }

void commit_host(void* pointer, size_t bytes) {
  if (mprotect(pointer, bytes, PROT_READ | PROT_WRITE) != 0) refuse(bytes);
  advise_own({static_cast<std::byte*>(pointer), bytes});
}

void decommit_host(void* pointer, size_t bytes) noexcept {
  madvise(pointer, bytes, MADV_DONTNEED);
  mprotect(pointer, bytes, PROT_NONE);
}

void discard_host(void* pointer, size_t bytes) noexcept {
  const uintptr_t first = round_up(address_of(pointer), page_bytes());
  const uintptr_t end = round_down(address_of(pointer) + bytes, page_bytes());
  if (first < end) madvise(pointer_to(first), end - first, MADV_DONTNEED);
}

void unmap_host(void* pointer, size_t bytes) noexcept { munmap(pointer, bytes); }

void populate(const void* pointer, size_t bytes, Access access) noexcept {
  const uintptr_t start = round_down(address_of(pointer), page_bytes());
  madvise(pointer_to(start), address_of(pointer) + bytes - start,
          access == Access::read ? kPopulateRead : kPopulateWrite);
}

// A huge page to a thread. Smaller shares queue for one page table, and took a third longer.
void populate_in_parallel(std::byte* memory, size_t bytes, Advice advice) {
  const size_t lead = address_of(memory) % kHugePage;
  fault_in_parallel(divide_up(lead + bytes, kHugePage), [&](size_t index) {
    const size_t from = std::max(index * kHugePage, lead) - lead;
    const Span page{memory + from, std::min((index + 1) * kHugePage - lead, bytes) - from};
    taking_huge_pages(page, page.bytes == kHugePage ? advice : Advice::not_ours,
                      [&] { populate(page.begin, page.bytes, Access::write); });
  });
}

// A collapse puts a huge page on the node of the small one that it grows from, and interleaving
// would choose the same node for each of those.
bool shared_memory_collapses() {
  return madvise(nullptr, 0, kCollapse) == 0 && huge_pages_pay() && !PagePolicy().interleaves();
}

void populate_shared(std::byte* memory, size_t bytes, Advice advice) {
  // Each call drains every core's page lists, so it covers many pages.
  const size_t threads = thread_count();
  const size_t step = std::clamp(round_down(bytes / threads, kHugePage), kHugePage, 32 * kHugePage);
  const bool collapses = shared_memory_collapses();
  fault_in_parallel(divide_up(bytes, step), [&](size_t index) {
    std::byte* begin = memory + index * step;
    const size_t part = std::min(step, bytes - index * step);
    taking_huge_pages({begin, part}, advice, [&] {
      // The kernel collapses no range that is empty.
      for (size_t at = 0; at < part; at += kHugePage) populate(begin + at, 1, Access::write);
      if (collapses && huge_pages_pay()) madvise(begin, part, kCollapse);
    });
    populate(begin, part, Access::write);
  });
}

bool faults(const void* pointer, Access access) noexcept {
  if (access == Access::read) {
    // A file's page can be resident, in the page cache, and yet not be mapped here.
    const long before = faults_so_far();
    (void)*static_cast<const volatile unsigned char*>(pointer);
    return faults_so_far() != before;
  }
  unsigned char state = 1;
  mincore(pointer_to(round_down(address_of(pointer), page_bytes())), 1, &state);
  return (state & 1U) == 0;
}

size_t physical_memory() { return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes(); }

HostMemory host_memory() {
  HostMemory memory{physical_memory(),
                    static_cast<size_t>(sysconf(_SC_AVPHYS_PAGES)) * page_bytes()};
  std::ifstream info("/proc/meminfo");
  size_t kib = 0;
  for (std::string key; info >> key >> kib;
       info.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (key == "MemAvailable:") {
      memory.available = kib * KiB;
      break;
    }
  }
  if (const auto group = cgroup_memory(memory.total)) {
    memory = {group->limit, std::min(memory.available, group->available)};
  }
  return memory;
}

}  // namespace pk
