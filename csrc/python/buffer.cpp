#include "python/buffer.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "python/tensors.h"
#include "python/transfer.h"
#include "python/workspace.h"

namespace pk::python {

PyTypeObject* buffer_class;

namespace {

bool keep_alive(PyObject*& list, PyObject* object) {
  if (!list) list = PyList_New(0);
  if (!list) return false;
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    if (PyList_GetItem(list, i) == object) return true;
  }
  return PyList_Append(list, object) == 0;
}

void release_if_unused(Buffer* buffer) {
  if (buffer->freed && buffer->memory.users == 0) buffer->memory.release();
}

}  // namespace

bool Memory::record_stream(void* address, const StreamArgument& stream) {
  if (stream.foreign_owner() && !keep_alive(streams, stream.foreign_owner())) return false;
  return check(pk_record_stream(address, stream.handle()));
}

bool Memory::live_on(const StreamArgument& stream) {
  if (!stream.foreign_owner()) {
    free_stream = PK_STREAM_HOME;
    return !stream.is_bare_handle() || check(pk_record_stream(block, PK_STREAM_HOME));
  }
  // The library may touch this stream at the free, since `streams` keeps its object alive.
  free_stream = stream.handle();
  return record_stream(block, stream);
}

void Memory::free_block() const {
  // A destructor cannot raise. If the driver fails on the stream, free without naming one.
  if (pk_free(block, free_stream) != PK_SUCCESS) pk_free(block, PK_STREAM_UNKNOWN);
}

void Memory::release() {
  if (block && !block_is_freed) free_block();
  block = nullptr;
  if (workspace) leave_scope(*this);
  Py_CLEAR(streams);
  Py_CLEAR(tag);
  guard = nullptr;
  Py_CLEAR(owner);
}

bool Claim::take(Buffer& buffer, pk_stream consumer) {
  const Memory& memory = buffer.root()->memory;
  void* address = buffer.address_in_block();
  if (!address) {
    owner = Py_XNewRef(memory.owner);
    return true;
  }
  if (!check(pk_export(address, consumer, &hold))) return false;
  owner = Py_XNewRef(lenders_of(memory.workspace));
  return true;
}

void Claim::release() {
  if (hold) pk_release(std::exchange(hold, nullptr));
  if (owner && Py_IsInitialized()) {
    const PyGILState_STATE state = take_gil_or_stop(PyGILState_Ensure);
    Py_CLEAR(owner);
    PyGILState_Release(state);
  }
}

bool Buffer::check_usable() {
  return !is_freed() || fail(imports.value_error, "The buffer has been freed%s.",
                             root()->outlived ? ", at the end of its workspace's `with`" : "");
}

PyObject* Buffer::producer() {
  PyObject* owner = root()->memory.owner;
  return is_foreign_device() && PyObject_HasAttrString(owner, "follow") ? owner : nullptr;
}

bool Buffer::is_c_contiguous() const {
  int64_t step = element.bytes;
  for (int i = ndim - 1; i >= 0 && size != 0; --i) {
    if (shape[i] > 1 && strides[i] != step) return false;
    step *= shape[i];
  }
  return true;
}

bool Buffer::look_up_device() {
  if (device != kDeviceNotLookedUp) return true;
  pk_pointer_info info{};
  info.struct_size = sizeof info;
  if (!check_usable() || !check(pk_get_pointer_info(root()->memory.block, &info))) return false;
  device = info.device;
  return true;
}

void Buffer::free() {
  freed = true;
  release_if_unused(this);
  Py_XDECREF(as_object(std::exchange(viewed, nullptr)));
}

Ref new_buffer(const Layout& layout, pk_space space, int device) {
  Ref object(PyType_GenericAlloc(buffer_class, 0));
  if (!object) return nullptr;
  Buffer* buffer = as_buffer(object.get());
  buffer->shape = layout.ndim <= kInlineDimensions
                      ? buffer->inline_dimensions
                      : static_cast<int64_t*>(PyMem_Calloc(layout.ndim, 2 * sizeof(int64_t)));
  if (!buffer->shape) return Ref(PyErr_NoMemory());
  buffer->strides = buffer->shape + layout.ndim;
  std::copy_n(layout.shape, layout.ndim, buffer->shape);
  std::copy_n(layout.strides, layout.ndim, buffer->strides);
  buffer->ndim = layout.ndim;
  buffer->size = element_count(layout.shape, layout.ndim);
  buffer->dtype = Py_NewRef(layout.dtype.get());
  buffer->element = layout.element;
  buffer->space = space;
  buffer->device = device;
  return object;
}

Ref new_foreign_buffer(const Layout& layout, void* data, int device, PyObject* owner) {
  Ref object = new_buffer(layout, device < 0 ? PK_PAGEABLE : PK_DEVICE, device);
  if (!object) return nullptr;
  as_buffer(object.get())->memory.owner = Py_NewRef(owner);
  as_buffer(object.get())->data = static_cast<char*>(data);
  return object;
}

bool find_host_space(const void* address, pk_space& space) {
  pk_pointer_info info{};
  info.struct_size = sizeof info;
  if (!check_without_gil([&] { return pk_get_pointer_info(address, &info); })) return false;
  space = info.space == PK_PINNED ? PK_PINNED : PK_PAGEABLE;
  return true;
}

bool BufferUse::begin(Buffer* buffer) {
  if (!buffer->check_usable()) return false;
  root_ = buffer->root();
  Py_INCREF(as_object(root_));
  Memory& used = root_->memory;
  ++used.users;
  if (!used.guard) return true;
  // Another thread can free the buffer while Python code runs.
  return check_guard(used.guard) && buffer->check_usable();
}

BufferUse::~BufferUse() {
  if (!root_) return;
  --root_->memory.users;
  release_if_unused(root_);
  Py_DECREF(as_object(root_));
}

bool follow(const Buffer& buffer, pk_stream stream) {
  if (buffer.size == 0) return true;
  const char* low = buffer.data;
  auto bytes = static_cast<size_t>(buffer.element.bytes);
  for (int d = 0; d < buffer.ndim; ++d) {
    const int64_t reach = (buffer.shape[d] - 1) * buffer.strides[d];
    low += std::min<int64_t>(reach, 0);
    bytes += static_cast<size_t>(std::abs(reach));
  }
  return check_without_gil([&] { return pk_follow(low, bytes, stream); });
}

bool follow_with_owner(Buffer& buffer, pk_stream stream) {
  PyObject* producer = buffer.producer();
  return (!producer ||
          Ref(PyObject_CallMethod(producer, "follow", "N", PyLong_FromVoidPtr(stream)))) &&
         follow(buffer, stream);
}

bool wait_for_async_copies(Buffer& buffer) {
  if (!any_transfer_running()) return true;
  BufferUse use;
  if (!use.begin(&buffer)) return false;
  Memory& memory = use.memory();
  // Following a block also waits for its own stream, so that is done only when there is cause.
  const bool all = buffer.space != PK_DEVICE && (!memory.block || memory.copied_async);
  if (!follow(buffer, all ? PK_STREAM_ANY : PK_STREAM_UNKNOWN)) return false;
  memory.copied_async = false;
  return true;
}

}  // namespace pk::python
