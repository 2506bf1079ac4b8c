#include "python/transfer.h"

#include <cstdint>
#include <utility>

#include "python/stream.h"

namespace pk::python {
namespace {

struct Transfer {
  PyObject base;
  pk_transfer* handle;
  PyObject* needed;
  PyObject* message;  // bytes, if the copy has failed
  Transfer* next;     // in the queue
  pk_status status;   // PK_ERROR_NOT_READY while the copy runs
  int waiters;        // threads that are using the handle without the GIL
  bool warns;

  bool running() const { return status == PK_ERROR_NOT_READY; }
  bool owes_warning() const { return warns && !running() && status != PK_SUCCESS; }

  // Runs no Python code, so the queue cannot change under it.
  void poll() {
    if (!running()) return;
    status = pk_transfer_query(handle);
    if (running() || status == PK_SUCCESS) return;
    message = PyBytes_FromString(pk_last_error());
    if (!message) PyErr_Clear();
  }

  const char* error_text() const { return message ? PyBytes_AsString(message) : ""; }

  void release_if_ended() {
    if (running()) return;
    if (waiters == 0) pk_transfer_destroy(std::exchange(handle, nullptr));
    Py_CLEAR(needed);
  }

  // Gives the result of the waiting, which can fail where the copy has not.
  pk_status wait(pk_stream stream) {
    if (!running()) return PK_SUCCESS;
    ++waiters;
    const pk_status waited = without_gil([&] { return pk_transfer_wait(handle, stream); });
    --waiters;
    if (waited == PK_SUCCESS && stream == PK_STREAM_ANY && running()) status = PK_SUCCESS;
    return waited;
  }
};

PyTypeObject* transfer_type;

Transfer* as_transfer(PyObject* object) { return reinterpret_cast<Transfer*>(object); }

// Owns the transfers that may still be running or owe a warning. Nothing empties it when the
// interpreter shuts down, so a copy begun that late still has its memory.
struct Queue {
  Transfer* first = nullptr;
  Transfer* last = nullptr;
  size_t size = 0;

  void push(Ref object) {
    Transfer* transfer = as_transfer(object.release());
    (size++ == 0 ? first : last->next) = transfer;
    last = transfer;
  }

  Ref pop() {
    Transfer* transfer = first;
    first = std::exchange(transfer->next, nullptr);
    --size;
    return Ref(as_object(transfer));
  }
};
Queue queue;

void warn(Transfer& transfer) {
  transfer.warns = false;
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "A copy that was never waited for has failed: %s",
                       transfer.error_text()) != 0) {
    // A filter has made the warning an error, which must not fail an unrelated call.
    PyErr_WriteUnraisable(nullptr);
  }
}

// Copies end in any order, so a transfer that must stay is moved to the back of the queue. This
// returns after `patience` such moves, or after one look at every transfer.
void release_ended(size_t patience, bool exiting = false) {
  for (size_t left = queue.size; left > 0 && queue.size > 0 && patience > 0; --left) {
    const Ref object = queue.pop();
    Transfer& transfer = *as_transfer(object.get());
    transfer.poll();
    const bool may_yet_be_waited_for = !exiting && Py_REFCNT(object.get()) > 1;
    if (transfer.running() || (transfer.owes_warning() && may_yet_be_waited_for)) {
      queue.push(Ref(Py_NewRef(object.get())));
      --patience;
    } else if (transfer.owes_warning()) {
      warn(transfer);
    }
    transfer.release_if_ended();
  }
}

void dealloc(Transfer* self) {
  pk_transfer_destroy(self->handle);
  Py_XDECREF(self->needed);
  Py_XDECREF(self->message);
  free_instance(as_object(self));
}

PyObject* done(Transfer* self, PyObject*) {
  self->poll();
  self->release_if_ended();
  return PyBool_FromLong(!self->running());
}

PyObject* wait(PyObject* self, PyObject* stream_object) {
  StreamArgument stream;
  return none_if(
      stream.parse(stream_object) &&
      wait_for_transfer(self, stream_object == Py_None ? PK_STREAM_ANY : stream.handle()));
}

PyObject* release_transfers(PyObject*, PyObject*) {
  release_all_transfers();
  Py_RETURN_NONE;
}

PyObject* finish_transfers(PyObject*, PyObject* exiting) {
  Ref all(PyList_New(0));
  if (!all) return nullptr;
  for (Transfer* transfer = queue.first; transfer; transfer = transfer->next) {
    if (PyList_Append(all.get(), as_object(transfer)) != 0) return nullptr;
  }
  for (Py_ssize_t i = 0; i < PyList_Size(all.get()); ++i) {
    as_transfer(PyList_GetItem(all.get(), i))->wait(PK_STREAM_ANY);
  }
  all.reset();
  release_ended(SIZE_MAX, exiting == Py_True);
  Py_RETURN_NONE;
}

// Their references are never dropped: another library may not survive a device array's death here.
PyObject* forget_transfers(PyObject*, PyObject*) {
  queue = {};
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {
    {"done", as_method(done), METH_NOARGS, nullptr}, {"wait", wait, METH_O, nullptr}, {}};

PyType_Slot slots[] = {{Py_tp_dealloc, as_slot(dealloc)}, {Py_tp_methods, methods}, {}};

PyType_Spec spec = {"pykernels._native.Transfer", sizeof(Transfer), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

PyMethodDef functions[] = {{"release_transfers", release_transfers, METH_NOARGS, nullptr},
                           {"finish_transfers", finish_transfers, METH_O, nullptr},
                           {"forget_transfers", forget_transfers, METH_NOARGS, nullptr},
                           {}};

}  // namespace

Ref new_transfer(Ref needed, bool warns) {
  Ref object(PyType_GenericAlloc(transfer_type, 0));
  if (!object) return nullptr;
  as_transfer(object.get())->needed = needed.release();
  as_transfer(object.get())->warns = warns;
  return object;
}

void begin_transfer(PyObject* object, pk_transfer* handle) {
  Transfer& transfer = *as_transfer(object);
  if (!handle) return transfer.release_if_ended();
  transfer.handle = handle;
  transfer.status = PK_ERROR_NOT_READY;
  queue.push(Ref(Py_NewRef(object)));
}

bool wait_for_transfer(PyObject* object, pk_stream stream) {
  Transfer& transfer = *as_transfer(object);
  const pk_status waited = (Interrupts(), transfer.wait(stream));
  const Ref complaint(waited != PK_SUCCESS ? PyBytes_FromString(pk_last_error()) : nullptr);
  if (waited != PK_SUCCESS && !complaint) return false;
  transfer.poll();
  transfer.release_if_ended();
  if (transfer.running() || transfer.status == PK_SUCCESS) {
    return !complaint || raise_status(waited, PyBytes_AsString(complaint.get()));
  }
  transfer.warns = false;
  return raise_status(transfer.status, transfer.error_text());
}

void release_some_transfers() {
  // Each new copy passes over several running ones, so ended ones cannot pile up behind them.
  constexpr size_t kPatience = 4;
  release_ended(kPatience);
}

void release_all_transfers() { release_ended(SIZE_MAX); }

bool any_transfer_running() {
  const Transfer* transfer = queue.first;
  while (transfer && !transfer->running()) transfer = transfer->next;
  return transfer != nullptr;
}

bool add_transfers(PyObject* module) {
  transfer_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return transfer_type && PyModule_AddType(module, transfer_type) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
