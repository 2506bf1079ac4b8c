// What every file of the extension needs: references, the GIL, and errors.
//
// A function that fails sets a Python error, and returns null, false or -1. No C++ exception is
// thrown, except by a class that says so.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <memory>

#include "pykernels.h"
#include "python/interrupts.h"

namespace pk::python {

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Ref = std::unique_ptr<PyObject, Decref>;

template <class T>
PyObject* as_object(T* instance) {
  return reinterpret_cast<PyObject*>(instance);
}

// Method and slot tables erase the types of their functions.
template <class Function>
PyCFunction as_method(Function* function) noexcept {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}
template <class Function>
void* as_slot(Function* function) noexcept {
  return reinterpret_cast<void*>(function);
}

// The Python objects that native code calls or compares with. They live as long as the process.
struct Imports {
  PyObject* value_error;
  PyObject* type_error;
  PyObject* index_error;
  PyObject* buffer_error;
  PyObject* as_our_error;
  PyObject* status_error;
  PyObject* describe_dtype;
  PyObject* sized_for_view;
  PyObject* buffer_format;
  PyObject* interface_type;
  PyObject* allows_cast;
  PyObject* dlpack_element;
  PyObject* dlpack_dtype;
  PyObject* stream_handle;
  PyObject* device_index;
  PyObject* make_room;
  PyObject* ndarray;
  PyObject* numpy_scalar;
};
extern Imports imports;
bool load_imports();

// For static variables. A string is null if there was no memory for it.
template <class... Text>
std::array<PyObject*, sizeof...(Text)> intern_all(Text... text) {
  return {PyUnicode_InternFromString(text)...};
}

// A name in a module that the program has imported, borrowed; else null. Unlike an attribute's
// lookup, it runs no Python code and raises nothing.
PyObject* find_imported(PyObject* module_name, PyObject* name);

// Sets an error, with PyErr_Format's notation. Always false.
template <class... Arguments>
bool fail(PyObject* type, const char* format, Arguments... arguments) {
  PyErr_Format(type, format, arguments...);
  return false;
}

// Makes the exception for this thread's latest failed library call, without raising it.
Ref last_error(pk_status status);

// These raise, and are always false. A signal handler's exception, if there is one, is kept
// instead.
bool raise_error(const Ref& error);
// Replaces the error that is set with our equivalent of it.
bool raise_as_ours();
// For a copy that failed earlier, whose message was saved at the time.
bool raise_status(pk_status status, const char* message);

inline bool check(pk_status status) {
  return status == PK_SUCCESS || raise_error(last_error(status));
}

// During shutdown, Python ends a thread that asks for the GIL by unwinding it, which would run our
// destructors without the GIL. Such a thread stays here instead.
template <class Take>
auto take_gil_or_stop(Take take) {
  try {
    return take();
  } catch (...) {
    for (;;) pause();
  }
}

// For library calls that can wait.
template <class Call>
pk_status without_gil(Call call) {
  PyThreadState* thread = PyEval_SaveThread();
  const pk_status status = call();
  take_gil_or_stop([&] { PyEval_RestoreThread(thread); });
  return status;
}

template <class Call>
pk_status interruptibly_without_gil(Call call) {
  const Interrupts interrupts;
  return without_gil(call);
}

template <class Call>
bool check_without_gil(Call call) {
  return check(interruptibly_without_gil(call));
}

inline PyObject* none_if(bool succeeded) { return succeeded ? Py_NewRef(Py_None) : nullptr; }

inline bool check_argument_count(Py_ssize_t given, Py_ssize_t wanted) {
  return given == wanted || fail(PyExc_TypeError, "Expected %zd arguments.", wanted);
}

// 0 on the cpu backend, 1 on any other, and -1 for an error. The first call starts CUDA.
int backend_has_gpu();

// Reads None as -1, the current device.
bool parse_device(PyObject* object, int& device);

PyObject* make_tuple(const int64_t* values, int count);

// The end of a heap type's tp_dealloc.
void free_instance(PyObject* object);

}  // namespace pk::python
