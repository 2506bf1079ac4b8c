// The route of code that is linked against libcuda.
//
// Purpose. The usual way to intercept such code is to export the driver's names. But the loader
// matches names and ignores types, so an export would also capture each *variable* of that name,
// and loaders such as cuew keep the driver's functions in just such variables. We therefore export
// none. The loader binds each library as it would without us, and we then point the library's
// imports of the copy functions at stand-ins (hooks.cpp).
//
// Invariants. An import changes only if it leads to a function, and its stand-in passes on to that
// same function. In any doubt the import is left alone, which costs speed and nothing else.
//
// Locks. None of ours. A library is changed just before its constructors run: at start-up, or
// under the loader's lock inside dlopen. So nobody else unloads it or changes its pages meanwhile.
#include "imports.h"

#include <dlfcn.h>

#include <cerrno>

#include "hooks.h"
#include "library.h"
#include "loader.h"

namespace pk::preload {
namespace {

// The relocations that store a symbol's address: for a call, in the GOT, and in the library's data.
#if defined(__x86_64__)
enum : uint32_t { kCall = R_X86_64_JUMP_SLOT, kGot = R_X86_64_GLOB_DAT, kData = R_X86_64_64 };
#else
enum : uint32_t { kCall = R_AARCH64_JUMP_SLOT, kGot = R_AARCH64_GLOB_DAT, kData = R_AARCH64_ABS64 };
#endif

using Relocation = ElfW(Rela);

std::span<const Relocation> relocations(const Library& library, int64_t table, int64_t bytes) {
  return {library.table<Relocation>(table), library.entry(bytes) / sizeof(Relocation)};
}

// find(name) says whether to change an import, and change(name, real) gives its new target.
template <class Find, class Change>
void redirect(const Library& library, std::span<const Relocation> references, Find find,
              Change change) {
  const auto* symbols = library.table<ElfW(Sym)>(DT_SYMTAB);
  const char* names = library.table<char>(DT_STRTAB);
  for (const Relocation& reference : references) {
    const uint32_t type = ELF64_R_TYPE(reference.r_info);
    if ((type != kCall && type != kGot && type != kData) || reference.r_addend != 0) continue;
    const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(reference.r_info)];
    const char* name = names + symbol.st_name;
    if (symbol.st_shndx != SHN_UNDEF || !find(name)) continue;
    void** slot = library.at<void*>(reference.r_offset);
    // A lazily bound call points into the library's own PLT until it is first made.
    const bool unbound = type == kCall && library.contains(*slot);
    void* real = unbound ? find_for(library, name, libc_dlsym()) : *slot;
    if (is_function(real)) library.overwrite(slot, change(name, real));
  }
}

template <class Find, class Change>
void redirect(const Library& library, Find find, Change change) {
  const int saved = errno;
  // The relative relocations come first. They name no symbol, and a large library has millions.
  redirect(library, relocations(library, DT_RELA, DT_RELASZ).subspan(library.entry(DT_RELACOUNT)),
           find, change);
  redirect(library, relocations(library, DT_JMPREL, DT_PLTRELSZ), find, change);
  errno = saved;
}

void redirect_imports(const Library& library) {
  if (needs_real_functions(library)) return;
  redirect(library, find_entry_point,
           [](const char* name, void* real) { return wrap(*find_entry_point(name), real); });
}

// The program cannot be left to the hook below: its linker may have resolved that call already.
[[gnu::constructor]] void redirect_program() {
  if (has_glibc()) redirect_imports(Library::program());
}

}  // namespace

void redirect_import(const Library& library, const char* name, void* stand_in,
                     std::atomic<void*>& real) {
  const auto change = [&](const char* /*name*/, void* target) {
    void* known = nullptr;
    return real.compare_exchange_strong(known, target) || known == target ? stand_in : target;
  };
  redirect(library, [&](const char* each) { return same_text(each, name); }, change);
}

bool needs_real_functions(const Library& library) {
  // By hand, as same_text is. A wheel's copy of the library has a hash after these letters.
  const char* file = library.path();
  for (const char* letter = file; *letter != '\0'; ++letter) {
    if (*letter == '/') file = letter + 1;
  }
  const char* wanted = "libucm";
  for (; *wanted != '\0' && *wanted == *file; ++file) ++wanted;
  return *wanted == '\0';
}

// glibc's start-up code, which is linked into every library, calls this profiling hook if anybody
// defines it, after relocation and before the constructors. That tells us of each new library
// without a hook on dlopen, which would lose the caller's RPATH.
extern "C" [[gnu::visibility("default")]] void
__gmon_start__() {  // NOLINT(bugprone-reserved-identifier)
  if (!has_glibc()) return;
  const auto caller = Library::containing(__builtin_return_address(0));
  if (caller && !caller->is_program()) redirect_imports(*caller);
}

}  // namespace pk::preload
