#include "address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "violation.h"

namespace pk::sim {
namespace {

// Room for both ends of a copy past 4 GiB. Only pages that are touched cost anything.
constexpr uint64_t kDefaultCapacity = uint64_t{16} << 30;
// Several times two devices' memory, yet within what ThreadSanitizer leaves to a program.
constexpr size_t kDeviceAddressBytes = size_t{128} << 30;
// All that cudaMalloc promises.
constexpr size_t kDeviceAlignment = 256;
// Only this much at each end of pinned memory gets garbage, so that huge ones stay untouched.
constexpr size_t kGarbageBytes = size_t{4} << 20;
constexpr pk_status kNotSupported = 801;
constexpr size_t kPageGranule = size_t{2} << 20;

void spoil(void* pointer, size_t bytes) {
  const size_t head = std::min(bytes, kGarbageBytes);
  const size_t tail = std::min(bytes - head, kGarbageBytes);
  std::memset(pointer, kGarbage, head);
  std::memset(static_cast<std::byte*>(pointer) + bytes - tail, kGarbage, tail);
}

[[noreturn]] void run_out(const char* kind, size_t bytes) {
  fail(PK_ERROR_OUT_OF_MEMORY, "The simulated machine cannot provide %s of %s memory.",
       describe_bytes(bytes).c_str(), kind);
}

void refuse_empty(size_t bytes) {
  if (bytes == 0) fail(PK_ERROR_INVALID_VALUE, "The driver does not allocate or pin zero bytes.");
}

Range map_pages(size_t bytes, int protection, int flags) {
  void* pages = mmap(nullptr, bytes, protection, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) run_out("host", bytes);
  return Range::of(pages, bytes);
}

// As on a real machine, host and device memory never share a granule of addresses.
Range whole_granules(Range range) {
  return {(range.begin / kPageGranule + 1) * kPageGranule, range.end / kPageGranule * kPageGranule};
}

void require_granular(uintptr_t address_or_size) {
  if (address_or_size == 0 || address_or_size % kPageGranule != 0) {
    throw Violation("An address or size of pages is not a positive multiple of 2 MiB.");
  }
}

size_t offset_in(Range range, const void* at) {
  return reinterpret_cast<uintptr_t>(at) - range.begin;
}

}  // namespace

Memory::Memory(int device_count)
    : device_addresses_(whole_granules(map_pages(kDeviceAddressBytes, PROT_NONE, MAP_PRIVATE))),
      search_from_(device_addresses_.begin),
      usage_(static_cast<size_t>(device_count), Usage{kDefaultCapacity, 0}) {}

Range Memory::find_device_addresses(size_t bytes) {
  for (uintptr_t begin : {search_from_, device_addresses_.begin}) {
    while (bytes <= device_addresses_.end - begin) {
      const Entry* obstacle = table_.find(Range{begin, begin + bytes});
      if (!obstacle) {
        search_from_ = begin;
        return {begin, begin + bytes};
      }
      begin = (obstacle->range.end + kDeviceAlignment - 1) / kDeviceAlignment * kDeviceAlignment;
    }
  }
  run_out("device", bytes);
}

uint64_t Memory::available(int device) const {
  return capacity(device) - std::min(capacity(device), usage(device).used);
}

uint64_t Memory::free_bytes(int device) const {
  const bool integrated = has(PK_SIM_INTEGRATED);
  const uint64_t counted =
      std::min(available(device), integrated ? uint64_t{64} << 20 : UINT64_MAX);
  return std::min(capacity(device), free_device_bytes(counted, integrated));
}

void Memory::feed_driver(int device) const {
  if (has(PK_SIM_HUNGRY_DRIVER)) require_room(device, kPageGranule);
}

void Memory::require_can_pin(int device, bool registered) const {
  if (has(registered ? PK_SIM_NO_REGISTERING : PK_SIM_NO_HOST_ALLOC)) {
    fail(kNotSupported, "The simulated machine does not pin memory that way.");
  }
  feed_driver(device);
}

void Memory::require_room(int device, size_t bytes) const {
  if (bytes > available(device)) run_out("device", bytes);
}

bool Memory::has_device_addresses(Range range) const {
  return range.overlaps(device_addresses_) || reservations_.find(range) != nullptr;
}

void* Memory::allocate_device(int device, size_t bytes, Owner owner) {
  refuse_empty(bytes);
  require_room(device, bytes);
  const Range range = find_device_addresses(bytes);
  table_.insert(range,
                {PK_DEVICE, device, owner, std::make_shared<Backing>(bytes), bit_of(device)});
  usage(device).used += bytes;
  return range.pointer();
}

void* Memory::allocate_pinned(int device, size_t bytes, Owner owner, bool survives_fork,
                              bool registered) {
  require_can_pin(device, registered);
  refuse_empty(bytes);
  if (bytes > kDefaultCapacity) run_out("pinned", bytes);
  const Range range =
      map_pages(bytes, PROT_READ | PROT_WRITE, survives_fork ? MAP_SHARED : MAP_PRIVATE);
  if (!survives_fork) madvise(range.pointer(), bytes, MADV_DONTFORK);
  spoil(range.pointer(), bytes);
  add_pinned(device, range, owner, registered);
  return range.pointer();
}

void* Memory::map_shared(int device, pk_space space, File& file, size_t bytes) {
  if (space == PK_PINNED) {
    require_can_pin(device, true);
    const Range range = Range::of(map_shared_host(file, bytes), bytes);
    add_pinned(device, range, Owner::library, true);
    return range.pointer();
  }
  require_room(device, bytes);
  auto backing = std::make_shared<Backing>(file, bytes);
  void* pointer = allocate_device(device, bytes, Owner::library);
  table_.at(Range::of(pointer, bytes)).backing = std::move(backing);
  return pointer;
}

void Memory::pin(int device, Range range) {
  refuse_empty(range.bytes());
  if (has_device_addresses(range) || table_.find(range)) {
    fail(kAlreadyPinned, "Part of the range at %p is not pageable.", range.pointer());
  }
  add_pinned(device, range, Owner::registration, true);
}

void Memory::add_pinned(int device, Range range, Owner owner, bool registered) {
  table_.insert(range, {PK_PINNED, device, owner, nullptr, 0,
                        registered && has(PK_SIM_REGISTERED_ELSEWHERE)});
  pinned_bytes_ += range.bytes();
  peak_pinned_bytes_ = std::max(peak_pinned_bytes_, pinned_bytes_);
}

void Memory::remove(Range range) {
  const Allocation& allocation = table_.find(range)->value;
  if (allocation.space == PK_DEVICE) {
    usage(allocation.device).used -= range.bytes();
    search_from_ = range.begin;
  } else {
    pinned_bytes_ -= range.bytes();
  }
  table_.erase(range);
}

std::vector<Memory::Entry> Memory::allocations_of(int device) const {
  std::vector<Entry> found;
  table_.for_each([&](const Entry& entry) {
    if (entry.value.device == device && entry.value.owner != Owner::mapping) found.push_back(entry);
  });
  return found;
}

void* Memory::reserve(size_t bytes) {
  require_granular(bytes);
  const Range wide = map_pages(bytes + kPageGranule, PROT_NONE, MAP_PRIVATE);
  const uintptr_t begin = (wide.begin + kPageGranule - 1) / kPageGranule * kPageGranule;
  const Range range = {begin, begin + bytes};
  for (const Range spare : {Range{wide.begin, range.begin}, Range{range.end, wide.end}}) {
    if (spare.bytes() != 0) munmap(spare.pointer(), spare.bytes());
  }
  reservations_.insert(range, true);
  reserved_addresses_ += bytes;
  return range.pointer();
}

void Memory::unreserve(Range range) {
  const auto* reservation = reservations_.find(range);
  if (!reservation || reservation->range != range) {
    throw Violation("Addresses were given back that are not one whole reservation.");
  }
  if (table_.find(range)) throw Violation("Addresses were given back with pages mapped in them.");
  reservations_.erase(range);
  reserved_addresses_ -= range.bytes();
  munmap(range.pointer(), range.bytes());
}

PageHandle Memory::create_page(int device, size_t bytes, bool rdma) {
  if (rdma && has(PK_SIM_RDMA_NOT_CREATED)) fail(PK_ERROR_INVALID_DEVICE, "RDMA is refused.");
  require_granular(bytes);
  require_room(device, bytes);
  pages_[++latest_page_] = {device, std::make_shared<Backing>(bytes)};
  if (rdma && has(PK_SIM_RDMA_NOT_OPENED)) unopenable_.insert(pages_[latest_page_].backing.get());
  usage(device).used += bytes;
  return latest_page_;
}

const Memory::Page& Memory::find_page(int device, PageHandle handle) const {
  const auto page = pages_.find(handle);
  if (page == pages_.end() || page->second.device != device) {
    throw Violation("A page handle was used that is dead, made up or another device's.");
  }
  return page->second;
}

void Memory::release_page(int device, PageHandle handle) {
  const Page& page = find_page(device, handle);
  if (page.backing.use_count() > 1) throw Violation("A page was released while it is mapped.");
  usage(device).used -= page.backing->bytes();
  unopenable_.erase(page.backing.get());
  pages_.erase(handle);
}

void Memory::map(int device, Range range, PageHandle handle) {
  const Page& page = find_page(device, handle);
  require_granular(range.begin);
  if (range.bytes() != page.backing->bytes()) throw Violation("A mapping is not its page's size.");
  const auto* reservation = reservations_.find(range);
  if (!reservation || !reservation->range.contains(range)) {
    throw Violation("A page was mapped at addresses that are not in one reservation.");
  }
  if (table_.find(range)) throw Violation("A page was mapped over a mapping.");
  table_.insert(range, {PK_DEVICE, device, Owner::mapping, page.backing, 0});
  ++mapping_count_;
}

std::vector<Range> Memory::whole_mappings(int device, Range range) const {
  require_granular(range.bytes());
  std::vector<Range> found;
  for (Range rest = range; rest.bytes() != 0; rest.begin = found.back().end) {
    const Entry* entry = table_.find(rest);
    if (!entry || entry->value.owner != Owner::mapping || entry->value.device != device ||
        entry->range.begin != rest.begin || entry->range.end > rest.end) {
      throw Violation("A range to open or unmap is not a run of the device's whole mappings.");
    }
    found.push_back(entry->range);
  }
  return found;
}

void Memory::open(int device, Range range, uint64_t devices) {
  for (const Range mapping : whole_mappings(device, range)) {
    if (unopenable_.contains(table_.at(mapping).backing.get()))
      fail(PK_ERROR_UNKNOWN, "RDMA is refused.");
  }
  for (const Range mapping : whole_mappings(device, range)) table_.at(mapping).open_to |= devices;
}

void Memory::unmap(int device, Range range) {
  for (const Range mapping : whole_mappings(device, range)) {
    table_.erase(mapping);
    --mapping_count_;
  }
}

std::optional<Allocation> Memory::classify(Range range) const {
  if (range.begin == 0 || range.end < range.begin) {
    fail(PK_ERROR_INVALID_VALUE, "The range at %p is null or wraps around.", range.pointer());
  }
  const Entry* entry = table_.find(range);
  if (!entry && !has_device_addresses(range)) return std::nullopt;
  if (entry && entry->value.owner != Owner::mapping) {
    if (entry->range.contains(range)) return entry->value;
    fail(PK_ERROR_INVALID_VALUE, "The %zu bytes at %p lie only partly in one allocation.",
         range.bytes(), range.pointer());
  }
  std::optional<Allocation> run;
  for (uintptr_t at = range.begin; at < range.end; at = entry->range.end) {
    entry = table_.find(Range{at, at + 1});
    if (!entry) throw Violation("Work was given a device address that is not allocated.");
    if (entry->value.open_to == 0) throw Violation("Work was given a mapping that is not open.");
    if (!run) run = entry->value;
    run->open_to &= entry->value.open_to;
  }
  return run;
}

std::span<const std::byte> Memory::readable(const std::byte* at, size_t bytes) const {
  const Entry* entry = table_.find(at);
  if (!entry || !entry->value.backing) return {at, bytes};
  return entry->value.backing->read(offset_in(entry->range, at), bytes);
}

std::span<std::byte> Memory::writable(std::byte* at, size_t bytes) const {
  const Entry* entry = table_.find(at);
  if (!entry || !entry->value.backing) return {at, bytes};
  return entry->value.backing->write(offset_in(entry->range, at), bytes);
}

Memory::Window Memory::window(Range access, size_t bytes) const {
  const Entry* entry = table_.find(access.pointer());
  if (!entry || !entry->range.contains(access) ||
      (entry->value.backing && entry->value.open_to == 0)) {
    throw Violation("A kernel touched an address that is neither device nor pinned memory.");
  }
  if (!entry->value.backing) return {entry->range, static_cast<std::byte*>(entry->range.pointer())};
  const size_t offset = offset_in(entry->range, access.pointer()) / bytes * bytes;
  const std::span<std::byte> found = entry->value.backing->write(offset, bytes);
  return {{entry->range.begin + offset, entry->range.begin + offset + found.size()}, found.data()};
}

void Memory::copy(void* dst, const void* src, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    std::span<std::byte> to = writable(static_cast<std::byte*>(dst) + done, bytes - done);
    while (!to.empty()) {
      const auto from = readable(static_cast<const std::byte*>(src) + done, to.size());
      std::memmove(to.data(), from.data(), from.size());  // two addresses may show one page
      to = to.subspan(from.size());
      done += from.size();
    }
  }
}

void Memory::fill(void* dst, uint32_t value, size_t width, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const std::span<std::byte> to = writable(static_cast<std::byte*>(dst) + done, bytes - done);
    std::memcpy(to.data(), &value, width);
    for (size_t filled = width; filled < to.size(); filled *= 2) {
      std::memcpy(&to[filled], to.data(), std::min(filled, to.size() - filled));
    }
    done += to.size();
  }
}

uint64_t Memory::device_bytes() const {
  uint64_t total = 0;
  for (const Usage& device : usage_) total += device.used;
  return total;
}

}  // namespace pk::sim
