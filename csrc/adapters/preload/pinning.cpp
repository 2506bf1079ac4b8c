// Purpose. Most of the time of pinning goes on page faults, which the driver takes on one thread
// and 4 KiB at a time. For cuMemHostRegister we take them first. For cuMemHostAlloc the memory does
// not exist yet: the driver maps shared anonymous memory and then pins it. So its import of mmap is
// pointed at ours, which passes the call on and populates what it gives.
//
// Invariants. The driver gets the program's own call, and the memory stays the driver's. So its
// flags, ranges, errors, waits and frees, and what a fork or a reset does, cannot differ from a run
// without us. A driver that gets its memory in another way is as slow as ever, and no less right.
//
// Locks. None of ours. The driver may hold its own in mmap, so the library is loaded before the
// call, and inside it nothing calls CUDA.
#include "pinning.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>

#include "classify.h"
#include "engine.h"
#include "imports.h"
#include "library.h"
#include "loader.h"

namespace pk::preload {
namespace {

// The driver takes 1.4 ms for this much, and less would not repay the loading of the library.
constexpr size_t kWorthPopulating = size_t{4} << 20;

// The call that this thread is in, if the driver is to allocate its memory.
[[gnu::tls_model("initial-exec")]] constinit thread_local Pinning* allocating = nullptr;

// The driver may import it as mmap or as mmap64, which on a 64-bit machine are one function.
template <int kName>
struct Mmap {
  static inline constinit std::atomic<void*> real{nullptr};

  static void* call(void* at, size_t bytes, int protection, int flags, int file, off_t offset) {
    const auto next = reinterpret_cast<decltype(&call)>(real.load());
    void* mapped = next(at, bytes, protection, flags, file, offset);
    if (allocating != nullptr && mapped != MAP_FAILED && bytes >= kWorthPopulating &&
        protection == (PROT_READ | PROT_WRITE) &&
        (flags & ~(MAP_FIXED | MAP_NORESERVE)) == (MAP_SHARED | MAP_ANONYMOUS)) {
      allocating->on_new_shared(mapped, bytes);
    }
    return mapped;
  }
};

// Only one thread may change the driver's imports. Another that comes meanwhile goes without.
void watch_drivers_mappings() {
  static constinit std::atomic<bool> begun{false};
  if (begun.exchange(true)) return;
  const auto library = Library::containing(libc_dlsym()(loaded_driver(), "cuInit"));
  if (!library) return;
  redirect_import(*library, "mmap", reinterpret_cast<void*>(Mmap<0>::call), Mmap<0>::real);
  redirect_import(*library, "mmap64", reinterpret_cast<void*>(Mmap<1>::call), Mmap<1>::real);
}

const Engine* engine_for(const void* memory, size_t bytes) {
  const Driver* cu = driver();
  return cu != nullptr && (Relaxed(*cu), would_pin(*cu, memory, bytes)) ? engine() : nullptr;
}

}  // namespace

Pinning::Pinning(void* memory, size_t bytes, bool allowed) {
  if (!allowed || bytes < kWorthPopulating || observing()) return;
  const int saved = errno;
  if (const Engine* pk = engine_for(memory, bytes); pk != nullptr && memory != nullptr) {
    pk->populate(memory, bytes, 0, &acted_);
  } else if (pk != nullptr) {
    watch_drivers_mappings();
    allocating = this;
  }
  errno = saved;
}

Pinning::~Pinning() { allocating = nullptr; }

void Pinning::on_new_shared(void* memory, size_t bytes) {
  const int saved = errno;
  engine()->populate(memory, bytes, PK_POPULATE_NEW_SHARED, &acted_);
  errno = saved;
}

}  // namespace pk::preload
