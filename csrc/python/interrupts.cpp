#include "python/interrupts.h"

#include <pthread.h>

#include <utility>

#include "python/module.h"

namespace pk::python {
namespace {

unsigned long main_thread = 0;

// What a handler has raised, kept aside until the library's call has returned.
struct Raised {
  PyObject* type;
  PyObject* value;
  PyObject* traceback;
};
Raised raised{};
Raised postponed{};
bool latest_was_interrupted = false;

int restore(void* kept) {
  const auto [type, value, traceback] = std::exchange(*static_cast<Raised*>(kept), {});
  PyErr_Restore(type, value, traceback);
  return -1;
}

int run_signal_handlers() {
  if (raised.type != nullptr) return 1;
  const PyGILState_STATE gil = PyGILState_Ensure();
  if (PyErr_CheckSignals() != 0) PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
  PyGILState_Release(gil);
  return raised.type != nullptr;
}

// interruptibly(function, *arguments), for the functions that are called through cffi.
PyObject* interruptibly(PyObject*, PyObject* all) {
  PyObject* function = PyTuple_GetItem(all, 0);
  const Ref arguments(function ? PyTuple_GetSlice(all, 1, PyTuple_Size(all)) : nullptr);
  if (!arguments) return nullptr;
  Ref result((Interrupts(), PyObject_Call(function, arguments.get(), nullptr)));
  return PyErr_Occurred() ? nullptr : result.release();
}

PyMethodDef functions[] = {{"interruptibly", interruptibly, METH_VARARGS, nullptr}, {}};

}  // namespace

Interrupts::Interrupts() : main_thread_(PyThread_get_thread_ident() == main_thread) {
  if (main_thread_) previous_ = pk_set_interrupt_check(run_signal_handlers);
}

Interrupts::~Interrupts() {
  if (!main_thread_) return;
  pk_set_interrupt_check(previous_);
  latest_was_interrupted = raised.type != nullptr;
  if (latest_was_interrupted) restore(&raised);
}

void postpone_interrupt() {
  if (PyThread_get_thread_ident() != main_thread || !std::exchange(latest_was_interrupted, false) ||
      postponed.type != nullptr || Py_AddPendingCall(restore, &postponed) != 0) {
    return;
  }
  PyErr_Fetch(&postponed.type, &postponed.value, &postponed.traceback);
  fail(imports.buffer_error, "The wait for the buffer's pending work was interrupted.");
}

bool add_interrupts(PyObject* module) {
  const Ref threading(PyImport_ImportModule("threading"));
  const Ref thread(threading ? PyObject_CallMethod(threading.get(), "main_thread", nullptr)
                             : nullptr);
  const Ref ident(thread ? PyObject_GetAttrString(thread.get(), "ident") : nullptr);
  if (!ident) return false;
  main_thread = PyLong_AsUnsignedLong(ident.get());
  // The thread that forks is the child's main one.
  pthread_atfork(nullptr, nullptr, [] { main_thread = pthread_self(); });
  return !PyErr_Occurred() && PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
