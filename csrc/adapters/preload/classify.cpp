#include "classify.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace pk::preload {
namespace {

enum class Kind : uint8_t { unknown, pageable, pinned, managed, device };

struct Place {
  Kind kind = Kind::unknown;
  int device = 0;
  CUcontext context = nullptr;  // none for the driver's pools and mappings
  uintptr_t end = 0;            // of its allocation, or of its reservation of addresses
};

Place locate(const Driver& cu, uintptr_t address) {
  Place place;
  unsigned type = 0;
  unsigned managed = 0;
  CUdeviceptr start = 0;
  size_t bytes = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, names.size()> values{&type,          &managed, &place.device,
                                         &place.context, &start,   &bytes};
  if (cu.pointer_attributes(names.size(), names.data(), values.data(), address) != CUDA_SUCCESS)
    return {};
  place.end = start + bytes;
  if (managed != 0) {
    place.kind = Kind::managed;
  } else if (type == 0) {
    place.kind = Kind::pageable;
  } else if (type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE) {
    place.kind = type == CU_MEMORYTYPE_HOST ? Kind::pinned : Kind::device;
  }
  return place;
}

// To the driver a freed device pointer looks pageable, and we must not fault where it would give a
// code. The kernel reads this set of signals before it finds the first argument invalid.
bool readable(uintptr_t address) {
  constexpr size_t kSetBytes = 8;
  const uintptr_t word = address & ~uintptr_t{kSetBytes - 1};
  return word != 0 && syscall(SYS_rt_sigprocmask, -1, word, nullptr, kSetBytes) != 0 &&
         errno != EFAULT;
}

bool is_wholly_pageable(const Driver& cu, uintptr_t begin, size_t bytes) {
  const uintptr_t last = begin + bytes - 1;
  return locate(cu, last).kind == Kind::pageable && readable(begin) && readable(last);
}

// A reservation of addresses may have holes, for which the driver refuses the whole copy.
bool is_wholly_mapped(const Driver& cu, const Place& place, uintptr_t begin, size_t bytes) {
  if (begin + bytes > place.end) return false;
  for (uintptr_t next = begin; next < begin + bytes;) {
    CUdeviceptr start = 0;
    size_t size = 0;
    if (cu.address_range(&start, &size, next) != CUDA_SUCCESS || start + size <= next) return false;
    next = start + size;
  }
  return true;
}

// For anything else the library would load its kernels, which waits for the whole device.
bool needs_no_kernel(const Copy& copy, const End& on_device) {
  constexpr size_t kNarrowestRow = 4096;
  constexpr size_t kSmallestPlane = size_t{256} << 10;
  if (copy.is_dense(on_device)) return true;
  return copy.width >= kNarrowestRow &&
         (copy.depth == 1 || (copy.width * copy.height >= kSmallestPlane &&
                              std::max(copy.dst.plane_pitch, copy.src.plane_pitch) <= INT32_MAX));
}

// It starts no context.
bool is_primary(const Driver& cu, CUcontext context, int device) {
  unsigned flags = 0;
  int active = 0;
  CUcontext primary = nullptr;
  if (cu.primary_state(device, &flags, &active) != CUDA_SUCCESS || active == 0 ||
      cu.primary_retain(&primary, device) != CUDA_SUCCESS) {
    return false;
  }
  cu.primary_release(device);
  return primary == context;
}

bool reads_host_memory_in_place(const Driver& cu, int device) {
  for (const auto attribute : {CU_DEVICE_ATTRIBUTE_INTEGRATED,
                               CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES}) {
    int value = 0;
    if (cu.device_attribute(&value, attribute, device) == CUDA_SUCCESS && value != 0) return true;
  }
  return false;
}

Reason check_stream(const Driver& cu, CUstream stream, const Place& memory) {
  CUcontext current = nullptr;
  if (cu.context_current(&current) != CUDA_SUCCESS || current == nullptr)
    return Reason::unclassified;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult asked = cu.stream_capturing(stream, &capture);
  if (asked == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return Reason::captured;
  if (asked != CUDA_SUCCESS) return Reason::unclassified;
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return Reason::captured;
  CUcontext owner = nullptr;
  if (cu.stream_context(stream, &owner) != CUDA_SUCCESS || owner != current ||
      (memory.context != nullptr && memory.context != current) ||
      !is_primary(cu, current, memory.device)) {
    return Reason::other_context;
  }
  return reads_host_memory_in_place(cu, memory.device) ? Reason::no_link : Reason::none;
}

}  // namespace

bool can_split_at(const Driver& cu, uintptr_t address) {
  const Relaxed scope(cu);
  return locate(cu, address - 1).kind == Kind::pageable &&
         locate(cu, address).kind == Kind::pageable;
}

bool would_pin(const Driver& cu, const void* memory, size_t bytes) {
  CUdevice device = 0;
  if (cu.context_device(&device) != CUDA_SUCCESS || reads_host_memory_in_place(cu, device))
    return false;
  const auto begin = reinterpret_cast<uintptr_t>(memory);
  return memory == nullptr || (bytes <= INT64_MAX && locate(cu, begin).kind == Kind::pageable &&
                               locate(cu, begin + bytes - 1).kind == Kind::pageable);
}

Verdict classify(const Driver& cu, const Copy& copy) {
  if (copy.refusal != Reason::none) return {copy.refusal};
  for (const End* end : {&copy.dst, &copy.src}) {
    if (end->address == 0 || copy.span(*end) > INT64_MAX || end->address > INT64_MAX)
      return {Reason::unclassified};
  }
  const Place to = locate(cu, copy.dst.address);
  const Place from = locate(cu, copy.src.address);
  const auto either_is = [&](Kind kind) { return to.kind == kind || from.kind == kind; };
  if (either_is(Kind::unknown)) return {Reason::unclassified};
  if (either_is(Kind::managed)) return {Reason::managed};
  if ((to.kind == Kind::device) == (from.kind == Kind::device)) return {Reason::one_side};
  if (either_is(Kind::pinned)) return {Reason::pinned};

  const bool upload = to.kind == Kind::device;
  const End& host = upload ? copy.src : copy.dst;
  const End& device = upload ? copy.dst : copy.src;
  const Place& memory = upload ? to : from;
  if (const Reason refusal = check_stream(cu, copy.stream, memory); refusal != Reason::none)
    return {refusal};
  if (host.side == Side::device || device.side == Side::host ||
      !is_wholly_pageable(cu, host.address, copy.span(host)) ||
      !is_wholly_mapped(cu, memory, device.address, copy.span(device))) {
    return {Reason::unclassified};
  }
  return {needs_no_kernel(copy, device) ? Reason::none : Reason::layout, upload};
}

}  // namespace pk::preload
