// Makes the driver's own pinning quick, by giving the memory its pages on our threads first.
#pragma once

#include <cuda.h>

#include <cstddef>

#include "timed.h"

namespace pk::preload {

// It lives for one call of the driver's that pins memory.
class Pinning {
 public:
  // `memory` is the caller's, or nullptr if the driver is to allocate it.
  Pinning(void* memory, size_t bytes, bool allowed);
  ~Pinning();
  Pinning(const Pinning&) = delete;
  Pinning& operator=(const Pinning&) = delete;

  // The driver has just mapped this, on the thread of the call.
  void on_new_shared(void* memory, size_t bytes);
  bool sped_up() const { return acted_ != 0; }

 private:
  int acted_ = 0;
};

template <class Call>
CUresult pinning(void* memory, size_t bytes, bool allowed, Call call) {
  if (in_timed_call) return call();
  bool sped_up = false;
  const auto prepared_call = [&] {
    Pinning scope(memory, bytes, allowed);
    const CUresult result = call();
    sped_up = scope.sped_up();
    return result;
  };
  return timing(prepared_call, [&](CUresult result, uint64_t nanoseconds) {
    note_time(sped_up ? Activity::quick_pinning : Activity::plain_pinning, nanoseconds,
              result == CUDA_SUCCESS ? bytes : 0);
  });
}

// Any other flag, such as write-combined, read-only or I/O memory, leaves the call to the driver.
inline constexpr unsigned kPlainFlags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
static_assert(kPlainFlags == (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));

// The forms, as in hooks.cpp.
template <class... Flags>
struct AllocatePinned {
  template <bool>
  static CUresult call(CUresult (*real)(void**, size_t, Flags...), void** out, size_t bytes,
                       Flags... flags) {
    const bool allowed = out != nullptr && ((flags | ... | 0U) & ~kPlainFlags) == 0;
    return pinning(nullptr, bytes, allowed, [&] { return real(out, bytes, flags...); });
  }
};
using AllocHost = AllocatePinned<>;
using HostAlloc = AllocatePinned<unsigned>;

struct Register {
  template <bool>
  static CUresult call(CUresult (*real)(void*, size_t, unsigned), void* memory, size_t bytes,
                       unsigned flags) {
    const bool allowed = memory != nullptr && (flags & ~kPlainFlags) == 0;
    return pinning(memory, bytes, allowed, [&] { return real(memory, bytes, flags); });
  }
};

}  // namespace pk::preload
