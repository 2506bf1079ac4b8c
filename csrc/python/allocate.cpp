// The calls that allocate buffers: empty, zeros, and those that take another array as a model. This
// file reads their arguments, and destination.h finds the memory.

#include <algorithm>
#include <array>

#include "python/array.h"
#include "python/cupy.h"
#include "python/destination.h"
#include "python/dlpack.h"
#include "python/module.h"
#include "python/names.h"

namespace pk::python {
namespace {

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

// `to` is the caller's, so that it can go on to use the stream.
Ref allocate_as_asked(PyObject* const* values, Py_ssize_t positional, PyObject* keywords,
                      Destination& to) {
  Arguments arguments;
  Layout layout;
  if (!parse_arguments(values, positional, keywords, arguments) ||
      !layout.set_dtype(arguments[kDtype]) || !layout.set_shape(arguments[kShape]) ||
      !layout.set_order(arguments[kOrder]) ||
      !to.parse({arguments[kSpace], arguments[kDevice], arguments[kStream], arguments[kPool],
                 arguments[kShareable]})) {
    return nullptr;
  }
  return make_buffer(layout, to);
}

PyObject* empty(PyObject*, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  Destination to;
  return allocate_as_asked(values, positional, keywords, to).release();
}

PyObject* zeros(PyObject*, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  Destination to;
  Ref object = allocate_as_asked(values, positional, keywords, to);
  BufferUse use;
  if (!object || !use.begin(as_buffer(object.get()))) return nullptr;
  const int64_t bytes = as_buffer(object.get())->bytes();
  uint8_t zero = 0;
  const pk_view all{sizeof all, as_buffer(object.get())->data, &bytes, nullptr, 1, PK_UINT8, 1, 0};
  const pk_view one{sizeof one, &zero, nullptr, nullptr, 0, PK_UINT8, 1, 0};
  const auto fill = [&] { return pk_copy(&all, &one, to.stream.handle(), nullptr); };
  return check_without_gil(fill) ? object.release() : nullptr;
}

// The shape and dtype of an array, and where it is. No value is read, and no work followed.
struct Model {
  Layout layout;
  pk_space space = PK_PAGEABLE;
  int device = -1;
  const void* foreign_host = nullptr;  // its address, if only the driver knows whether it is pinned

  // False, with no error set, for an object that needs Python code.
  bool read(PyObject* object) {
    Array array;
    if (!array.read(object)) return read_foreign(object);
    if (!array.buffer && !array.read_plain(object)) return false;
    layout.take_shape(array);
    if (!array.buffer || array.buffer->root()->memory.owner) foreign_host = array.data;
    if (array.buffer) {
      space = array.buffer->space;
      if (space == PK_DEVICE && !(array.buffer->check_usable() && array.buffer->look_up_device()))
        return false;
      device = array.buffer->device;
    }
    return layout.set_dtype(Ref(Py_NewRef(array.dtype)).get());
  }

  bool find_space() {
    if (space != PK_PAGEABLE || element_count(layout.shape, layout.ndim) == 0) return true;
    return !foreign_host || find_host_space(foreign_host, space);
  }

 private:
  bool read_foreign(PyObject* object) {
    Tensor tensor;
    if (!TensorReader().read(object, TensorReader::Checks::none, tensor) &&
        !read_cupy(object, PK_STREAM_ANY, tensor)) {
      return false;
    }
    if (tensor.device >= 0 && backend_has_gpu() <= 0) return false;
    layout.take_shape(tensor);
    space = tensor.device < 0 ? PK_PAGEABLE : PK_DEVICE;
    device = tensor.device;
    foreign_host = tensor.data;
    return set_dtype_from(layout, tensor.type);
  }
};

// Takes the arguments of pykernels.empty_like, by position.
PyObject* empty_beside(PyObject*, PyObject* const* values, Py_ssize_t count) {
  if (!check_argument_count(count, 7)) return nullptr;
  Model model;
  if (!model.read(values[0])) return none_if(!PyErr_Occurred());
  Layout& layout = model.layout;
  if ((values[1] != Py_None && !layout.set_dtype(values[1])) || !layout.set_c_order() ||
      !layout.set_order(values[2])) {
    return nullptr;
  }
  Placement where{values[3], values[4], values[5], values[6], Py_None};
  Ref device;
  if (where.device == Py_None && where.pool == Py_None) {
    if (where.space == Py_None) {
      if (!model.find_space()) return nullptr;
      where.space = name_of(model.space);
    }
    if (model.space == PK_DEVICE &&
        space_names.find(where.space) == space_names.find(name_of(PK_DEVICE))) {
      device.reset(PyLong_FromLong(model.device));
      if (!device) return nullptr;
      where.device = device.get();
    }
  }
  Destination to;
  return to.parse(where) ? make_buffer(layout, to).release() : nullptr;
}

PyObject* numeric_dtype(PyObject*, PyObject* spec) {
  Layout layout;
  if (layout.set_dtype(spec)) {
    return Py_NewRef(layout.element.code == PK_OPAQUE ? Py_None : layout.dtype.get());
  }
  if (!PyErr_ExceptionMatches(imports.type_error)) return nullptr;
  PyErr_Clear();
  Py_RETURN_NONE;
}

// Makes device buffers in the shapes of other arrays.
class BuffersLike {
 public:
  // Takes the dtype, device, stream, pool and shareable.
  bool parse(PyObject* const* values) {
    keeps_dtype_ = values[0] == Py_None;
    return (keeps_dtype_ || layout_.set_dtype(values[0])) &&
           to_.parse({name_of(PK_DEVICE), values[1], values[2], values[3], values[4]});
  }

  Ref make(PyObject* model) {
    Array array;
    if (!array.parse(model)) return nullptr;
    layout_.take_shape(array);
    if ((keeps_dtype_ && !adopt(array.dtype)) || !layout_.set_c_order()) return nullptr;
    return make_buffer(layout_, to_);
  }

  Ref make(const Tensor& model) {
    layout_.take_shape(model);
    if ((keeps_dtype_ && !set_dtype_from(layout_, model.type)) || !layout_.set_c_order())
      return nullptr;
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
  BuffersLike maker;
  if (!check_argument_count(count, 6) || !maker.parse(values + 1)) return nullptr;
  return maker.make(values[0]).release();
}

PyObject* empty_like_tensor(PyObject*, PyObject* const* values, Py_ssize_t count) {
  if (!check_argument_count(count, 6)) return nullptr;
  Tensor tensor;
  if (!TensorReader().read(values[0], TensorReader::Checks::none, tensor)) Py_RETURN_NONE;
  BuffersLike maker;
  return maker.parse(values + 1) ? maker.make(tensor).release() : nullptr;
}

PyObject* empty_like_each(PyObject*, PyObject* const* values, Py_ssize_t count) {
  BuffersLike maker;
  if (!check_argument_count(count, 6) || !maker.parse(values + 1)) return nullptr;
  const Ref models(PySequence_Tuple(values[0]));
  if (!models) return nullptr;
  const Py_ssize_t size = PyTuple_Size(models.get());
  Ref buffers(PyList_New(size));
  for (Py_ssize_t i = 0; buffers && i < size; ++i) {
    Ref buffer = maker.make(next_array(models.get(), i, size));
    if (!buffer || PyList_SetItem(buffers.get(), i, buffer.release()) != 0) return nullptr;
  }
  return buffers.release();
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
    {"zeros", as_method(zeros), METH_FASTCALL | METH_KEYWORDS,
     "zeros($module, shape, dtype=None, *, order='C', space=None, device=None, stream=None, "
     "pool=None, shareable=False)\n--\n\nLike empty, with every byte zero."},
    {"empty_beside", as_method(empty_beside), METH_FASTCALL, nullptr},
    {"numeric_dtype", numeric_dtype, METH_O, nullptr},
    {"empty_like", as_method(empty_like), METH_FASTCALL, nullptr},
    {"empty_like_tensor", as_method(empty_like_tensor), METH_FASTCALL, nullptr},
    {"empty_like_each", as_method(empty_like_each), METH_FASTCALL, nullptr},
    {}};

}  // namespace

bool add_allocation(PyObject* module) {
  return parameter_names.intern() && space_names.intern() &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
