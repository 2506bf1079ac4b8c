#include "library.h"

#include <sys/mman.h>
#include <unistd.h>

#include "loader.h"

namespace pk::preload {
namespace {

// The library is copied out, since other calls to the loader could deadlock inside the walk.
template <class Matches>
std::optional<Library> first_library(Matches matches) {
  struct Search {
    Matches matches;
    std::optional<Library> found;
  } search{matches, {}};
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* data) {
    auto& [is_wanted, found] = *static_cast<Search*>(data);
    if (is_wanted(Library(*info))) found.emplace(*info);
    return static_cast<int>(found.has_value());
  };
  next_walk()(visit, &search);
  return search.found;
}

}  // namespace

std::optional<Library> Library::containing(const void* address) {
  return first_library([=](const Library& library) { return library.contains(address); });
}

Library Library::program() {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the loader always lists the program first.
  return *first_library([](const Library&) { return true; });
}

const ElfW(Phdr) * Library::segment_of(const void* address, uint32_t type) const {
  const uintptr_t in_file = reinterpret_cast<uintptr_t>(address) - base_;
  for (const ElfW(Phdr) & segment : segments_) {
    if (segment.p_type == type && in_file - segment.p_vaddr < segment.p_memsz) return &segment;
  }
  return nullptr;
}

uintptr_t Library::entry(int64_t tag) const {
  for (const ElfW(Phdr) & segment : segments_) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* item = at<const ElfW(Dyn)>(segment.p_vaddr); item->d_tag != DT_NULL; ++item) {
      if (item->d_tag == tag) return item->d_un.d_val;
    }
  }
  return 0;
}

void Library::overwrite(void** slot, void* value) const {
  const ElfW(Phdr)* segment = segment_of(slot, PT_LOAD);
  const bool aligned = reinterpret_cast<uintptr_t>(slot) % sizeof *slot == 0;
  if (segment == nullptr || (segment->p_flags & PF_W) == 0 || !aligned) return;
  const auto page_bytes = static_cast<size_t>(getpagesize());
  char* page = reinterpret_cast<char*>(slot) - reinterpret_cast<uintptr_t>(slot) % page_bytes;
  // After relocation, the loader protects each page whose last byte is in the RELRO segment.
  const bool read_only = segment_of(page + page_bytes - 1, PT_GNU_RELRO) != nullptr;
  if (read_only && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (read_only) mprotect(page, page_bytes, PROT_READ);
}

}  // namespace pk::preload
