// What one item of an array is.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pykernels.h"

namespace pk {

// Equal elements have the same bytes for the same value, so a copy between them only moves bytes.
struct Element {
  pk_dtype dtype;
  size_t bytes;
  bool swapped;  // not in the machine's byte order; always false for 1-byte and opaque types

  bool operator==(const Element&) const = default;
};

// 0 for PK_OPAQUE, and for a number that is no pk_dtype.
size_t dtype_bytes(int32_t dtype);

// The element of a view, or an Error. `role` names the view in messages: "source".
Element element_of(const pk_view& view, const char* role);

}  // namespace pk
