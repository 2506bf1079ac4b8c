// The simulated address space: which addresses are device memory or pinned, and where their bytes
// really are. It knows nothing of streams, and is not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backing.h"
#include "range_table.h"
#include "sim.h"

namespace pk::sim {

inline uint64_t bit_of(int device) { return uint64_t{1} << device; }

enum class Owner : uint8_t {
  library,
  foreign,
  registration,  // the caller's own pages, pinned in place
  mapping,       // of a page, in reserved addresses
};

struct Allocation {
  pk_space space = PK_DEVICE;
  int device = 0;  // whose reset ends it, unless it is a mapping
  Owner owner = Owner::library;
  // The bytes behind a device range, shared so that they can show at several addresses. Pinned
  // ranges are their own backing.
  std::shared_ptr<Backing> backing;
  uint64_t open_to = 0;  // a bit for each device whose kernels may touch a device range
  bool hidden = false;   // pinned, but at another address for kernels
};

class Memory {
 public:
  using Entry = RangeTable<Allocation>::Entry;

  explicit Memory(int device_count);

  void set_traits(int traits) { traits_ = traits; }
  bool has(pk_sim_trait trait) const { return (traits_ & trait) != 0; }
  // Throws if the driver is hungry, and the device full.
  void feed_driver(int device) const;
  void require_can_pin(int device, bool registered) const;

  void* allocate_device(int device, size_t bytes, Owner owner);
  void* allocate_pinned(int device, size_t bytes, Owner owner, bool survives_fork,
                        bool registered = false);
  void* map_shared(int device, pk_space space, File& file, size_t bytes);
  void pin(int device, Range range);
  // Forgets the allocation that is exactly this range. Pinned pages stay mapped.
  void remove(Range range);
  std::vector<Entry> allocations_of(int device) const;

  // As in `Pages`.
  void* reserve(size_t bytes);
  void unreserve(Range range);
  PageHandle create_page(int device, size_t bytes, bool rdma);
  void release_page(int device, PageHandle handle);
  void map(int device, Range range, PageHandle handle);
  void open(int device, Range range, uint64_t devices);
  void unmap(int device, Range range);

  const Entry* find(const void* pointer) const { return table_.find(pointer); }
  // The allocation that holds the whole range, or nothing if all of it is pageable. A run of open
  // mappings counts as one, open to the devices that all are open to. Anything in between throws.
  std::optional<Allocation> classify(Range range) const;

  // Where a kernel finds the bytes around an access: at most `bytes` of them, a power of two.
  struct Window {
    Range range{};
    std::byte* bytes = nullptr;
  };
  Window window(Range access, size_t bytes) const;

  // These act at once, on any kind of memory.
  void copy(void* dst, const void* src, size_t bytes) const;
  void fill(void* dst, uint32_t value, size_t width, size_t bytes) const;

  uint64_t capacity(int device) const { return usage(device).capacity; }
  uint64_t available(int device) const;
  uint64_t free_bytes(int device) const;  // as the library takes the driver's count
  void set_capacity(int device, uint64_t bytes) { usage(device).capacity = bytes; }
  uint64_t device_bytes() const;
  uint64_t pinned_bytes() const { return pinned_bytes_; }
  uint64_t peak_pinned_bytes() const { return peak_pinned_bytes_; }
  uint64_t reserved_addresses() const { return reserved_addresses_; }
  uint64_t page_count() const { return pages_.size(); }
  uint64_t mapping_count() const { return mapping_count_; }

 private:
  struct Page {
    int device;
    std::shared_ptr<Backing> backing;  // also held by each mapping
  };
  struct Usage {
    uint64_t capacity;
    uint64_t used;
  };

  Usage& usage(int device) { return usage_[static_cast<size_t>(device)]; }
  const Usage& usage(int device) const { return usage_[static_cast<size_t>(device)]; }
  Range find_device_addresses(size_t bytes);
  void add_pinned(int device, Range range, Owner owner, bool registered);
  bool has_device_addresses(Range range) const;
  void require_room(int device, size_t bytes) const;
  const Page& find_page(int device, PageHandle handle) const;
  std::vector<Range> whole_mappings(int device, Range range) const;
  std::span<const std::byte> readable(const std::byte* at, size_t bytes) const;
  std::span<std::byte> writable(std::byte* at, size_t bytes) const;

  Range device_addresses_;  // inaccessible to the CPU
  uintptr_t search_from_;   // the latest free, so that its address is reissued at once
  RangeTable<Allocation> table_;
  RangeTable<bool> reservations_;  // also inaccessible to the CPU
  std::map<PageHandle, Page> pages_;
  std::set<const Backing*> unopenable_;
  int traits_ = 0;
  PageHandle latest_page_ = 0;
  uint64_t reserved_addresses_ = 0;
  uint64_t mapping_count_ = 0;
  std::vector<Usage> usage_;
  uint64_t pinned_bytes_ = 0;
  uint64_t peak_pinned_bytes_ = 0;
};

}  // namespace pk::sim
