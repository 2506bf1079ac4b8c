#pragma once

#include <algorithm>

#include "base/bytes.h"
#include "base/host_memory.h"

namespace pk {

// Backs untouched memory with pages ahead of the threads that go through it from start to end. Left
// alone they would all fault on the same huge page and each clear a copy of it, or, in a freshly
// mapped file, queue for the same page table.
class Prefault {
 public:
  Prefault(const std::byte* begin, size_t bytes, Access access)
      : end_(address_of(begin) + bytes),
        access_(access),
        fresh_(bytes >= kWorthAsking && faults(begin + bytes / 2, access)) {
    if (fresh_) populate_in_parallel(begin, std::min(bytes, kLead + kHugePage), access);
  }

  void before_touching(const std::byte* begin, size_t bytes) const noexcept {
    if (!fresh_) return;
    for (uintptr_t page = round_up(address_of(begin), kHugePage) + kLead;
         page < std::min(end_, address_of(begin) + bytes + kLead); page += kHugePage) {
      populate(pointer_to(page), std::min(kHugePage, end_ - page), access_);
    }
  }

 private:
  static constexpr size_t kWorthAsking = 4 * MiB;
  // A page for each of 16 threads, twice over.
  static constexpr size_t kLead = 32 * kHugePage;

  uintptr_t end_;
  Access access_;
  bool fresh_;
};

}  // namespace pk
