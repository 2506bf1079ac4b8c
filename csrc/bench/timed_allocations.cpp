// One allocation loop for every allocator, timed in C. cli/bench/heap.py mirrors the types.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <thread>

#include "bench/export.h"
#include "pykernels.h"
#include "pykernels/flat.h"

namespace pk::bench {

enum class Api : int32_t {
  kNative,
  kFlat,
  kMalloc,
  kDriver,
  kDriverHost,
  kDriverAsync,
  kDriverPool,
  kWorkspace  // `pool` is a workspace, and each pass is one of its cycles
};

struct Allocator {
  Api api;
  void* pool;
  void* stream;
  void* allocate;  // these two are the driver's entry points, for its APIs only
  void* release;
  int (*finish)(void* stream);  // awaits the stream; may be null
};

// Frees the block in `slot`, if there is one, and then puts one of `bytes` there, unless that is 0.
struct Step {
  uint64_t slot;
  uint64_t bytes;
};

struct Slot {
  void* pointer;
  uint64_t bytes;
};

// In seconds of the monotonic clock.
struct Interval {
  double start;
  double end;
};

namespace {

// Among a million slots, the loop's own cache misses would otherwise be booked to the allocator.
constexpr size_t kPrefetchSteps = 8;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class... Arguments>
int call(void* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

int allocate(const Allocator& with, size_t bytes, void** out) {
  switch (with.api) {
    case Api::kNative:
      return pk_alloc(static_cast<pk_pool*>(with.pool), bytes, with.stream, out);
    case Api::kWorkspace:
      return pk_alloc(nullptr, bytes, with.stream, out);
    case Api::kFlat: {
      const auto size = static_cast<uint32_t>(bytes);  // no flat benchmark size reaches 4 GiB
      MemoryBuffer buffer{0, MemorySpace_Device, MathDomain_UnsignedChar, size};
      const int status = _Alloc(&buffer);
      *out = reinterpret_cast<void*>(buffer.pointer);
      return status;
    }
    case Api::kMalloc:
      *out = std::malloc(bytes);
      return *out != nullptr ? PK_SUCCESS : PK_ERROR_OUT_OF_MEMORY;
    case Api::kDriver:
      return call(with.allocate, out, bytes);
    case Api::kDriverHost:
      return call(with.allocate, out, bytes, 0U);
    case Api::kDriverAsync:
      return call(with.allocate, out, bytes, with.stream);
    case Api::kDriverPool:
      return call(with.allocate, out, bytes, with.pool, with.stream);
  }
  return PK_ERROR_INVALID_VALUE;
}

int release(const Allocator& with, void* pointer) {
  switch (with.api) {
    case Api::kNative:
      return pk_free(pointer, with.stream);
    case Api::kFlat: {
      const MemoryBuffer buffer{reinterpret_cast<uintptr_t>(pointer), MemorySpace_Device,
                                MathDomain_UnsignedChar, 0};
      return _Free(&buffer);
    }
    case Api::kMalloc:
      std::free(pointer);
      return PK_SUCCESS;
    case Api::kWorkspace:
      return PK_SUCCESS;  // its cycle has ended
    case Api::kDriver:
    case Api::kDriverHost:
      return call(with.release, pointer);
    case Api::kDriverAsync:
    case Api::kDriverPool:
      return call(with.release, pointer, with.stream);
  }
  return PK_ERROR_INVALID_VALUE;
}

int run_pass(const Allocator& with, std::span<const Step> steps, Slot* slots) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i + kPrefetchSteps < steps.size()) {
      __builtin_prefetch(&slots[steps[i + kPrefetchSteps].slot]);
    }
    Slot& slot = slots[steps[i].slot];
    if (slot.pointer != nullptr) {
      if (const int status = release(with, slot.pointer)) return status;
    }
    slot = {};
    if (const uint64_t bytes = steps[i].bytes) {
      void* pointer = nullptr;
      if (const int status = allocate(with, bytes, &pointer)) return status;
      slot = {pointer, bytes};
    }
  }
  return 0;
}

int run_cycle(const Allocator& with, std::span<const Step> steps, Slot* slots) {
  auto* workspace = static_cast<pk_workspace*>(with.pool);
  if (const int status = pk_workspace_enter(workspace)) return status;
  const int status = run_pass(with, steps, slots);
  const int left = pk_workspace_leave(workspace);
  return status != 0 ? status : left;
}

}  // namespace

// Runs the steps `passes` times and awaits the stream. It begins no sooner than `time->start`, so
// that threads can begin together. Returns the first nonzero status; `slots` is true even then.
PK_BENCH_EXPORT int pk_bench_time_allocations(const Allocator* with, const Step* steps,
                                              size_t count, size_t passes, Slot* slots,
                                              Interval* time) {
  while (now() < time->start) std::this_thread::yield();
  time->start = now();
  int status = 0;
  for (size_t pass = 0; pass < passes && status == 0; ++pass) {
    status = (with->api == Api::kWorkspace ? run_cycle : run_pass)(*with, {steps, count}, slots);
  }
  if (status == 0 && with->finish != nullptr) status = with->finish(with->stream);
  time->end = now();
  return status;
}

}  // namespace pk::bench
