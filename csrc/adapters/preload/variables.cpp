#include "variables.h"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <span>

#include "hooks.h"

namespace pk::preload {
namespace {

constinit std::atomic<bool> any_found{false};
constinit unsigned long long loads_seen = 0;  // under the lock that dl_iterate_phdr holds

// Calls visit(entry point, symbol, slot) for each of a library's references to such a variable.
template <class Visit>
void for_each_reference(const dl_phdr_info& library, Visit visit) {
  uintptr_t tables[DT_NUM] = {};
  size_t relative = 0;
  for (const ElfW(Phdr) & segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(library.dlpi_addr + segment.p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag > 0 && entry->d_tag < DT_NUM) tables[entry->d_tag] = entry->d_un.d_val;
      if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
    }
  }
  // The loader has made these absolute, except in a read-only section.
  const auto at = [&](int tag) {
    return tables[tag] + (tables[tag] < library.dlpi_addr ? library.dlpi_addr : 0);
  };
  for (size_t i = relative; i < tables[DT_RELASZ] / sizeof(ElfW(Rela)); ++i) {
    const auto& reference = reinterpret_cast<const ElfW(Rela)*>(at(DT_RELA))[i];
    const auto& symbol =
        reinterpret_cast<const ElfW(Sym)*>(at(DT_SYMTAB))[ELF64_R_SYM(reference.r_info)];
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
    const char* name = reinterpret_cast<const char*>(at(DT_STRTAB)) + symbol.st_name;
    if (const EntryPoint* entry = name[0] == 'c' ? find_entry_point(name) : nullptr) {
      visit(*entry, symbol, reinterpret_cast<void**>(library.dlpi_addr + reference.r_offset));
    }
  }
}

struct Definition {
  const EntryPoint* entry;
  uintptr_t address;
};

int find_definition(dl_phdr_info* library, size_t /*size*/, void* wanted) {
  auto& definition = *static_cast<Definition*>(wanted);
  for_each_reference(*library, [&](const EntryPoint& entry, const ElfW(Sym) & symbol, void**) {
    if (&entry == definition.entry && symbol.st_shndx != SHN_UNDEF) {
      definition.address = library->dlpi_addr + symbol.st_value;
    }
  });
  return static_cast<int>(definition.address != 0);
}

// The slot is mostly read-only by now, and another thread may be changing its page's protection.
void overwrite(void** slot, uintptr_t value) {
  const int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
  if (memory < 0) return;
  if (pwrite(memory, &value, sizeof value, reinterpret_cast<off_t>(slot)) > 0) any_found = true;
  close(memory);
}

int restore(dl_phdr_info* library, size_t /*size*/, void* is_first) {
  if (*static_cast<bool*>(is_first) && library->dlpi_adds == loads_seen) return 1;
  *static_cast<bool*>(is_first) = false;
  loads_seen = library->dlpi_adds;
  for_each_reference(*library, [&](const EntryPoint& entry, const ElfW(Sym) & symbol, void** slot) {
    if (*slot != exported(entry)) return;
    Definition definition{&entry, 0};
    if (symbol.st_shndx != SHN_UNDEF) {
      definition.address = library->dlpi_addr + symbol.st_value;
    } else {
      dl_iterate_phdr(find_definition, &definition);
    }
    if (definition.address != 0) overwrite(slot, definition.address);
  });
  return 0;
}

}  // namespace

void restore_variables(const char* name) {
  const bool drivers = name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
  if (!drivers && !any_found) return;
  const int saved = errno;
  bool is_first = true;
  dl_iterate_phdr(restore, &is_first);
  errno = saved;
}

}  // namespace pk::preload
