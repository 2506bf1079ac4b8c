#include "python/pool.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "python/destination.h"

namespace pk::python {
namespace {

struct Pool {
  PyObject base;
  // The handle ends with this object, so each call in progress has a reference. Null once closed.
  PyObject* owner;
  pk_pool* handle;
  pk_pool_options options;  // only what never changes is read
};

PyTypeObject* pool_type;

bool check_open(const Pool& pool) {
  return pool.owner || fail(imports.value_error, "The pool has been closed.");
}

PyObject* pool_new(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject* owner = nullptr;
  PyObject* address = nullptr;
  if (!PyArg_ParseTuple(args, "OO", &owner, &address)) return nullptr;
  Ref object(PyType_GenericAlloc(type, 0));
  if (!object) return nullptr;
  auto* self = reinterpret_cast<Pool*>(object.get());
  self->owner = Py_NewRef(owner);
  self->handle = static_cast<pk_pool*>(PyLong_AsVoidPtr(address));
  self->options.struct_size = sizeof self->options;
  const bool made = !PyErr_Occurred() && check(pk_pool_get_options(self->handle, &self->options));
  return made ? object.release() : nullptr;
}

void pool_dealloc(Pool* self) {
  Py_CLEAR(self->owner);
  free_instance(as_object(self));
}

PyObject* pool_close(Pool* self, PyObject*) {
  Py_CLEAR(self->owner);
  Py_RETURN_NONE;
}

PyObject* get_handle(Pool* self, void*) {
  return check_open(*self) ? Py_NewRef(self->owner) : nullptr;
}
PyObject* get_closed(Pool* self, void*) { return PyBool_FromLong(self->owner == nullptr); }

bool read_stats(const Pool& pool, pk_pool_stats& stats) {
  stats.struct_size = sizeof stats;
  return check_open(pool) && check(pk_pool_get_stats(pool.handle, &stats));
}

PyObject* pool_counters(Pool* self, PyObject*) {
  pk_pool_stats stats{};
  if (!read_stats(*self, stats)) return nullptr;
  constexpr size_t kFirst = offsetof(pk_pool_stats, used);
  std::array<int64_t, (sizeof stats - kFirst) / sizeof stats.used> counters{};
  std::memcpy(counters.data(), reinterpret_cast<const char*>(&stats) + kFirst, sizeof counters);
  return make_tuple(counters.data(), counters.size());
}

PyObject* pool_memory_info(Pool* self, PyObject*) {
  pk_pool_stats stats{};
  if (!read_stats(*self, stats)) return nullptr;
  const auto reserved = static_cast<int64_t>(stats.reserved);
  const std::array info{std::max<int64_t>(reserved - static_cast<int64_t>(stats.used), 0),
                        reserved};
  return make_tuple(info.data(), info.size());
}

// For another library's allocator, which frees the block by its address. As `empty` does, it keeps
// the GIL unless it may wait.
PyObject* alloc_block(PyObject*, PyObject* const* values, Py_ssize_t count) {
  PoolArgument pool;
  StreamArgument stream;
  if (!check_argument_count(count, 3) || !pool.parse(values[0]) || !stream.parse(values[2])) {
    return nullptr;
  }
  const size_t bytes = PyLong_AsSize_t(values[1]);
  if (PyErr_Occurred()) return nullptr;
  void* block = nullptr;
  const auto take = [&](auto call) { return call(pool.handle(), bytes, stream.handle(), &block); };
  const pk_status status = take(pk_try_alloc);
  const bool taken = status == PK_ERROR_NOT_READY
                         ? check_without_gil([&] { return take(pk_alloc); })
                         : check(status);
  return taken ? PyLong_FromVoidPtr(block) : nullptr;
}

PyObject* free_block(PyObject*, PyObject* const* values, Py_ssize_t count) {
  if (!check_argument_count(count, 3)) return nullptr;
  void* block = PyLong_AsVoidPtr(values[0]);
  pk_stream stream = PyLong_AsVoidPtr(values[1]);
  if (PyErr_Occurred()) return nullptr;
  pk_status status = values[2] == Py_True ? pk_record_stream(block, nullptr) : PK_SUCCESS;
  if (status == PK_SUCCESS) status = pk_free(block, stream);
  // This last one needs no driver: the block returns after a later device-wide fence.
  if (status != PK_SUCCESS) status = pk_free(block, PK_STREAM_UNKNOWN);
  return PyLong_FromLong(status);
}

void append_block(const pk_block_info* block, void* list) {
  if (PyErr_Occurred()) return;
  const Ref row(Py_BuildValue("NKKiiiiy", PyLong_FromVoidPtr(block->pointer),
                              static_cast<unsigned long long>(block->bytes),
                              static_cast<unsigned long long>(block->serial), block->space,
                              block->device, block->freed, block->locked, block->tag));
  if (row) PyList_Append(static_cast<PyObject*>(list), row.get());
}

PyObject* list_blocks(PyObject*, PyObject* pool_object) {
  PoolArgument pool;
  Ref rows(PyList_New(0));
  const bool listed = rows && pool.parse(pool_object) &&
                      check(pk_list_blocks(pool.handle(), append_block, rows.get()));
  return listed && !PyErr_Occurred() ? rows.release() : nullptr;
}

// Called for each array that CuPy allocates, so it must keep the GIL, which cffi would release.
PyObject* fence_reuse(PyObject*, PyObject* address) {
  const void* pointer = PyLong_AsVoidPtr(address);
  if (PyErr_Occurred() || !check(pk_fence_reuse(pointer))) return nullptr;
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {
    {"_close", as_method(pool_close), METH_NOARGS, nullptr},
    {"_counters", as_method(pool_counters), METH_NOARGS, nullptr},
    {"memory_info", as_method(pool_memory_info), METH_NOARGS,
     "memory_info($self, /)\n--\n\nReturn the (free, total) bytes of what the pool has reserved."},
    {}};

PyGetSetDef properties[] = {
    {"_handle", reinterpret_cast<getter>(get_handle), nullptr, nullptr, nullptr},
    {"_closed", reinterpret_cast<getter>(get_closed), nullptr, nullptr, nullptr},
    {}};

PyType_Slot slots[] = {{Py_tp_new, as_slot(pool_new)},
                       {Py_tp_dealloc, as_slot(pool_dealloc)},
                       {Py_tp_methods, methods},
                       {Py_tp_getset, properties},
                       {}};

PyType_Spec spec = {"pykernels._native.Pool", sizeof(Pool), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

PyMethodDef functions[] = {
    {"list_blocks", list_blocks, METH_O, nullptr},
    {"default_pool_address", as_method(default_pool_address), METH_FASTCALL, nullptr},
    {"alloc_block", as_method(alloc_block), METH_FASTCALL, nullptr},
    {"free_block", as_method(free_block), METH_FASTCALL, nullptr},
    {"fence_reuse", fence_reuse, METH_O, nullptr},
    {}};

}  // namespace

bool PoolArgument::parse(PyObject* object) {
  if (object == Py_None) return true;
  if (!PyObject_TypeCheck(object, pool_type)) {
    return fail(imports.type_error, "A pool is a pykernels.Pool or None, not %R.", object);
  }
  const Pool& pool = *reinterpret_cast<Pool*>(object);
  if (!check_open(pool)) return false;
  owner_.reset(Py_NewRef(pool.owner));
  handle_ = pool.handle;
  space_ = static_cast<pk_space>(pool.options.space);
  if (space_ == PK_DEVICE) {
    devices_ = {pool.options.devices, static_cast<size_t>(pool.options.device_count)};
  }
  return true;
}

bool PoolArgument::has_device(int device) const {
  return std::ranges::find(devices_, device) != devices_.end();
}

bool add_pools(PyObject* module) {
  pool_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return pool_type && PyModule_AddType(module, pool_type) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
