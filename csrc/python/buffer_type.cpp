// The native base class of pykernels.MemoryBuffer.

#include <cstring>
#include <utility>

#include "python/exports.h"
#include "python/module.h"
#include "python/tensors.h"
#include "python/views.h"

namespace pk::python {
namespace {

void dealloc(Buffer* self) {
  PyObject_GC_UnTrack(self);
  self->free();
  self->lifelong_claim.release();
  Py_XDECREF(self->dtype);
  if (self->shape != self->inline_dimensions) PyMem_Free(self->shape);
  PyTypeObject* type = Py_TYPE(as_object(self));
  PyObject_GC_Del(self);
  Py_DECREF(as_object(type));
}

// Stream objects are left out, so that the collector never finalizes one before the block's free.
int traverse(Buffer* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(as_object(self)));
  Py_VISIT(self->viewed);
  Py_VISIT(self->memory.owner);
  Py_VISIT(self->lifelong_claim.owner);
  return 0;
}

PyObject* free_memory(Buffer* self, PyObject*) {
  self->free();
  Py_RETURN_NONE;
}

PyObject* enter(Buffer* self, PyObject*) {
  return self->check_usable() ? Py_NewRef(as_object(self)) : nullptr;
}

PyObject* check_memory(Buffer* self, PyObject*) { return none_if(BufferUse().begin(self)); }

PyObject* leave(Buffer* self, PyObject* const*, Py_ssize_t) { return free_memory(self, nullptr); }

bool check_ours(const Memory& memory, const char* action) {
  return !memory.owner ||
         fail(imports.value_error, "The memory belongs to another library, so we cannot %s it.",
              action);
}

PyObject* record_stream(Buffer* self, PyObject* stream_object) {
  StreamArgument stream;
  BufferUse use;
  return none_if(
      stream.parse(stream_object) && use.begin(self) &&
      check_ours(use.memory(), "record a stream on") &&
      (!use.memory().block || use.memory().record_stream(self->address_in_block(), stream)));
}

PyObject* lock(Buffer* self, PyObject*) {
  Buffer* root = self->root();
  void* block = self->address_in_block();
  if (!self->check_usable() || !check_ours(root->memory, "lock") ||
      (block && !check(pk_lock(block)))) {
    return nullptr;
  }
  self->locked_block = root->locked_block = block;
  Py_RETURN_NONE;
}

PyObject* unlock(Buffer* self, PyObject*) {
  Buffer* root = self->root();
  void* block = root->memory.block ? self->address_in_block() : root->locked_block;
  self->locked_block = root->locked_block = nullptr;
  return none_if(check_ours(root->memory, "unlock") && (!block || check(pk_unlock(block))));
}

PyObject* get_tag(PyObject* object, void*) {
  Buffer* self = as_buffer(object);
  PyObject* tag = self->root()->memory.tag;
  return self->check_usable() ? Py_NewRef(tag ? tag : Py_None) : nullptr;
}

bool parse_tag(PyObject* tag, const char*& text) {
  if (!PyUnicode_Check(tag))
    return fail(imports.type_error, "A tag is a str or None, not %R.", tag);
  Py_ssize_t bytes = 0;
  text = PyUnicode_AsUTF8AndSize(tag, &bytes);
  if (text && std::strlen(text) == static_cast<size_t>(bytes)) return true;
  PyErr_Clear();
  return fail(imports.value_error, "The tag %R is not UTF-8 text without null characters.", tag);
}

int set_tag(PyObject* object, PyObject* tag, void*) {
  const char* text = nullptr;
  BufferUse use;
  if ((tag && tag != Py_None && !parse_tag(tag, text)) || !use.begin(as_buffer(object))) return -1;
  Memory& memory = use.memory();
  void* address = as_buffer(object)->address_in_block();
  if (!check_ours(memory, "tag") || (address && !check(pk_set_tag(address, text)))) return -1;
  const Ref old(std::exchange(memory.tag, text ? Py_NewRef(tag) : nullptr));
  return 0;
}

PyObject* follow_on(Buffer* self, PyObject* handle) {
  pk_stream stream = handle == Py_None ? PK_STREAM_ANY : PyLong_AsVoidPtr(handle);
  BufferUse use;
  return none_if(!PyErr_Occurred() && use.begin(self) &&
                 (handle == Py_None ? follow(*self, stream) : follow_with_owner(*self, stream)));
}

Py_ssize_t length(Buffer* self) {
  if (self->ndim > 0) return self->shape[0];
  fail(imports.type_error, "A 0-d buffer has no length.");
  return -1;
}

// Python has added the length to a negative index, so one that is still negative is out of range.
PyObject* item_at(Buffer* self, Py_ssize_t index) {
  const Ref key(PyLong_FromSsize_t(index < 0 ? index - self->shape[0] : index));
  return key ? subscript(self, key.get()) : nullptr;
}

PyObject* get_address(Buffer* self) {
  return self->check_usable() ? PyLong_FromVoidPtr(self->data) : nullptr;
}

PyObject* get_pointer(Buffer* self) {
  return wait_for_async_copies(*self) ? get_address(self) : nullptr;
}

PyObject* get_device(Buffer* self) {
  if (self->space != PK_DEVICE) Py_RETURN_NONE;
  return self->check_usable() && self->look_up_device() ? PyLong_FromLong(self->device) : nullptr;
}

PyObject* get_owner(Buffer* self) {
  PyObject* owner = self->root()->memory.owner;
  return Py_NewRef(owner ? owner : Py_None);
}

PyObject* get_tensor(Buffer* self) {
  PyObject* guard = self->root()->memory.guard;
  return Py_NewRef(guard ? tensor_in(guard) : Py_None);
}

PyObject* get_true_space(Buffer* self) {
  pk_space space = self->space;
  const bool asks = space == PK_PAGEABLE && self->root()->memory.owner && self->size != 0;
  return !asks || (self->check_usable() && find_host_space(self->data, space))
             ? PyLong_FromLong(space)
             : nullptr;
}

PyObject* get_shape(Buffer* self) { return make_tuple(self->shape, self->ndim); }
PyObject* get_strides(Buffer* self) { return make_tuple(self->strides, self->ndim); }
PyObject* get_dtype(Buffer* self) { return Py_NewRef(self->dtype); }
PyObject* get_ndim(Buffer* self) { return PyLong_FromLong(self->ndim); }
PyObject* get_size(Buffer* self) { return PyLong_FromLongLong(self->size); }
PyObject* get_nbytes(Buffer* self) { return PyLong_FromLongLong(self->bytes()); }
PyObject* get_itemsize(Buffer* self) { return PyLong_FromLongLong(self->element.bytes); }
PyObject* get_space(Buffer* self) { return PyLong_FromLong(self->space); }
PyObject* get_readonly(Buffer* self) { return PyBool_FromLong(self->readonly); }
PyObject* get_freed(Buffer* self) { return PyBool_FromLong(self->is_freed()); }

template <PyObject* (*get)(Buffer*)>
constexpr PyGetSetDef property(const char* name, const char* doc = nullptr) noexcept {
  return {name, [](PyObject* self, void*) { return get(as_buffer(self)); }, nullptr, doc, nullptr};
}

PyGetSetDef properties[] = {
    property<get_pointer>("pointer",
                          "The address of the first element. It first waits for this buffer's "
                          "background copies,\nand in host memory for all its asynchronous ones."),
    property<get_device>("device", "The device's number, or None for host memory."),
    property<get_shape>("shape", "The extent of each dimension."),
    property<get_strides>("strides", "The step of each dimension, in bytes."),
    property<get_dtype>("dtype", "The elements' NumPy dtype."),
    property<get_ndim>("ndim", "The number of dimensions."),
    property<get_size>("size", "The number of elements."),
    property<get_nbytes>("nbytes", "The bytes that the elements take."),
    property<get_itemsize>("itemsize", "The bytes of one element."),
    property<reversed_axes>("T", "A view with the axes reversed."),
    property<cuda_array_interface>("__cuda_array_interface__"),
    {"tag", get_tag, set_tag, "The block's name in Pool.blocks and leak_check, or None.", nullptr},
    property<get_address>("_address"),
    property<get_space>("_space"),
    property<get_true_space>("_true_space"),
    property<get_tensor>("_tensor"),
    property<get_owner>("_owner"),
    property<get_readonly>("_readonly"),
    property<get_freed>("_freed"),
    {}};

PyMethodDef methods[] = {
    {"free", as_method(free_memory), METH_NOARGS,
     "free($self, /)\n--\n\n"
     "Give up the memory now: this buffer and its views raise on use from here on.\n\n"
     "Queued work and exports keep the memory for as long as they need it. On a view, this ends\n"
     "that view alone. A second call does nothing."},
    {"record_stream", as_method(record_stream), METH_O,
     "record_stream($self, stream, /)\n--\n\n"
     "Declare that the caller's own work on `stream` uses this memory, so that copies and the\n"
     "free wait for that stream too.\n\n"
     "An integer handle must outlive the buffer. Like lock, it raises on another library's "
     "memory."},
    {"lock", as_method(lock), METH_NOARGS,
     "lock($self, /)\n--\n\n"
     "Keep the memory valid at its address until it is unlocked, even if the buffer is freed or\n"
     "dropped. Once the buffer is gone, pykernels.unlock takes the pointer.\n\n"
     "Unlock when the work on it has ended: the block waits only for work queued before its free."},
    {"unlock", as_method(unlock), METH_NOARGS,
     "unlock($self, /)\n--\n\nUndo lock(), however often it was called. This works after free() "
     "too."},
    {"transpose", as_method(transpose), METH_FASTCALL,
     "transpose($self, /, *axes)\n--\n\n"
     "Return a view with the axes in this order, or reversed if none are given."},
    {"reshape", as_method(reshape), METH_FASTCALL,
     "reshape($self, shape, /, *more)\n--\n\n"
     "Return a view of another shape, in which one extent may be -1. It never copies."},
    {"view", as_method(view_as), METH_VARARGS | METH_KEYWORDS,
     "view($self, /, dtype)\n--\n\n"
     "Return a view of the same bytes as another dtype, as ndarray.view does."},
    {"__dlpack_device__", as_method(dlpack_device), METH_NOARGS,
     "__dlpack_device__($self, /)\n--\n\n"},
    {"__enter__", as_method(enter), METH_NOARGS, "__enter__($self, /)\n--\n\n"},
    {"__exit__", as_method(leave), METH_FASTCALL, "__exit__($self, /, *exception)\n--\n\n"},
    {"_dlpack", as_method(export_dlpack), METH_FASTCALL, nullptr},
    {"_check", as_method(check_memory), METH_NOARGS, nullptr},
    {"_claim", as_method(claim_anywhere), METH_NOARGS, nullptr},
    {"_follow", as_method(follow_on), METH_O, nullptr},
    {"_view", as_method(unchecked_view), METH_VARARGS, nullptr},
    {}};

PyType_Slot slots[] = {{Py_tp_dealloc, as_slot(dealloc)},
                       {Py_tp_traverse, as_slot(traverse)},
                       {Py_tp_methods, methods},
                       {Py_tp_getset, properties},
                       {Py_mp_subscript, as_slot(subscript)},
                       {Py_mp_length, as_slot(length)},
                       {Py_sq_item, as_slot(item_at)},
                       {Py_sq_length, as_slot(length)},
                       {Py_bf_getbuffer, as_slot(get_buffer)},
                       {Py_bf_releasebuffer, as_slot(release_buffer)},
                       {}};

PyType_Spec spec = {"pykernels._native.Buffer", sizeof(Buffer), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                        Py_TPFLAGS_DISALLOW_INSTANTIATION,
                    slots};

PyObject* set_buffer_class(PyObject*, PyObject* subclass) {
  buffer_class = reinterpret_cast<PyTypeObject*>(Py_NewRef(subclass));
  Py_RETURN_NONE;
}

// Makes a buffer over someone else's memory.
PyObject* wrap(PyObject*, PyObject* args) {
  PyObject* owner = nullptr;
  PyObject* pointer = nullptr;
  PyObject* shape = nullptr;
  PyObject* strides = nullptr;
  PyObject* dtype = nullptr;
  PyObject* device_object = nullptr;
  int readonly = 0;
  PyObject* guard = Py_None;
  int device = -1;
  Layout layout;
  if (!PyArg_ParseTuple(args, "OOOOOOp|O", &owner, &pointer, &shape, &strides, &dtype,
                        &device_object, &readonly, &guard) ||
      !layout.set_dtype(dtype) || !layout.set_shape(shape) || !layout.set_strides(strides) ||
      !parse_device(device_object, device)) {
    return nullptr;
  }
  void* data = PyLong_AsVoidPtr(pointer);
  if (PyErr_Occurred()) return nullptr;
  Ref object = new_foreign_buffer(layout, data, device, owner);
  if (!object) return nullptr;
  Buffer* buffer = as_buffer(object.get());
  buffer->memory.guard = guard == Py_None ? nullptr : guard;
  buffer->readonly = readonly != 0;
  return object.release();
}

PyMethodDef functions[] = {{"set_buffer_class", set_buffer_class, METH_O, nullptr},
                           {"wrap", wrap, METH_VARARGS, nullptr},
                           {}};

}  // namespace

bool add_buffer_type(PyObject* module) {
  buffer_class = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return buffer_class && PyModule_AddType(module, buffer_class) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
