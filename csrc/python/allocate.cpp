// The calls that allocate buffers: empty, and the forms of it that to_device uses. This file reads
// their arguments, and destination.h finds the memory.

#include <algorithm>
#include <array>

#include "python/array.h"
#include "python/destination.h"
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

PyObject* empty(PyObject*, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  Arguments arguments;
  Layout layout;
  Destination to;
  if (!parse_arguments(values, positional, keywords, arguments) ||
      !layout.set_dtype(arguments[kDtype]) || !layout.set_shape(arguments[kShape]) ||
      !layout.set_order(arguments[kOrder]) ||
      !to.parse({arguments[kSpace], arguments[kDevice], arguments[kStream], arguments[kPool],
                 arguments[kShareable]})) {
    return nullptr;
  }
  return make_buffer(layout, to).release();
}

// Makes device buffers in the shapes of other arrays.
class BuffersLike {
 public:
  // Takes the dtype, device, stream, pool and shareable.
  bool parse(PyObject* const* values) {
    keeps_dtype_ = values[0] == Py_None;
    return (keeps_dtype_ || layout_.set_dtype(values[0])) &&
           to_.parse({space_names.interned[0], values[1], values[2], values[3], values[4]});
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
  BuffersLike maker;
  if (!check_argument_count(count, 6) || !maker.parse(values + 1)) return nullptr;
  return maker.make(values[0]).release();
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
    {"empty_like", as_method(empty_like), METH_FASTCALL, nullptr},
    {"empty_like_each", as_method(empty_like_each), METH_FASTCALL, nullptr},
    {}};

}  // namespace

bool add_allocation(PyObject* module) {
  return parameter_names.intern() && space_names.intern() &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
