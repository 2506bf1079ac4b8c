#include "copy.h"

namespace pk::preload {
namespace {

size_t times(size_t a, size_t b) { return __builtin_mul_overflow(a, b, &a) ? SIZE_MAX : a; }
size_t plus(size_t a, size_t b) { return __builtin_add_overflow(a, b, &a) ? SIZE_MAX : a; }

// One end of a 2-D or 3-D call.
struct Pitched {
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  size_t x, y, z;
  size_t pitch;
  size_t rows;  // in a plane
};

End end_of(const Pitched& given, Copy& copy) {
  // Every GPU's limit on a pitch is at least this, and the driver checks it even for one row.
  constexpr size_t kLargestPitch = INT32_MAX;
  const bool on_host = given.type == CU_MEMORYTYPE_HOST;
  const uintptr_t base = on_host ? reinterpret_cast<uintptr_t>(given.host) : given.device;
  const size_t plane = times(given.pitch, given.rows);
  if (given.type == CU_MEMORYTYPE_ARRAY) {
    copy.refusal = Reason::layout;
  } else if ((!on_host && given.type != CU_MEMORYTYPE_DEVICE &&
              given.type != CU_MEMORYTYPE_UNIFIED) ||
             base == 0 || given.pitch > kLargestPitch || given.pitch < plus(given.x, copy.width) ||
             given.rows < plus(given.y, copy.height)) {
    copy.refusal = Reason::unclassified;
  }
  const size_t offset = plus(plus(times(given.z, plane), times(given.y, given.pitch)), given.x);
  const Side side = given.type == CU_MEMORYTYPE_DEVICE ? Side::device : Side::either;
  return {plus(base, offset), on_host ? Side::host : side, given.pitch, plane};
}

}  // namespace

size_t Copy::bytes() const { return times(times(width, height), depth); }

size_t Copy::span(const End& end) const {
  return plus(plus(times(depth - 1, end.plane_pitch), times(height - 1, end.row_pitch)), width);
}

Copy copy_of(const CUDA_MEMCPY2D* call) {
  if (call == nullptr) return {.dst = {}, .src = {}, .width = 0};
  Copy copy{
      .dst = {}, .src = {}, .width = call->WidthInBytes, .height = call->Height, .pitched = true};
  copy.dst = end_of({call->dstMemoryType, call->dstHost, call->dstDevice, call->dstXInBytes,
                     call->dstY, 0, call->dstPitch, plus(call->dstY, call->Height)},
                    copy);
  copy.src = end_of({call->srcMemoryType, call->srcHost, call->srcDevice, call->srcXInBytes,
                     call->srcY, 0, call->srcPitch, plus(call->srcY, call->Height)},
                    copy);
  return copy;
}

Copy copy_of(const CUDA_MEMCPY3D* call) {
  if (call == nullptr) return {.dst = {}, .src = {}, .width = 0};
  Copy copy{.dst = {},
            .src = {},
            .width = call->WidthInBytes,
            .height = call->Height,
            .depth = call->Depth,
            .pitched = true};
  copy.dst = end_of({call->dstMemoryType, call->dstHost, call->dstDevice, call->dstXInBytes,
                     call->dstY, call->dstZ, call->dstPitch, call->dstHeight},
                    copy);
  copy.src = end_of({call->srcMemoryType, call->srcHost, call->srcDevice, call->srcXInBytes,
                     call->srcY, call->srcZ, call->srcPitch, call->srcHeight},
                    copy);
  if (call->srcLOD != 0 || call->dstLOD != 0 || call->reserved0 != nullptr ||
      call->reserved1 != nullptr) {
    copy.refusal = Reason::unclassified;
  }
  return copy;
}

}  // namespace pk::preload
