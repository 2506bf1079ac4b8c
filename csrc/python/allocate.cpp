// Making buffers: over a new block, or over someone else's memory.

#include <algorithm>
#include <array>
#include <bitset>

#include "python/array.h"
#include "python/module.h"
#include "python/pool.h"
#include "python/workspace.h"

namespace pk::python {
namespace {

// A fixed set of strings. Those in Python source are interned, so identity nearly always decides.
template <size_t kCount>
struct Names {
  std::array<const char*, kCount> text;
  std::array<PyObject*, kCount> interned{};

  bool intern() {
    std::ranges::transform(text, interned.begin(), PyUnicode_InternFromString);
    return std::ranges::count(interned, nullptr) == 0;
  }

  // kCount if it is none of them.
  size_t find(PyObject* name) const {
    auto found = std::ranges::find(interned, name);
    if (found == interned.end() && PyUnicode_Check(name)) {
      found = std::ranges::find_if(
          interned, [&](PyObject* known) { return PyUnicode_Compare(known, name) == 0; });
    }
    return found - interned.begin();
  }
};

enum Parameter : uint8_t {
  kShape,
  kDtype,
  kSpace,
  kDevice,
  kStream,
  kPool,
  kShareable,
  kOrder,
  kParameterCount
};
constexpr Py_ssize_t kPositionalParameters = 2;
Names<kParameterCount> parameter_names{
    {"shape", "dtype", "space", "device", "stream", "pool", "shareable", "order"}};
using Arguments = std::array<PyObject*, kParameterCount>;

constexpr std::array kSpaces = {PK_DEVICE, PK_PINNED, PK_PAGEABLE};
Names<kSpaces.size()> space_names{{"device", "pinned", "pageable"}};

// CPython's own parser would build a tuple and a dict, which cost more than the allocation.
bool parse_arguments(PyObject* const* values, Py_ssize_t positional, PyObject* keywords,
                     Arguments& out) {
  if (positional > kPositionalParameters) {
    return fail(imports.type_error, "Only the shape and the dtype can be given by position.");
  }
  out.fill(Py_None);
  out[kShape] = nullptr;
  std::copy_n(values, positional, out.begin());
  const Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
  for (Py_ssize_t i = 0; i < keyword_count; ++i) {
    PyObject* name = PyTuple_GetItem(keywords, i);
    const size_t parameter = parameter_names.find(name);
    if (parameter == kParameterCount || parameter < static_cast<size_t>(positional)) {
      return fail(imports.type_error, "The argument %R is unknown or given twice.", name);
    }
    out[parameter] = values[positional + i];
  }
  if (out[kDtype] == Py_None) out[kDtype] = as_object(&PyFloat_Type);
  return out[kShape] || fail(imports.type_error, "A buffer needs a shape.");
}

bool parse_space(PyObject* name, pk_space& space) {
  const size_t index = space_names.find(name);
  if (index == kSpaces.size()) {
    return fail(imports.value_error, "A space is 'device', 'pinned' or 'pageable', not %R.", name);
  }
  space = kSpaces[index];
  return true;
}

// The first call for a pool makes it, which can start CUDA and take gigabytes. Later ones are
// quick.
bool find_default_pool(pk_space space, int device, pk_pool*& pool) {
  constexpr size_t kHostSlots = 2;
  constexpr size_t kDeviceSlots = 64;  // any further device always goes the slow way
  static std::bitset<kHostSlots + kDeviceSlots> made;
  const size_t host_slot = space == PK_PINNED ? 0 : 1;
  const size_t slot = space == PK_DEVICE ? kHostSlots + device : host_slot;
  const auto find = [&] { return pk_default_pool(space, device, &pool); };
  if (slot >= made.size()) return check_without_gil(find);
  if (made[slot]) return check(find());
  if (!check_without_gil(find)) return false;
  made[slot] = true;
  return true;
}

// Where a new buffer is to be, from the arguments that have a say in it.
struct Destination {
  StreamArgument stream;
  PoolArgument pool;
  WorkspaceArgument workspace;
  pk_space space = PK_DEVICE;
  int device = -1;  // as named, if it was
  bool shareable = false;
  bool may_follow_stream = true;  // by leaving the choice of device memory to the library

  bool parse(const Arguments& arguments) {
    PyObject* source = arguments[kPool];
    if (!parse_device(arguments[kDevice], device) || !stream.parse(arguments[kStream]) ||
        !(WorkspaceArgument::accepts(source) ? workspace.parse(source) : pool.parse(source))) {
      return false;
    }
    space = pool.space();
    if (arguments[kSpace] != Py_None && !parse_space(arguments[kSpace], space)) return false;
    if (arguments[kShareable] != Py_None) {
      const int truth = PyObject_IsTrue(arguments[kShareable]);
      if (truth < 0) return false;
      shareable = truth != 0;
    }
    if (shareable) {
      return source == Py_None ||
             fail(imports.value_error, "A shareable buffer is its own allocation, in no pool.");
    }
    if (workspace.handle()) {
      device = space == PK_DEVICE ? workspace.device() : -1;
      return true;
    }
    if (!pool.handle()) {
      find_workspace();
      return true;
    }
    if (space != pool.space()) {
      return fail(imports.value_error, "A buffer in the space %R cannot come from %R.",
                  arguments[kSpace], arguments[kPool]);
    }
    return space != PK_DEVICE || device < 0 || pool.has_device(device) ||
           fail(imports.value_error, "A buffer on device %d cannot come from %R.", device,
                arguments[kPool]);
  }

  // A workspace that C code has entered could not end our buffers, so it serves none.
  void find_workspace() {
    if (space == PK_PAGEABLE) return;
    may_follow_stream = workspace.find_attached();
    if (workspace.handle() && space == PK_DEVICE && device >= 0 && device != workspace.device()) {
      workspace.drop();
    }
  }

  bool follows_stream() const { return space == PK_DEVICE && device < 0 && may_follow_stream; }

  // A null result leaves the choice to the workspace or the library.
  bool choose_pool(pk_pool*& chosen) const {
    chosen = pool.handle();
    if (chosen || shareable || workspace.handle() || follows_stream()) return true;
    int owner = device;
    return (space != PK_DEVICE || device >= 0 ||
            check(pk_stream_device(stream.handle(), &owner))) &&
           find_default_pool(space, owner, chosen);
  }

  // Without the GIL the scope may end, and pk_alloc would turn to a pool unseen. So before a call
  // that may wait, a stream that is not on the workspace's device gets its pool by name.
  bool choose_pool_to_wait_for(pk_pool*& chosen) const {
    if (!workspace.handle() || !follows_stream()) return true;
    int owner = -1;
    return check(pk_stream_device(stream.handle(), &owner)) &&
           (owner == workspace.device() || find_default_pool(space, owner, chosen));
  }

  pk_status take(pk_pool* chosen, size_t bytes, bool may_wait, void** out) const {
    if (shareable) {
      return may_wait ? pk_alloc_shareable(space, device, bytes, stream.handle(), out)
                      : PK_ERROR_NOT_READY;
    }
    if (workspace.handle() && !chosen && (may_wait || !follows_stream())) {
      return (may_wait ? pk_workspace_alloc : pk_workspace_try_alloc)(workspace.handle(), space,
                                                                      bytes, stream.handle(), out);
    }
    return (may_wait ? pk_alloc : pk_try_alloc)(chosen, bytes, stream.handle(), out);
  }
};

// A pool of several devices follows the stream, and a default stream the current device. So a
// device that was named is made the current one for the length of this.
class DeviceChoice {
 public:
  DeviceChoice() = default;
  DeviceChoice(const DeviceChoice&) = delete;
  DeviceChoice& operator=(const DeviceChoice&) = delete;
  ~DeviceChoice() {
    if (previous_ >= 0) pk_set_device(previous_);
  }

  bool begin(const Destination& to) {
    if (to.device < 0 || to.pool.devices().size() < 2) return true;
    int implied = -1;
    if (!check(pk_stream_device(to.stream.handle(), &implied))) return false;
    if (implied == to.device) return true;
    if (!to.stream.is_default()) {
      return fail(imports.value_error,
                  "This pool follows the stream, which is on device %d, not on device %d.", implied,
                  to.device);
    }
    previous_ = implied;
    return check(pk_set_device(to.device));
  }

 private:
  int previous_ = -1;
};

// For a buffer that has no block to ask.
bool look_up_device(Buffer& buffer, const Destination& to) {
  if (buffer.space != PK_DEVICE || buffer.device != kDeviceNotLookedUp) return true;
  if (!check_without_gil([&] { return pk_stream_device(to.stream.handle(), &buffer.device); })) {
    return false;
  }
  if (to.pool.handle() && !to.pool.has_device(buffer.device)) buffer.device = to.pool.devices()[0];
  return true;
}

bool take_slowly(const Destination& to, pk_pool*& pool, size_t bytes, void** out) {
  if (!to.choose_pool_to_wait_for(pool)) return false;
  const auto take = [&] { return to.take(pool, bytes, true, out); };
  const pk_status status = interruptibly_without_gil(take);
  if (status != PK_ERROR_OUT_OF_MEMORY || to.space != PK_DEVICE) return check(status);
  const Ref message(PyBytes_FromString(pk_last_error()));
  const Ref again(message ? PyObject_CallFunction(imports.make_room, "N",
                                                  PyLong_FromVoidPtr(to.stream.handle()))
                          : nullptr);
  if (again.get() == Py_True) return check_without_gil(take);
  return again && raise_status(status, PyBytes_AsString(message.get()));
}

bool allocate(Buffer& buffer, const Destination& to) {
  pk_pool* pool = nullptr;
  DeviceChoice choice;
  if (!to.choose_pool(pool) || !choice.begin(to)) return false;
  const auto join_scope = [&] { return !to.workspace.handle() || to.workspace.adopt(buffer); };
  if (buffer.size == 0) return look_up_device(buffer, to) && join_scope();
  const StreamArgument& stream = to.stream;
  Memory& memory = buffer.memory;
  const auto bytes = static_cast<size_t>(buffer.bytes());
  const pk_status status = to.take(pool, bytes, false, &memory.block);
  if (status == PK_ERROR_NOT_READY ? !take_slowly(to, pool, bytes, &memory.block) : !check(status))
    return false;
  if (!join_scope()) {
    if (!pool) memory.block = nullptr;  // it ends with its scope, and may be reissued by now
    return false;
  }
  buffer.data = static_cast<char*>(memory.block);
  return memory.live_on(stream);
}

Ref make_buffer(const Layout& layout, const Destination& to) {
  Ref buffer = new_buffer(layout, to.space, to.device < 0 ? kDeviceNotLookedUp : to.device);
  if (!buffer || !allocate(*as_buffer(buffer.get()), to)) return nullptr;
  // It refers to no other array, so it is in no cycle, and the collector need not visit it.
  PyObject_GC_UnTrack(buffer.get());
  return buffer;
}

PyObject* empty(PyObject*, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  Arguments arguments;
  Layout layout;
  Destination to;
  if (!parse_arguments(values, positional, keywords, arguments) ||
      !layout.set_dtype(arguments[kDtype]) || !layout.set_shape(arguments[kShape]) ||
      !layout.set_order(arguments[kOrder]) || !to.parse(arguments)) {
    return nullptr;
  }
  return make_buffer(layout, to).release();
}

// Makes device buffers in the shapes of other arrays.
class Likenesses {
 public:
  // Takes the dtype, device, stream, pool and shareable.
  bool parse(PyObject* const* values) {
    keeps_dtype_ = values[0] == Py_None;
    Arguments arguments{};
    arguments[kSpace] = space_names.interned[0];
    std::copy_n(values + 1, 4, &arguments[kDevice]);
    return (keeps_dtype_ || layout_.set_dtype(values[0])) && to_.parse(arguments);
  }

  Ref make(PyObject* model) {
    Array array;
    if (!array.parse(model)) return nullptr;
    layout_.ndim = array.ndim;
    std::copy_n(array.shape, array.ndim, layout_.shape);
    if ((keeps_dtype_ && !adopt(array.dtype)) || !layout_.set_c_order()) return nullptr;
    return make_buffer(layout_, to_);
  }

 private:
  // Numbers get the machine's byte order, which is the one that kernels read.
  bool adopt(PyObject* given) {
    const Ref dtype(Py_NewRef(given));
    if (run_.continues(dtype.get())) return true;
    run_.restart(dtype.get());
    if (!layout_.set_dtype(dtype.get())) return false;
    if (!layout_.element.byte_swapped) return true;
    layout_.element.byte_swapped = false;
    layout_.dtype.reset(PyObject_CallMethod(dtype.get(), "newbyteorder", "s", "="));
    return layout_.dtype != nullptr;
  }

  Destination to_;
  Layout layout_;
  DtypeRun run_;
  bool keeps_dtype_ = false;
};

PyObject* empty_like(PyObject*, PyObject* const* values, Py_ssize_t count) {
  Likenesses likenesses;
  if (!check_argument_count(count, 6) || !likenesses.parse(values + 1)) return nullptr;
  return likenesses.make(values[0]).release();
}

PyObject* empty_like_each(PyObject*, PyObject* const* values, Py_ssize_t count) {
  Likenesses likenesses;
  if (!check_argument_count(count, 6) || !likenesses.parse(values + 1)) return nullptr;
  const Ref models(PySequence_Tuple(values[0]));
  if (!models) return nullptr;
  const Py_ssize_t size = PyTuple_Size(models.get());
  Ref buffers(PyList_New(size));
  for (Py_ssize_t i = 0; buffers && i < size; ++i) {
    Ref buffer = likenesses.make(next_array(models.get(), i, size));
    if (!buffer || PyList_SetItem(buffers.get(), i, buffer.release()) != 0) return nullptr;
  }
  return buffers.release();
}

PyObject* wrap(PyObject*, PyObject* args) {
  PyObject* owner = nullptr;
  PyObject* pointer = nullptr;
  PyObject* shape = nullptr;
  PyObject* strides = nullptr;
  PyObject* dtype = nullptr;
  PyObject* device_object = nullptr;
  int readonly = 0;
  int of_tensor = 0;
  int device = -1;
  Layout layout;
  if (!PyArg_ParseTuple(args, "OOOOOOp|p", &owner, &pointer, &shape, &strides, &dtype,
                        &device_object, &readonly, &of_tensor) ||
      !layout.set_dtype(dtype) || !layout.set_shape(shape) || !layout.set_strides(strides) ||
      !parse_device(device_object, device)) {
    return nullptr;
  }
  void* data = PyLong_AsVoidPtr(pointer);
  if (PyErr_Occurred()) return nullptr;
  Ref object = new_buffer(layout, device < 0 ? PK_PAGEABLE : PK_DEVICE, device);
  if (!object) return nullptr;
  Buffer* buffer = as_buffer(object.get());
  buffer->memory.owner = Py_NewRef(owner);
  buffer->memory.of_tensor = of_tensor != 0;
  buffer->data = static_cast<char*>(data);
  buffer->readonly = readonly != 0;
  return object.release();
}

PyMethodDef functions[] = {
    {"empty", as_method(empty), METH_FASTCALL | METH_KEYWORDS,
     "empty($module, shape, dtype=None, *, order='C', space=None, device=None, stream=None, "
     "pool=None, "
     "shareable=False)\n--\n\n"
     "Allocate an uninitialized buffer, for use on `stream`.\n\n"
     "As in NumPy, `dtype` defaults to float64, and `order` is 'C' or 'F'.\n"
     "`space` is 'device', 'pinned' or 'pageable', and defaults to the pool's, else to 'device'.\n"
     "`device` defaults to the pool's, else to the stream's, else to the thread's current one.\n"
     "Without a `pool`, the memory comes from the attached Workspace, else from the default pool.\n"
     "A `shareable` buffer is an allocation of its own, which share() can pass to other "
     "processes.\n\n"
     "If the pool has idle memory, this runs wholly in C and keeps the GIL, as does a drop, so\n"
     "busy threads do not slow them. Another library's stream object costs a Python call."},
    {"empty_like", as_method(empty_like), METH_FASTCALL, nullptr},
    {"empty_like_each", as_method(empty_like_each), METH_FASTCALL, nullptr},
    {"wrap", wrap, METH_VARARGS, nullptr},
    {}};

}  // namespace

bool add_allocation(PyObject* module) {
  return parameter_names.intern() && space_names.intern() &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
