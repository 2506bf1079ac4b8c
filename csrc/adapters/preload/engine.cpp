#include "engine.h"

#include <dlfcn.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "loader.h"
#include "once.h"
#include "report.h"

extern "C" [[gnu::weak, gnu::visibility("default")]] void
__tsan_init();  // NOLINT(bugprone-reserved-identifier)

namespace pk::preload {
namespace {

constexpr char kLibrary[] = "libpykernels.so";

// Found at the start, since our own path may be relative, or a link.
constinit char beside_us[PATH_MAX + sizeof kLibrary] = "";

[[gnu::constructor]] void find_folder() {
  Dl_info self{};
  const int saved = errno;  // realpath sets it even on success, and main must find it zero
  const bool found =
      dladdr(beside_us, &self) != 0 && realpath(self.dli_fname, beside_us) != nullptr;
  errno = saved;
  if (!found) {
    beside_us[0] = '\0';
    return;
  }
  std::memcpy(std::strrchr(beside_us, '/') + 1, kLibrary, sizeof kLibrary);
}

bool refuse(const char* why) {
  note_failure(why);
  return false;
}

bool start(Engine& pk) {
  if (__tsan_init != nullptr) {
    return refuse("ThreadSanitizer cannot see how our workers wait, and would report races.");
  }
  // A program that has the library already keeps one set of threads and slots.
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) library = dlopen(beside_us[0] != '\0' ? beside_us : kLibrary, RTLD_NOW);
  if (library == nullptr) return refuse(dlerror());
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(next_dlsym()(library, name));
    return function != nullptr;
  };
  decltype(&pk_backend) backend = nullptr;
  if (!find(pk.copy_bytes, "pk_memcpy_with") || !find(pk.copy_views, "pk_copy") ||
      !find(pk.transfer_wait, "pk_transfer_wait") ||
      !find(pk.transfer_destroy, "pk_transfer_destroy") ||
      !find(pk.thread_count, "pk_thread_count") || !find(pk.pointer_info, "pk_get_pointer_info") ||
      !find(pk.populate, "pk_populate") || !find(pk.last_error, "pk_last_error") ||
      !find(backend, "pk_backend")) {
    return refuse(dlerror());
  }
  const char* name = nullptr;
  int threads = 0;
  if (backend(&name) != PK_SUCCESS || pk.thread_count(&threads) != PK_SUCCESS) {
    return refuse(pk.last_error());
  }
  return same_text(name, "cuda") || refuse("PYKERNELS_BACKEND does not allow the cuda backend.");
}

}  // namespace

const Engine* engine() {
  static constinit Once<Engine> functions;
  return functions.get(start);
}

bool is_in_engine(const void* address) {
  Dl_info library{};
  if (dladdr(address, &library) == 0 || library.dli_fname == nullptr) return false;
  const char* slash = std::strrchr(library.dli_fname, '/');
  return same_text(slash != nullptr ? slash + 1 : library.dli_fname, kLibrary);
}

}  // namespace pk::preload
