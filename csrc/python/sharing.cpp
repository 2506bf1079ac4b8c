// Handles for other processes, and buffers over their memory.
#include <cstring>

#include "python/module.h"

namespace pk::python {
namespace {

PyObject* share_block(PyObject*, PyObject* address) {
  const char* pointer = static_cast<char*>(PyLong_AsVoidPtr(address));
  if (PyErr_Occurred()) return nullptr;
  pk_share_handle handle{};
  const pk_status status = interruptibly_without_gil([&] { return pk_share(pointer, &handle); });
  if (status == PK_ERROR_INVALID_VALUE) {
    return PyErr_Format(imports.value_error,
                        "Only a buffer made with shareable=True can be shared.");
  }
  pk_pointer_info info{};
  info.struct_size = sizeof info;
  if (!check(status) || !check(pk_get_pointer_info(pointer, &info))) return nullptr;
  return Py_BuildValue("y#n", handle.bytes, static_cast<Py_ssize_t>(sizeof handle.bytes),
                       pointer - static_cast<char*>(info.base));
}

PyObject* open_shared(PyObject*, PyObject* args) {
  const char* bytes = nullptr;
  Py_ssize_t length = 0;
  PyObject* stream_object = nullptr;
  PyObject* shape = nullptr;
  PyObject* strides = nullptr;
  PyObject* dtype = nullptr;
  Py_ssize_t offset = 0;
  Py_ssize_t low = 0;
  Py_ssize_t high = 0;
  Layout layout;
  StreamArgument stream;
  pk_share_handle handle{};
  if (!PyArg_ParseTuple(args, "y#OOOOnnn", &bytes, &length, &stream_object, &shape, &strides,
                        &dtype, &offset, &low, &high) ||
      !layout.set_dtype(dtype) || !layout.set_shape(shape) || !layout.set_strides(strides) ||
      !stream.parse(stream_object)) {
    return nullptr;
  }
  if (length != sizeof handle) {
    return PyErr_Format(imports.value_error, "The handle is damaged: it has %zd bytes, not %zu.",
                        length, sizeof handle);
  }
  std::memcpy(&handle, bytes, sizeof handle);
  Ref object = new_buffer(layout, PK_PAGEABLE, -1);
  if (!object) return nullptr;
  Buffer& buffer = *as_buffer(object.get());
  Memory& memory = buffer.memory;
  pk_pointer_info info{};
  info.struct_size = sizeof info;
  if (!check_without_gil([&] { return pk_open_shared(&handle, stream.handle(), &memory.block); }) ||
      !memory.live_on(stream) || !check(pk_get_pointer_info(memory.block, &info))) {
    return nullptr;
  }
  if (low < 0 || static_cast<size_t>(high) > info.bytes) {
    return PyErr_Format(imports.value_error, "The handle is damaged: it reaches past its memory.");
  }
  buffer.space = static_cast<pk_space>(info.space);
  buffer.device = info.device;
  buffer.data = static_cast<char*>(memory.block) + offset;
  return object.release();
}

PyMethodDef functions[] = {{"share_block", share_block, METH_O, nullptr},
                           {"open_shared", open_shared, METH_VARARGS, nullptr},
                           {}};

}  // namespace

bool add_sharing(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
