// Our buffers and NumPy arrays, the two kinds of object that native copies take.
#pragma once

#include "python/buffer.h"

namespace pk::python {

// Nothing here is owned, and it is good only until Python code runs: another thread can reshape an
// ndarray in place.
struct Array {
  char* data;
  int ndim;
  const int64_t* shape;
  const int64_t* strides;
  PyObject* dtype;
  Buffer* buffer;  // null for a NumPy array
  bool readonly;

  // False, with no error set, for any other object.
  bool read(PyObject* object);

  // The same, but that is a TypeError.
  bool parse(PyObject* object);

  // Like read, but also false for a masked array or a foreign device array, which need Python code.
  bool read_plain(PyObject* object);

  bool is_foreign_device() const { return buffer && buffer->is_foreign_device(); }
};

// Takes a numpy.dtype. Only a record can have holes.
bool may_be_record(PyObject* dtype);

// Returns item `index` of a tuple of `count`, and starts to fetch a later one's dimensions. NumPy
// allocates those apart, between the arrays' data, so each would be a cache miss.
PyObject* next_array(PyObject* tuple, Py_ssize_t index, Py_ssize_t count);

// The latest dtype in a run of arrays, which mostly share theirs. Unpickled arrays have equal dtype
// objects that are not the same one, so identity alone would cost each a call into Python.
class DtypeRun {
 public:
  bool continues(PyObject* dtype) const;
  void restart(PyObject* dtype) { latest_.reset(Py_NewRef(dtype)); }

 private:
  Ref latest_;
};

}  // namespace pk::python
