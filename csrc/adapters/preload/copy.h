// Any of the driver's copy calls, in one form.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "report.h"

namespace pk::preload {

// From this size on, staging is faster even if its workers must be woken.
inline constexpr size_t kWorthTaking = size_t{2} << 20;

// What the call says that an end is.
enum class Side : uint8_t { either, host, device };

struct End {
  uintptr_t address;
  Side side;
  size_t row_pitch = 0;
  size_t plane_pitch = 0;
};

struct Copy {
  End dst;
  End src;
  size_t width;  // in bytes
  size_t height = 1;
  size_t depth = 1;
  bool pitched = false;           // the call was a 2-D or 3-D one
  Reason refusal = Reason::none;  // if its arguments alone show that it is not for us

  CUstream stream = nullptr;  // with the null one resolved to the legacy or the per-thread stream
  bool async = false;

  // Both saturate.
  size_t bytes() const;
  size_t span(const End& end) const;
  bool is_dense(const End& end) const { return span(end) == bytes(); }
};

Copy copy_of(const CUDA_MEMCPY2D* call);
Copy copy_of(const CUDA_MEMCPY3D* call);

}  // namespace pk::preload
