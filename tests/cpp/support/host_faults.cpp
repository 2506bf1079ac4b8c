#include "support/host_faults.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/bytes.h"
#include "sim/machine.h"

namespace pk::test {
namespace {

// Any stronger order would hide races from the thread sanitizer.
constexpr auto kRelaxed = std::memory_order_relaxed;

struct Supply {
  std::atomic<uint64_t> requests{0};
  std::atomic<uint64_t> refusals{0};
  std::atomic<uint64_t> first_refused{0};
  std::atomic<uint64_t> last_refused{0};
};

constinit std::array<Supply, 2> supplies;
constinit std::atomic<int64_t> allocations{0};
constinit std::atomic<int64_t> mapped{0};
constinit thread_local bool is_sheltered = false;

Supply& supply_of(Resource resource) { return supplies[static_cast<size_t>(resource)]; }

bool granted(Resource resource) {
  if (is_sheltered || sim::Machine::entered()) return true;
  Supply& supply = supply_of(resource);
  const uint64_t number = supply.requests.fetch_add(1, kRelaxed) + 1;
  if (number < supply.first_refused.load(kRelaxed) || number > supply.last_refused.load(kRelaxed)) {
    return true;
  }
  supply.refusals.fetch_add(1, kRelaxed);
  errno = ENOMEM;
  return false;
}

void* try_allocate(size_t bytes, std::align_val_t alignment = {}) noexcept {
  const size_t aligned_to = std::max(static_cast<size_t>(alignment), alignof(std::max_align_t));
  void* memory = nullptr;
  if (!granted(Resource::memory) || posix_memalign(&memory, aligned_to, bytes) != 0) return nullptr;
  allocations.fetch_add(1, kRelaxed);
  return memory;
}

void* allocate(size_t bytes, std::align_val_t alignment = {}) {
  if (void* memory = try_allocate(bytes, alignment)) return memory;
  throw std::bad_alloc();
}

void release(void* memory) noexcept {
  if (memory != nullptr) allocations.fetch_sub(1, kRelaxed);
  std::free(memory);
}

void count_mapping(int64_t sign, size_t bytes) {
  if (sim::Machine::entered()) return;
  mapped.fetch_add(sign * static_cast<int64_t>(round_up(bytes, getpagesize())), kRelaxed);
}

}  // namespace

void refuse(Resource resource, uint64_t nth, bool for_good) {
  Supply& supply = supply_of(resource);
  const uint64_t first = supply.requests + nth;
  supply.last_refused = 0;
  supply.first_refused = first;
  if (nth != 0) supply.last_refused = for_good ? UINT64_MAX : first;
}

uint64_t requests_for(Resource resource) { return supply_of(resource).requests; }
uint64_t refusals_of(Resource resource) { return supply_of(resource).refusals; }
bool shelter_thread(bool sheltered) { return std::exchange(is_sheltered, sheltered); }
int64_t live_allocations() { return allocations; }
int64_t mapped_bytes() { return mapped; }

}  // namespace pk::test

using namespace pk::test;

// A sanitizer has its own of every form, so none may be left to fall back on another.
#define REPLACE_OPERATORS(NEW, DELETE)                                                             \
  void* operator NEW(size_t bytes) { return allocate(bytes); }                                     \
  void* operator NEW(size_t bytes, std::align_val_t to) { return allocate(bytes, to); }            \
  void* operator NEW(size_t bytes, const std::nothrow_t&) noexcept { return try_allocate(bytes); } \
  void* operator NEW(size_t bytes, std::align_val_t to, const std::nothrow_t&) noexcept {          \
    return try_allocate(bytes, to);                                                                \
  }                                                                                                \
  void operator DELETE(void* memory) noexcept { release(memory); }                                 \
  void operator DELETE(void* memory, size_t) noexcept { release(memory); }                         \
  void operator DELETE(void* memory, std::align_val_t) noexcept { release(memory); }               \
  void operator DELETE(void* memory, size_t, std::align_val_t) noexcept { release(memory); }       \
  void operator DELETE(void* memory, const std::nothrow_t&) noexcept { release(memory); }          \
  void operator DELETE(void* memory, std::align_val_t, const std::nothrow_t&) noexcept {           \
    release(memory);                                                                               \
  }

REPLACE_OPERATORS(new, delete)
REPLACE_OPERATORS(new[], delete[])

extern "C" {

decltype(mmap) __real_mmap;
decltype(munmap) __real_munmap;
decltype(mprotect) __real_mprotect;
decltype(pthread_create) __real_pthread_create;

void* __wrap_mmap(void* at, size_t bytes, int protection, int flags, int file, off_t offset) {
  if (!granted(Resource::memory)) return MAP_FAILED;
  void* made = __real_mmap(at, bytes, protection, flags, file, offset);
  if (made != MAP_FAILED) count_mapping(1, bytes);
  return made;
}

int __wrap_munmap(void* at, size_t bytes) {
  count_mapping(-1, bytes);
  return __real_munmap(at, bytes);
}

// Opening reserved addresses is what commits their memory.
int __wrap_mprotect(void* at, size_t bytes, int protection) {
  if (protection != PROT_NONE && !granted(Resource::memory)) return -1;
  return __real_mprotect(at, bytes, protection);
}

int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*main)(void*),
                          void* argument) {
  if (!granted(Resource::threads)) return EAGAIN;
  return __real_pthread_create(thread, attributes, main, argument);
}
}
