// DLPack's capsules and element types.
#pragma once

#include <dlpack/dlpack.h>

#include "python/buffer.h"

namespace pk::python {

// What an export says besides the buffer's address and layout.
struct Capsule {
  DLDevice place{};
  DLDataType type{};
  bool versioned = false;
  bool copied = false;

  // The buffer must be in use. `consumer` is as in pk_export.
  PyObject* make(Buffer& buffer, pk_stream consumer) const;
};

// Both raise if the other side has no such type.
bool find_dlpack_type(PyObject* dtype, DLDataType& type);
bool set_dtype_from(Layout& layout, DLDataType type);

}  // namespace pk::python
