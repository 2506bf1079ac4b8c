// An array's element type, shape and strides, read from Python objects.
#pragma once

#include <algorithm>

#include "python/support.h"

namespace pk::python {

struct ElementType {
  int64_t bytes;
  int32_t alignment;  // that a kernel needs
  int32_t code;       // a pk_dtype
  bool byte_swapped;
  bool has_holes;  // bytes of a record that belong to none of its fields
};

// Lives on the stack. Only the first `ndim` extents and strides are ever set.
struct Layout {
  Ref dtype;  // a numpy.dtype
  ElementType element;
  int ndim;
  int64_t shape[PK_MAX_DIMS];
  int64_t strides[PK_MAX_DIMS];

  // Takes whatever numpy.dtype takes, but refuses types that are not plain bytes.
  bool set_dtype(PyObject* spec);

  // Takes an integer or a sequence of them, and sets C-order strides. Call set_dtype first.
  bool set_shape(PyObject* spec);

  // Takes the shape of an array, a buffer or a tensor, and leaves the strides unset.
  void take_shape(const auto& model) {
    ndim = model.ndim;
    std::copy_n(model.shape, ndim, shape);
  }
  // The same, with its strides.
  void take_axes(const auto& model) {
    take_shape(model);
    std::copy_n(model.strides, ndim, strides);
  }

  // Replaces the strides with those of a tuple. None leaves them.
  bool set_strides(PyObject* spec);

  // Sets the strides for the shape and the element type.
  bool set_c_order();

  // Takes "C" or "F", or None for C. Call set_shape first.
  bool set_order(PyObject* spec);
};

bool check_dimensions(Py_ssize_t count);
int64_t element_count(const int64_t* shape, int ndim);

}  // namespace pk::python
