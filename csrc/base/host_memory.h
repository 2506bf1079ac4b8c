// Host memory, straight from the kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "base/file.h"
#include "base/huge_pages.h"

namespace pk {

enum class Sharing : uint8_t {
  copied,   // private, on huge pages where the kernel gives them
  shared,   // a forked child sees the same pages, so fork copies nothing even if they are pinned
  withheld  // as `copied`, but missing in a forked child
};

// Untouched memory, aligned to a huge page. Throws PK_ERROR_OUT_OF_MEMORY.
std::byte* map_host(size_t bytes, Sharing sharing);
// The memory behind `file`, which other processes may map too. If there is no file, it makes one.
std::byte* map_shared_host(File& file, size_t bytes);
void unmap_host(void* pointer, size_t bytes) noexcept;

// Addresses alone, aligned to a huge page. Parts of them can be made usable, and unusable again.
std::byte* reserve_host(size_t bytes);
void commit_host(void* pointer, size_t bytes);
void decommit_host(void* pointer, size_t bytes) noexcept;

// Gives back the whole pages within usable memory, which read as zeros from then on.
void discard_host(void* pointer, size_t bytes) noexcept;

enum class Access : uint8_t { read, write };

// Backs the range with pages and leaves its contents alone. A hint: old kernels ignore it.
void populate(const void* pointer, size_t bytes, Access access) noexcept;
// For writing. The default advice is for fresh memory from map_host.
void populate_in_parallel(std::byte* memory, size_t bytes, Advice advice = Advice::ours);
// The same for fresh shared memory. It gets huge pages even where the kernel gives shared memory
// none unasked, which makes pinning it four times as fast.
void populate_shared(std::byte* memory, size_t bytes, Advice advice = Advice::ours);
bool shared_memory_collapses();  // into such pages, here and now

// Whether this access would have to fault a page in. For reading, it finds out by doing so.
bool faults(const void* pointer, Access access) noexcept;

size_t physical_memory();

// What the process may have, which in a container is less.
struct HostMemory {
  size_t total;
  size_t available;
};
HostMemory host_memory();

}  // namespace pk
