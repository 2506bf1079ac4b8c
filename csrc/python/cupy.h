// CuPy's arrays, read from one capsule each and with no Python code.
#pragma once

#include "python/tensors.h"

namespace pk::python {

// Orders `stream` after the array's pending work, and returns the capsule that keeps it alive.
// PK_STREAM_ANY orders nothing.
// Null, with no error set, leaves the object to _interop/arrays.py: it is no CuPy array, or is
// managed memory, on another device than the current one, or of a dtype that DLPack lacks.
Ref read_cupy(PyObject* object, pk_stream stream, Tensor& out);

}  // namespace pk::python
