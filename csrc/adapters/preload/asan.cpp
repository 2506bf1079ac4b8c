// Lets a program start that uses the shared AddressSanitizer runtime.
//
// That runtime ends the process unless it is the first library in the loader's list, lest an
// earlier one replace malloc. We replace nothing of the kind, so we leave ourselves out of the list
// while the runtime starts. Its option verify_asan_link_order=0 would not do: a program's own
// __asan_default_options overrides ours, and any script may overwrite ASAN_OPTIONS.
#include <link.h>

#include <atomic>

#include "library.h"
#include "loader.h"

extern "C" [[gnu::weak, gnu::visibility("default")]] void
__asan_init();  // NOLINT(bugprone-reserved-identifier)

namespace pk::preload {
namespace {

constinit std::atomic<bool> started{false};

// The runtime has made its check by now. The lookup is made here at the latest, because profilers
// walk the list from signal handlers, where dlsym is not safe.
[[gnu::constructor]] void start() {
  next_walk();
  started = true;
}

struct Visitor {
  Visit visit;
  void* data;
};

int visit_unless_ours(dl_phdr_info* library, size_t size, void* visitor) {
  const auto& [visit, data] = *static_cast<Visitor*>(visitor);
  return Library(*library).contains(&started) ? 0 : visit(library, size, data);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int dl_iterate_phdr(Visit visit, void* data) {
  if (__asan_init == nullptr || started) return next_walk()(visit, data);
  Visitor visitor{visit, data};
  return next_walk()(visit_unless_ours, &visitor);
}

}  // namespace pk::preload
