#include "python/support.h"

#include <climits>

namespace pk::python {

Imports imports;

namespace {

bool load(PyObject*& out, const char* module_name, const char* name) {
  const Ref module(PyImport_ImportModule(module_name));
  out = module ? PyObject_GetAttrString(module.get(), name) : nullptr;
  return out != nullptr;
}

}  // namespace

bool load_imports() {
  return load(imports.value_error, "pykernels._errors", "InvalidValueError") &&
         load(imports.type_error, "pykernels._errors", "InvalidTypeError") &&
         load(imports.buffer_error, "pykernels._errors", "ExchangeError") &&
         load(imports.status_error, "pykernels._base.status", "status_error") &&
         load(imports.describe_dtype, "pykernels._base.dtypes", "describe") &&
         load(imports.buffer_format, "pykernels._base.dtypes", "buffer_format") &&
         load(imports.stream_handle, "pykernels._base.stream_handles", "foreign_handle") &&
         load(imports.device_index, "pykernels._base.devices", "device_index") &&
         load(imports.make_room, "pykernels._base.other_allocator", "make_room") &&
         load(imports.ndarray, "numpy", "ndarray");
}

Ref last_error(pk_status status) {
  if (PyErr_Occurred()) return nullptr;
  return Ref(PyObject_CallFunction(imports.status_error, "iyii", status, pk_last_error(),
                                   pk_last_error_kind(), pk_last_error_device()));
}

bool raise_error(const Ref& error) {
  if (error) PyErr_SetObject(as_object(Py_TYPE(error.get())), error.get());
  return false;
}

bool raise_status(pk_status status, const char* message) {
  return !PyErr_Occurred() &&
         raise_error(Ref(PyObject_CallFunction(imports.status_error, "iy", status, message)));
}

bool parse_device(PyObject* object, int& device) {
  device = -1;
  if (object == Py_None) return true;
  if (!PyIndex_Check(object)) {
    const Ref index(PyObject_CallFunctionObjArgs(imports.device_index, object, nullptr));
    return index && parse_device(index.get(), device);
  }
  const Py_ssize_t number = PyNumber_AsSsize_t(object, nullptr);
  if (number == -1 && PyErr_Occurred()) return false;
  if (number < 0 || number > INT_MAX) {
    return fail(imports.value_error, "There is no device %R.", object);
  }
  device = static_cast<int>(number);
  return true;
}

PyObject* make_tuple(const int64_t* values, int count) {
  Ref tuple(PyTuple_New(count));
  for (int i = 0; tuple && i < count; ++i) {
    PyObject* item = PyLong_FromLongLong(values[i]);
    if (!item) return nullptr;
    PyTuple_SetItem(tuple.get(), i, item);
  }
  return tuple.release();
}

void free_instance(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(object);
  Py_DECREF(as_object(type));
}

}  // namespace pk::python
