#include "python/stream.h"

#include <new>
#include <utility>
#include <vector>

#include "python/transfer.h"

namespace pk::python {

struct Stream {
  PyObject base;
  pk_stream handle;
  PyObject* protocol;  // what __cuda_stream__ gives
  int device;
  int users;  // calls in progress; guarded by the GIL
  bool closed;
};

namespace {

// Handles up to this one name default streams.
constexpr uintptr_t kPerThreadStream = 2;

PyTypeObject* stream_type;

// Streams that were closed while they captured a graph, which cannot be destroyed before it ends.
// Never destroyed itself, since streams die during exit.
std::vector<pk_stream>& capturing_streams() {
  static auto& streams = *new std::vector<pk_stream>;
  return streams;
}

// Any other failure means that the stream is gone already: after a fork or a device reset.
bool destroy(pk_stream handle) { return pk_stream_destroy(handle) != PK_ERROR_CAPTURING; }

PyObject* synchronize(PyObject*, PyObject* device_object) {
  int device = -1;
  if (!parse_device(device_object, device) ||
      !check_without_gil([&] { return pk_synchronize(device); })) {
    return nullptr;
  }
  std::erase_if(capturing_streams(), destroy);
  Py_RETURN_NONE;
}

void destroy_if_unused(Stream* stream) try {
  if (!stream->closed || stream->users != 0 || !stream->handle) return;
  pk_stream handle = std::exchange(stream->handle, nullptr);
  std::erase_if(capturing_streams(), destroy);
  if (!destroy(handle)) capturing_streams().push_back(handle);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the stream then stays
}

bool check_open(const Stream& stream) {
  return !stream.closed || fail(imports.value_error, "The stream has been closed.");
}

bool parse_handle(PyObject* number, pk_stream& handle) {
  int overflow = 0;
  if (PyLong_AsLongLongAndOverflow(number, &overflow) < 0) {
    return fail(imports.value_error, "%R is not a CUDA stream handle.", number);
  }
  handle = PyLong_AsVoidPtr(number);
  return true;
}

PyObject* stream_new(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  static const char* names[] = {"device", nullptr};
  PyObject* device_object = Py_None;
  int device = -1;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:Stream", const_cast<char**>(names),
                                   &device_object) ||
      !parse_device(device_object, device)) {
    return nullptr;
  }
  Ref object(PyType_GenericAlloc(type, 0));
  if (!object) return nullptr;
  auto* self = reinterpret_cast<Stream*>(object.get());
  const bool created = check_without_gil([&] { return pk_stream_create(device, &self->handle); }) &&
                       check(pk_stream_device(self->handle, &self->device));
  if (created) self->protocol = Py_BuildValue("iN", 0, PyLong_FromVoidPtr(self->handle));
  return self->protocol ? object.release() : nullptr;
}

void stream_dealloc(Stream* self) {
  self->closed = true;
  destroy_if_unused(self);
  Py_XDECREF(self->protocol);
  free_instance(as_object(self));
}

PyObject* stream_close(Stream* self, PyObject*) {
  self->closed = true;
  destroy_if_unused(self);
  Py_RETURN_NONE;
}

PyObject* stream_synchronize(PyObject* self, PyObject*) {
  StreamArgument stream;
  const bool waited = stream.parse(self) &&
                      check_without_gil([&] { return pk_stream_synchronize(stream.handle()); });
  if (waited) release_all_transfers();
  return none_if(waited);
}

PyObject* stream_wait(Stream* self, PyObject* other_object) {
  StreamArgument stream;
  StreamArgument other;
  return none_if(stream.parse(as_object(self)) && other.parse(other_object) &&
                 check_without_gil([&] {
                   return pk_stream_wait(stream.handle(), other.handle(), self->device);
                 }));
}

PyObject* handle_of(PyObject*, PyObject* object) {
  StreamArgument stream;
  return stream.parse(object) ? PyLong_FromVoidPtr(stream.handle()) : nullptr;
}

PyObject* stream_protocol(Stream* self, PyObject*) {
  return check_open(*self) ? Py_NewRef(self->protocol) : nullptr;
}

PyObject* get_handle(Stream* self, void*) {
  return check_open(*self) ? Py_NewRef(PyTuple_GetItem(self->protocol, 1)) : nullptr;
}
PyObject* get_device(Stream* self, void*) { return PyLong_FromLong(self->device); }
PyObject* get_closed(Stream* self, void*) { return PyBool_FromLong(self->closed); }

PyMethodDef methods[] = {
    {"close", as_method(stream_close), METH_NOARGS,
     "close($self, /)\n--\n\nDestroy the stream. Queued work still runs; later use raises."},
    {"wait", as_method(stream_wait), METH_O,
     "wait($self, other, /)\n--\n\n"
     "Make later work in this stream wait for the work now in `other`. The host does not wait."},
    {"synchronize", stream_synchronize, METH_NOARGS,
     "synchronize($self, /)\n--\n\nWait for the work now in the stream."},
    {"__cuda_stream__", as_method(stream_protocol), METH_NOARGS,
     "__cuda_stream__($self, /)\n--\n\n"},
    {}};

PyGetSetDef properties[] = {
    {"handle", reinterpret_cast<getter>(get_handle), nullptr, "The CUstream, as an integer.",
     nullptr},
    {"device", reinterpret_cast<getter>(get_device), nullptr, "The stream's device.", nullptr},
    {"_closed", reinterpret_cast<getter>(get_closed), nullptr, nullptr, nullptr},
    {}};

PyType_Slot slots[] = {{Py_tp_new, as_slot(stream_new)},
                       {Py_tp_dealloc, as_slot(stream_dealloc)},
                       {Py_tp_methods, methods},
                       {Py_tp_getset, properties},
                       {}};

PyType_Spec spec = {"pykernels._native.Stream", sizeof(Stream), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

PyMethodDef functions[] = {
    {"handle_of", handle_of, METH_O, nullptr}, {"synchronize", synchronize, METH_O, nullptr}, {}};

}  // namespace

StreamArgument::~StreamArgument() {
  if (!ours_) return;
  --ours_->users;
  destroy_if_unused(ours_);
}

bool StreamArgument::parse(PyObject* object) {
  given_ = object != Py_None;
  if (!given_) return true;
  if (PyObject_TypeCheck(object, stream_type)) {
    auto* stream = reinterpret_cast<Stream*>(object);
    if (!check_open(*stream)) return false;
    ++stream->users;
    ours_ = stream;
    handle_ = stream->handle;
    return true;
  }
  if (PyLong_CheckExact(object)) return parse_handle(object, handle_);
  const Ref number(PyObject_CallFunctionObjArgs(imports.stream_handle, object, nullptr));
  if (!number || !parse_handle(number.get(), handle_)) return false;
  if (!PyIndex_Check(object) && !is_default()) foreign_owner_ = object;
  return true;
}

bool StreamArgument::is_default() const {
  return reinterpret_cast<uintptr_t>(handle_) <= kPerThreadStream;
}

bool add_streams(PyObject* module) {
  stream_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return stream_type && PyModule_AddType(module, stream_type) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
