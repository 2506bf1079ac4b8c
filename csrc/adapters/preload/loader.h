// The dynamic loader, as it would be without our dlsym.
#pragma once

namespace pk::preload {

using Dlsym = void* (*)(void* handle, const char* name);

// That of a later preload, or libc's.
Dlsym next_dlsym();

// For our own RTLD_NEXT, which through another's dlsym might mean the library after that one.
Dlsym libc_dlsym();

// The handle of the driver, or nullptr if the program has not loaded it.
void* loaded_driver();

// A sanitizer calls dlsym before its own strcmp works.
constexpr bool same_text(const char* a, const char* b) {
  for (; *a == *b; ++a, ++b) {
    if (*a == '\0') return true;
  }
  return false;
}

}  // namespace pk::preload
