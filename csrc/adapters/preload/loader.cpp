#include "loader.h"

#include <dlfcn.h>

#include <atomic>

namespace pk::preload {
namespace {

// The first version of dlsym, which every later glibc keeps.
#if defined(__x86_64__)
constexpr char kDlsymVersion[] = "GLIBC_2.2.5";
#else
constexpr char kDlsymVersion[] = "GLIBC_2.17";
#endif

constinit std::atomic<Dlsym> next{nullptr};
constinit std::atomic<void*> driver{nullptr};

}  // namespace

Dlsym libc_dlsym() { return reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kDlsymVersion)); }

Dlsym next_dlsym() {
  if (const Dlsym known = next.load(std::memory_order_acquire)) return known;
  // dlvsym passes over the unversioned hooks of later preloads, and libc's dlsym does not.
  const Dlsym libcs = libc_dlsym();
  const auto found = reinterpret_cast<Dlsym>(libcs(RTLD_NEXT, "dlsym"));
  next = found != nullptr ? found : libcs;
  return next;
}

void* loaded_driver() {
  if (driver == nullptr) {
    if (void* handle = dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_NOW)) driver = handle;
  }
  return driver;
}

}  // namespace pk::preload
