// A view of one ELF file that the loader has mapped: the program, or a shared library.
#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <span>

namespace pk::preload {

// It owns nothing, so the caller must know that the library stays loaded.
class Library {
 public:
  explicit Library(const dl_phdr_info& info)
      : base_(info.dlpi_addr), path_(info.dlpi_name), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  static std::optional<Library> containing(const void* address);
  static Library program();

  // Empty for the program.
  const char* path() const { return path_; }
  bool is_program() const { return path_[0] == '\0'; }
  bool contains(const void* address) const { return segment_of(address, PT_LOAD) != nullptr; }

  // Turns an address in the file into one in memory.
  template <class T>
  T* at(uintptr_t address) const {
    return reinterpret_cast<T*>(base_ + address);
  }

  // The value of an entry of the dynamic section, or 0 if there is none.
  uintptr_t entry(int64_t tag) const;

  // The table that such an entry points to. glibc has already added the base address to the entry,
  // unless the section is read-only. musl never does.
  template <class T>
  const T* table(int64_t tag) const {
    const uintptr_t address = entry(tag);
    return address < base_ ? at<const T>(address) : reinterpret_cast<const T*>(address);
  }

  // Changes a pointer that the loader has filled in, even if it then made the page read-only.
  // If the system refuses, the pointer keeps its value.
  void overwrite(void** slot, void* value) const;

 private:
  const ElfW(Phdr) * segment_of(const void* address, uint32_t type) const;

  uintptr_t base_;
  const char* path_;
  std::span<const ElfW(Phdr)> segments_;
};

}  // namespace pk::preload
