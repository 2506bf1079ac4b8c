#include "loader.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <atomic>
#include <cstdio>

#include "library.h"

#pragma weak dladdr1
#pragma weak dlvsym

namespace pk::preload {
namespace {

// The first version of dlsym, which every later glibc keeps.
#if defined(__x86_64__)
constexpr char kDlsymVersion[] = "GLIBC_2.2.5";
#else
constexpr char kDlsymVersion[] = "GLIBC_2.17";
#endif

constinit std::atomic<void*> real_dlsym{nullptr};
constinit std::atomic<void*> real_walk{nullptr};
constinit std::atomic<void*> driver{nullptr};

// musl has no dlvsym, and its dlsym is hidden by ours, so we read its symbol table. `name` must be
// one of its functions, since the table does not give its own length.
void* find_in_musl(const char* name) {
  Dl_info place{};
  dladdr(stderr, &place);  // any address inside libc
  const auto* header = static_cast<const ElfW(Ehdr)*>(place.dli_fbase);
  dl_phdr_info info{};
  info.dlpi_addr = reinterpret_cast<uintptr_t>(header);
  info.dlpi_phdr = reinterpret_cast<const ElfW(Phdr)*>(info.dlpi_addr + header->e_phoff);
  info.dlpi_phnum = header->e_phnum;
  const Library libc(info);
  const char* names = libc.table<char>(DT_STRTAB);
  const auto* symbol = libc.table<ElfW(Sym)>(DT_SYMTAB);
  while (!same_text(names + symbol->st_name, name)) ++symbol;
  return libc.at<void>(symbol->st_value);
}

void* next_function(const char* name, std::atomic<void*>& known) {
  if (known == nullptr) known = has_glibc() ? libc_dlsym()(RTLD_NEXT, name) : find_in_musl(name);
  return known;
}

// The exported symbol at an address, if there is one. Returns whether a library has the address.
bool find_symbol(const void* address, const ElfW(Sym) * &symbol) {
  Dl_info place{};
  return dladdr1(address, &place, (void**)&symbol, RTLD_DL_SYMENT) != 0;
}

// A program that is not position-independent may use its PLT entry as a function's address, and
// dlsym then gives that entry. Calls still go to the function's real definition.
void* past_plt(void* found, const char* name) {
  const ElfW(Sym)* symbol = nullptr;
  const bool is_plt =
      find_symbol(found, symbol) && symbol != nullptr && symbol->st_shndx == SHN_UNDEF;
  return is_plt ? find_after_program(name) : found;
}

// Only the program and the kernel's vDSO come before the first preload in the loader's list.
bool is_first_preload() {
  Dl_info place{};
  link_map* self = nullptr;
  if (dladdr1(&driver, &place, reinterpret_cast<void**>(&self), RTLD_DL_LINKMAP) == 0) return false;
  return self->l_prev->l_prev == nullptr || self->l_prev->l_addr == getauxval(AT_SYSINFO_EHDR);
}

}  // namespace

bool has_glibc() { return dladdr1 != nullptr && dlvsym != nullptr; }

// dlvsym passes over the unversioned hooks of other preloads, ours included.
Dlsym libc_dlsym() { return reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kDlsymVersion)); }

Dlsym next_dlsym() { return reinterpret_cast<Dlsym>(next_function("dlsym", real_dlsym)); }

Walk next_walk() { return reinterpret_cast<Walk>(next_function("dl_iterate_phdr", real_walk)); }

void* find_for(const Library& library, const char* name, Dlsym look_up) {
  void* global = past_plt(look_up(RTLD_DEFAULT, name), name);
  // A plug-in also sees its own dependencies, which need not be in the global scope.
  void* local = nullptr;
  if (void* handle =
          library.is_program() ? nullptr : dlopen(library.path(), RTLD_LAZY | RTLD_NOLOAD)) {
    local = look_up(handle, name);
    dlclose(handle);
  }
  dlerror();
  if (global == nullptr) return local;
  // Which of two definitions wins depends on RTLD_DEEPBIND, which the loader does not tell us.
  return local == nullptr || local == global ? global : nullptr;
}

void* find_after_program(const char* name) {
  void* found = is_first_preload() ? libc_dlsym()(RTLD_NEXT, name) : nullptr;
  dlerror();
  return found;
}

bool is_function(const void* address) {
  const ElfW(Sym)* symbol = nullptr;
  if (!find_symbol(address, symbol)) return false;
  // Another preload's dlsym may hand out a function that it does not export.
  return symbol == nullptr ||
         (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF);
}

void* loaded_driver() {
  if (driver == nullptr) {
    if (void* handle = dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_NOW)) driver = handle;
  }
  return driver;
}

}  // namespace pk::preload
