// What the dynamic loader would answer without us.
//
// LD_PRELOAD reaches every child of a job, and some of those may use musl instead of glibc. The
// CUDA driver needs glibc, so under musl we only have to load and stay out of the way. musl refuses
// a library that needs a symbol it lacks, so each of glibc's own functions must be declared weak.
#pragma once

#include <link.h>

namespace pk::preload {

class Library;

using Dlsym = void* (*)(void* handle, const char* name);
using Visit = int (*)(dl_phdr_info* library, size_t size, void* data);
using Walk = int (*)(Visit visit, void* data);

// If not, only next_dlsym, next_walk and loaded_driver may be called.
bool has_glibc();

// The dlsym and dl_iterate_phdr that our exports hide: a later preload's, or libc's.
Dlsym next_dlsym();
Walk next_walk();

// For our own RTLD_NEXT, which through another's dlsym might mean the library after that one.
Dlsym libc_dlsym();

// What a name means to code in `library`, or nullptr if it means nothing or we cannot be sure.
// This and the next leave no message in dlerror.
void* find_for(const Library& library, const char* name, Dlsym look_up);

// What RTLD_NEXT gives the program, or nullptr likewise.
void* find_after_program(const char* name);

// False for nullptr, for a variable, and for a program's PLT entry, which only leads to a function.
bool is_function(const void* address);

// The handle of the driver, or nullptr if the program has not loaded it.
void* loaded_driver();

// Replaces strcmp, since a sanitizer calls dlsym before its own strcmp works.
constexpr bool same_text(const char* a, const char* b) {
  for (; *a == *b; ++a, ++b) {
    if (*a == '\0') return true;
  }
  return false;
}

}  // namespace pk::preload
