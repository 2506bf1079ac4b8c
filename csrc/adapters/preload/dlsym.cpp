// The route of code that finds the driver's functions by dlsym, as the CUDA runtime does.
//
// Purpose. We export dlsym. A lookup of one of our entry points (entry_points.h) gives a stand-in
// for the function that it would have found.
//
// Invariants. Every other lookup, and one of those names that finds nothing or a variable, gets
// the answer and the dlerror message that it would get without us. The loader takes the scope of
// RTLD_DEFAULT and RTLD_NEXT from the return address, so such a lookup must be passed on by a jump.
// choose_dlsym therefore only picks a function, and the assembly at the end jumps to it.
//
// Locks. None of ours. Sanitizers and allocators call dlsym while they start, so other lookups
// allocate nothing and call no string function.
#include <dlfcn.h>

#include "engine.h"
#include "hooks.h"
#include "imports.h"
#include "library.h"
#include "loader.h"

namespace pk::preload {
namespace {

// What RTLD_DEFAULT or RTLD_NEXT gives the caller, or nullptr if that is nothing or is in doubt.
void* find_relative(void* handle, const char* name, const void* caller) {
  // The loader takes code that is in no library, such as a JIT's, for the program's.
  const Library library = Library::containing(caller).value_or(Library::program());
  if (handle == RTLD_DEFAULT) return find_for(library, name, next_dlsym());
  return library.is_program() ? find_after_program(name) : nullptr;
}

// It is reached by a jump, so its return address is in the code that called dlsym.
void* find_and_wrap(void* handle, const char* name) {
  void* found = handle == RTLD_DEFAULT || handle == RTLD_NEXT
                    ? find_relative(handle, name, __builtin_return_address(0))
                    : next_dlsym()(handle, name);
  return is_function(found) ? wrap(*find_entry_point(name), found) : found;
}

}  // namespace

// The function that is to answer. Its lookup comes last, so that dlerror tells only of that.
extern "C" [[gnu::visibility("hidden"), gnu::used]] Dlsym choose_dlsym(void* handle,
                                                                       const char* name,
                                                                       const void* caller) {
  if (name == nullptr || find_entry_point(name) == nullptr) return next_dlsym();
  // libpykernels needs the driver's own functions, or our copies would come back to us.
  if (!has_glibc() || is_in_engine(caller)) return next_dlsym();
  if (const auto library = Library::containing(caller); library && needs_real_functions(*library))
    return next_dlsym();
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT) return find_and_wrap;
  return is_function(find_relative(handle, name, caller)) ? find_and_wrap : next_dlsym();
}

}  // namespace pk::preload

// Calls choose_dlsym(handle, name, return address), restores the arguments, and jumps to the
// result. Only assembly guarantees a jump at every level of optimization.
#if defined(__x86_64__)
#define PK_JUMP_TO_CHOICE        \
  "endbr64\n"                    \
  "mov (%rsp), %rdx\n"           \
  "sub $24, %rsp\n"              \
  ".cfi_adjust_cfa_offset 24\n"  \
  "mov %rdi, (%rsp)\n"           \
  "mov %rsi, 8(%rsp)\n"          \
  "call choose_dlsym\n"          \
  "mov (%rsp), %rdi\n"           \
  "mov 8(%rsp), %rsi\n"          \
  "add $24, %rsp\n"              \
  ".cfi_adjust_cfa_offset -24\n" \
  "jmp *%rax\n"
#elif defined(__aarch64__)
#define PK_JUMP_TO_CHOICE        \
  "hint 34\n" /* bti c */        \
  "stp x29, x30, [sp, -32]!\n"   \
  ".cfi_adjust_cfa_offset 32\n"  \
  ".cfi_rel_offset x29, 0\n"     \
  ".cfi_rel_offset x30, 8\n"     \
  "stp x0, x1, [sp, 16]\n"       \
  "mov x2, x30\n"                \
  "bl choose_dlsym\n"            \
  "mov x16, x0\n"                \
  "ldp x0, x1, [sp, 16]\n"       \
  "ldp x29, x30, [sp], 32\n"     \
  ".cfi_adjust_cfa_offset -32\n" \
  ".cfi_restore x29\n"           \
  ".cfi_restore x30\n"           \
  "br x16\n"
#endif

asm(".pushsection .text\n"
    ".globl dlsym\n"
    ".type dlsym, %function\n"
    ".p2align 4\n"
    "dlsym:\n"
    ".cfi_startproc\n" PK_JUMP_TO_CHOICE
    ".cfi_endproc\n"
    ".size dlsym, . - dlsym\n"
    ".popsection\n");
