// The forms (see hooks.cpp) of the calls that always go to the driver, and are only timed. A
// program gets their stand-ins only if there is to be a report.
#pragma once

#include <cuda.h>

#include <tuple>

#include "report.h"

namespace pk::preload {

// Whether this thread is in a call that is being timed. Another hook may lead that back to us.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool in_timed_call = false;

// Calls note(result, nanoseconds) after the outermost such call.
template <class Call, class Note>
CUresult timing(Call call, Note note) {
  if (in_timed_call) return call();
  in_timed_call = true;
  const uint64_t start = nanoseconds_now();
  const CUresult result = call();
  note(result, nanoseconds_now() - start);
  in_timed_call = false;
  return result;
}

struct OnlyTimed {};

template <Activity kActivity, class... Arguments>
struct Timed : OnlyTimed {
  template <bool, class... Stream>
  static CUresult call(CUresult (*real)(Arguments..., Stream...), Arguments... arguments,
                       Stream... stream) {
    return timing([&] { return real(arguments..., stream...); },
                  [](CUresult, uint64_t nanoseconds) { note_time(kActivity, nanoseconds); });
  }
};

using Handle = CUmemGenericAllocationHandle;
template <class... Arguments>
using Allocating = Timed<Activity::allocation, Arguments...>;

using Allocate = Allocating<CUdeviceptr*, size_t>;
using AllocateRows = Allocating<CUdeviceptr*, size_t*, size_t, size_t, unsigned>;
using AllocateManaged = Allocating<CUdeviceptr*, size_t, unsigned>;
using AllocateInPool = Allocating<CUdeviceptr*, size_t, CUmemoryPool>;
using CreatePage = Allocating<Handle*, size_t, const CUmemAllocationProp*, unsigned long long>;
using MapPage = Allocating<CUdeviceptr, size_t, size_t, Handle, unsigned long long>;
using OpenPage = Allocating<CUdeviceptr, size_t, const CUmemAccessDesc*, size_t>;
using UnmapPage = Timed<Activity::freeing, CUdeviceptr, size_t>;
using ReleasePage = Timed<Activity::freeing, Handle>;
using Free = Timed<Activity::freeing, CUdeviceptr>;
using Unpin = Timed<Activity::unpinning, void*>;
using Wait = Timed<Activity::waiting>;
using WaitForContext = Timed<Activity::waiting, CUcontext>;
using WaitForEvent = Timed<Activity::waiting, CUevent>;

struct Copies {
  size_t count = 0;
  size_t bytes = 0;
};

inline Copies listed(size_t count, const size_t* sizes) {
  Copies copies{count};
  for (size_t each = 0; each < count; ++each) copies.bytes += sizes[each];
  return copies;
}

// Where an end is a CUDA array the width is in elements, each of which counts as a byte here.
inline Copies listed(size_t count, const CUDA_MEMCPY3D_BATCH_OP* operations) {
  Copies copies{count};
  for (size_t each = 0; each < count; ++each) {
    const CUextent3D& extent = operations[each].extent;
    copies.bytes += extent.width * extent.height * extent.depth;
  }
  return copies;
}

// kCopies takes a tuple of the arguments. Its lists are read only once the driver has accepted
// them.
template <auto kCopies, class... Arguments>
struct Batch : OnlyTimed {
  template <bool, class Stream>
  static CUresult call(CUresult (*real)(Arguments..., Stream), Arguments... arguments,
                       Stream stream) {
    const auto note = [&](CUresult result, uint64_t nanoseconds) {
      const Copies copies = result == CUDA_SUCCESS ? kCopies(std::tuple(arguments...)) : Copies{1};
      note_passed(Reason::batch, copies.bytes, nanoseconds, copies.count);
    };
    return timing([&] { return real(arguments..., stream); }, note);
  }
};

inline constexpr auto kOfList = [](auto call) { return listed(get<3>(call), get<2>(call)); };
inline constexpr auto kOfBoxes = [](auto call) { return listed(get<0>(call), get<1>(call)); };
inline constexpr auto kOfOne = [](auto call) { return Copies{1, get<2>(call)}; };
inline constexpr auto kOfBox = [](auto call) { return listed(1, get<0>(call)); };

// Before CUDA 13 the batches also take a place for the index of a copy that failed.
template <class... Failed>
using ListOf = Batch<kOfList, CUdeviceptr*, CUdeviceptr*, size_t*, size_t, CUmemcpyAttributes*,
                     size_t*, size_t, Failed...>;
template <class... Failed>
using BoxesOf = Batch<kOfBoxes, size_t, CUDA_MEMCPY3D_BATCH_OP*, Failed..., unsigned long long>;

using OldList = ListOf<size_t*>;
using List = ListOf<>;
using OldBoxes = BoxesOf<size_t*>;
using Boxes = BoxesOf<>;
using WithAttributes = Batch<kOfOne, CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes*>;
using BoxWithAttributes = Batch<kOfBox, CUDA_MEMCPY3D_BATCH_OP*, unsigned long long>;

}  // namespace pk::preload
