// Our dlsym, by which most clients find the driver's functions.
#include <dlfcn.h>
#include <link.h>

#include "engine.h"
#include "hooks.h"
#include "loader.h"
#include "variables.h"

namespace pk::preload {
namespace {

bool is_in_program(const void* address) {
  Dl_info place{};
  link_map* library = nullptr;
  return dladdr1(address, &place, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) != 0 &&
         library->l_prev == nullptr;
}

// Without us, the lookup would find nothing. A plug-in may have a driver in a scope of its own.
bool is_only_ours(const EntryPoint& entry, void* handle, const char* name, const void* caller) {
  if (handle == RTLD_DEFAULT && loaded_driver() != nullptr && !is_in_program(caller)) return false;
  return next_dlsym()(handle, name) == exported(entry) && libc_dlsym()(RTLD_NEXT, name) == nullptr;
}

// The lookup fails, and leaves dlerror its message. As a tail call it would start at our caller.
void* find_nothing(void* /*handle*/, const char* name) {
  libc_dlsym()(RTLD_NEXT, name);
  return nullptr;
}

void* find_and_wrap(void* handle, const char* name) {
  void* real = next_dlsym()(handle, name);
  return real != nullptr ? wrap(*find_entry_point(name), real) : nullptr;
}

}  // namespace

// The function that is to answer. Its lookup comes last, so that dlerror tells only of that.
extern "C" [[gnu::visibility("hidden"), gnu::used]] Dlsym choose_dlsym(void* handle,
                                                                       const char* name,
                                                                       const void* caller) {
  if (name == nullptr) return next_dlsym();
  restore_variables(name);
  const EntryPoint* entry = find_entry_point(name);
  if (entry == nullptr || is_in_engine(caller)) return next_dlsym();
  // These two find our export by themselves, if it is in the caller's scope.
  const bool relative = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
  if (is_only_ours(*entry, relative ? RTLD_DEFAULT : handle, name, caller)) return find_nothing;
  return relative ? next_dlsym() : find_and_wrap;
}

// A shared AddressSanitizer refuses to start unless it is the first library.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "verify_asan_link_order=0";
}

}  // namespace pk::preload

// The loader tells a lookup's scope from the return address, so we must jump and not call. Only
// assembly guarantees that.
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
