#include "copy/layout/element.h"

#include "base/error.h"
#include "kernels/cast.h"

namespace pk {

size_t dtype_bytes(int32_t dtype) {
  return visit_dtype(dtype, [](auto scalar) { return sizeof(scalar); });
}

Element element_of(const pk_view& view, const char* role) {
  if (view.dtype == PK_OPAQUE) {
    if (view.item_bytes == 0 || view.item_bytes > INT64_MAX) {
      fail(PK_ERROR_INVALID_VALUE,
           "The %s's dtype is PK_OPAQUE, and its item_bytes of %zu is not a valid size.", role,
           view.item_bytes);
    }
    return {PK_OPAQUE, view.item_bytes, false};
  }
  const size_t bytes = dtype_bytes(view.dtype);
  if (bytes == 0) {
    fail(PK_ERROR_INVALID_VALUE, "The %s's dtype is %d, which is not a pk_dtype.", role,
         view.dtype);
  }
  return {static_cast<pk_dtype>(view.dtype), bytes, bytes > 1 && view.byte_swapped != 0};
}

}  // namespace pk
