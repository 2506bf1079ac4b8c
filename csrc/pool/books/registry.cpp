#include "pool/books/registry.h"

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "backend/host_pages.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/lock.h"

namespace pk {
namespace {

// The tables have an entry for each huge page of every address that a pool can have.
constexpr size_t kTablePages = size_t{1} << 13;
using Table = std::array<std::atomic<Books*>, kTablePages>;
constinit std::array<std::atomic<Table*>, kDryAddressesEnd / kHugePage / kTablePages> tables{};

struct Ranges {
  struct Range {
    size_t size;
    Books* owner;
  };

  Claim overlapping(uintptr_t address, size_t size) const {
    const auto after = by_address.lower_bound(address + size);
    if (after == by_address.begin()) return {};
    const auto& [start, range] = *std::prev(after);
    return start + range.size > address ? Claim{range.owner, start} : Claim{};
  }

  Lock lock;
  std::map<uintptr_t, Range> by_address;
};

constinit std::atomic<size_t> range_count{0};

[[gnu::noinline]] Books* owner_of_range(const void* pointer) {
  auto& ranges = immortal<Ranges>();
  const Guard guard(ranges.lock);
  return ranges.overlapping(address_of(pointer), 1).owner;
}

}  // namespace

Books* owner_of(const void* pointer) {
  const size_t page = address_of(pointer) / kHugePage;
  if (page / kTablePages < tables.size()) {
    const Table* table = tables[page / kTablePages].load(std::memory_order_acquire);
    Books* owner = table ? (*table)[page % kTablePages].load(std::memory_order_acquire) : nullptr;
    if (owner != nullptr) return owner;
  }
  return range_count != 0 ? owner_of_range(pointer) : nullptr;
}

void claim_pages(uintptr_t address, size_t size, Books* owner) {
  const size_t first = address / kHugePage;
  const size_t end = first + size / kHugePage;
  if (end > tables.size() * kTablePages) {
    fail(PK_ERROR_OUT_OF_MEMORY, "The system gave addresses above 2^49, which pools cannot use.");
  }
  for (size_t index = first / kTablePages; index * kTablePages < end; ++index) {
    Table* none = nullptr;
    if (tables[index].load() != none || size == 0) continue;
    auto made = std::make_unique<Table>();
    if (tables[index].compare_exchange_strong(none, made.get())) std::ignore = made.release();
  }
  for (size_t page = first; page < end; ++page) {
    (*tables[page / kTablePages].load())[page % kTablePages].store(owner,
                                                                   std::memory_order_release);
  }
}

Claim claim_range(uintptr_t address, size_t size, Books& owner) {
  auto& ranges = immortal<Ranges>();
  const Guard guard(ranges.lock);
  if (const Claim earlier = ranges.overlapping(address, size); earlier.owner) return earlier;
  ranges.by_address.emplace(address, Ranges::Range{size, &owner});
  ++range_count;
  return {};
}

void unclaim_range(uintptr_t address) noexcept {
  auto& ranges = immortal<Ranges>();
  const Guard guard(ranges.lock);
  range_count -= ranges.by_address.erase(address);
}

}  // namespace pk
