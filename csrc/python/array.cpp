#include "python/array.h"

// Only NumPy's inline accessors are used, so its table of functions is never imported.
#define NPY_NO_DEPRECATED_API NPY_API_VERSION
#include <numpy/ndarraytypes.h>

namespace pk::python {
namespace {

// Importing numpy.ma takes milliseconds, and there is no masked array until someone has.
bool is_masked_class(PyTypeObject* type) {
  static const auto kNames = intern_all("numpy.ma.core", "MaskedArray");
  static PyObject* masked = nullptr;
  if (!masked) masked = Py_XNewRef(find_imported(kNames[0], kNames[1]));
  return masked && PyType_IsSubtype(type, reinterpret_cast<PyTypeObject*>(masked));
}

}  // namespace

bool Array::read(PyObject* object) {
  if (Py_IS_TYPE(object, buffer_class)) {
    Buffer* ours = as_buffer(object);
    *this = {ours->data, ours->ndim, ours->shape, ours->strides, ours->dtype, ours, ours->readonly};
    return true;
  }
  if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(imports.ndarray))) return false;
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  *this = {.data = PyArray_BYTES(array),
           .ndim = PyArray_NDIM(array),
           .shape = PyArray_DIMS(array),
           .strides = PyArray_STRIDES(array),
           .dtype = as_object(PyArray_DESCR(array)),
           .buffer = nullptr,
           .readonly = !PyArray_ISWRITEABLE(array)};
  return true;
}

bool Array::read_plain(PyObject* object) {
  if (!read(object)) return false;
  if (buffer) return !is_foreign_device();
  return as_object(Py_TYPE(object)) == imports.ndarray || !is_masked_class(Py_TYPE(object));
}

bool Array::parse(PyObject* object) {
  return read(object) ||
         fail(imports.type_error, "%R is neither a buffer nor a NumPy array.", Py_TYPE(object));
}

bool may_be_record(PyObject* dtype) {
  return reinterpret_cast<PyArray_Descr*>(dtype)->type == NPY_VOIDLTR;
}

PyObject* next_array(PyObject* tuple, Py_ssize_t index, Py_ssize_t count) {
  constexpr Py_ssize_t kAhead = 8;
  if (index + kAhead < count) {
    PyObject* later = PyTuple_GetItem(tuple, index + kAhead);
    if (as_object(Py_TYPE(later)) == imports.ndarray) {
      __builtin_prefetch(PyArray_DIMS(reinterpret_cast<PyArrayObject*>(later)));
    }
  }
  return PyTuple_GetItem(tuple, index);
}

bool DtypeRun::continues(PyObject* dtype) const {
  if (dtype == latest_.get()) return true;
  // NumPy's comparison of two kinds of dtype is slow, and can fail.
  if (!latest_ || Py_TYPE(dtype) != Py_TYPE(latest_.get())) return false;
  const int equal = PyObject_RichCompareBool(dtype, latest_.get(), Py_EQ);
  if (equal < 0) PyErr_Clear();
  return equal > 0;
}

}  // namespace pk::python
