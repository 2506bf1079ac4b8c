#include "python/support.h"

#include <climits>
#include <string_view>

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
         load(imports.index_error, "pykernels._errors", "InvalidIndexError") &&
         load(imports.as_our_error, "pykernels._errors", "as_our_error") &&
         load(imports.sized_for_view, "pykernels._base.dtypes", "sized_for_view") &&
         load(imports.interface_type, "pykernels._base.dtypes", "interface_type") &&
         load(imports.allows_cast, "pykernels._base.dtypes", "allows_cast") &&
         load(imports.dlpack_element, "pykernels._base.dlpack", "element_of") &&
         load(imports.dlpack_dtype, "pykernels._base.dlpack", "dtype_of") &&
         load(imports.status_error, "pykernels._base.status", "status_error") &&
         load(imports.describe_dtype, "pykernels._base.dtypes", "describe") &&
         load(imports.buffer_format, "pykernels._base.dtypes", "buffer_format") &&
         load(imports.stream_handle, "pykernels._base.stream_handles", "foreign_handle") &&
         load(imports.device_index, "pykernels._base.devices", "device_index") &&
         load(imports.make_room, "pykernels._base.other_allocator", "make_room") &&
         load(imports.ndarray, "numpy", "ndarray") &&
         load(imports.numpy_scalar, "numpy", "generic");
}

PyObject* find_imported(PyObject* module_name, PyObject* name) {
  PyObject* module =
      module_name && name ? PyDict_GetItem(PyImport_GetModuleDict(), module_name) : nullptr;
  return module && PyModule_Check(module) ? PyDict_GetItem(PyModule_GetDict(module), name)
                                          : nullptr;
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

bool raise_as_ours() {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback) PyException_SetTraceback(value, traceback);
  const std::array theirs{Ref(type), Ref(value), Ref(traceback)};
  return raise_error(Ref(PyObject_CallFunctionObjArgs(imports.as_our_error, value, nullptr)));
}

bool raise_status(pk_status status, const char* message) {
  return !PyErr_Occurred() &&
         raise_error(Ref(PyObject_CallFunction(imports.status_error, "iy", status, message)));
}

int backend_has_gpu() {
  static const char* name = nullptr;
  if (!name) {
    const char* found = nullptr;
    if (!check_without_gil([&] { return pk_backend(&found); })) return -1;
    name = found;
  }
  return std::string_view(name) != "cpu";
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
