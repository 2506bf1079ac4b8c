// Views of a buffer: NumPy's rules for shapes and byte strides. Nothing here touches the memory.

#include "python/views.h"

#include <algorithm>
#include <bitset>
#include <span>

#include "python/module.h"

namespace pk::python {
namespace {

void take_dtype(Layout& layout, const Buffer& from) {
  layout.dtype.reset(Py_NewRef(from.dtype));
  layout.element = from.element;
}

PyObject* new_view(Buffer* self, const Layout& layout, int64_t offset = 0) {
  Ref object = new_buffer(layout, self->space, self->device);
  if (!object || !self->check_usable()) return nullptr;
  Buffer* view = as_buffer(object.get());
  view->viewed = as_buffer(Py_NewRef(as_object(self->root())));
  view->data = view->size == 0 ? self->data : self->data + offset;
  view->readonly = self->readonly;
  // A view is in a cycle only if its root is, and the collector would visit every one of a long
  // list of them again and again.
  if (!PyObject_GC_IsTracked(as_object(view->viewed))) PyObject_GC_UnTrack(view);
  return object.release();
}

// Applies the items of a basic index to the axes of an array, from the first on.
class Selection {
 public:
  Selection(int ndim, const int64_t* shape, const int64_t* strides, Layout& out)
      : ndim_(ndim), shape_(shape), strides_(strides), out_(out) {
    out_.ndim = 0;
  }

  bool apply(PyObject* key) {
    const bool several = PyTuple_Check(key);
    const Py_ssize_t count = several ? PyTuple_Size(key) : 1;
    const auto item = [&](Py_ssize_t i) { return several ? PyTuple_GetItem(key, i) : key; };
    Py_ssize_t ellipses = 0;
    Py_ssize_t unnamed = ndim_;
    for (Py_ssize_t i = 0; i < count; ++i) {
      ellipses += item(i) == Py_Ellipsis;
      unnamed -= item(i) != Py_Ellipsis && item(i) != Py_None;
    }
    if (ellipses > 1) return fail(imports.index_error, "An index can have only one ellipsis.");
    if (unnamed < 0) {
      return fail(imports.index_error, "There are too many indices for %d dimensions.", ndim_);
    }
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (!(item(i) == Py_Ellipsis ? keep_whole(unnamed) : apply_item(item(i)))) return false;
    }
    return keep_whole(ndim_ - axis_);
  }

  int64_t offset() const { return offset_; }

 private:
  bool apply_item(PyObject* item) {
    if (item == Py_None) return keep(1, 0);
    const int64_t extent = shape_[axis_];
    const int64_t stride = strides_[axis_++];
    if (!PySlice_Check(item)) return pick(item, extent, stride);
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(item, &start, &stop, &step) != 0) return raise_as_ours();
    const Py_ssize_t length = PySlice_AdjustIndices(extent, &start, &stop, step);
    if (length > 0) offset_ += start * stride;
    return keep(length, length > 1 ? stride * step : stride);
  }

  // To NumPy a bool is a mask, and an array selects by its values, even if it has only one.
  bool pick(PyObject* item, int64_t extent, int64_t stride) {
    if (!PyLong_CheckExact(item) && (PyBool_Check(item) || !PyIndex_Check(item) ||
                                     PyType_GetSlot(Py_TYPE(item), Py_sq_length) ||
                                     PyType_GetSlot(Py_TYPE(item), Py_mp_length))) {
      const Ref name(PyType_GetName(Py_TYPE(item)));
      return name &&
             fail(imports.index_error,
                  "Only integers, slices, None and ... give a view; a %U does not.", name.get());
    }
    const Py_ssize_t position = PyNumber_AsSsize_t(item, nullptr);
    if (position == -1 && PyErr_Occurred()) return false;
    if (position < -extent || position >= extent) {
      return fail(imports.index_error, "The index %zd is outside an axis of %zd elements.",
                  position, extent);
    }
    offset_ += (position < 0 ? position + extent : position) * stride;
    return true;
  }

  bool keep_whole(Py_ssize_t axes) {
    for (; axes > 0; --axes, ++axis_) {
      if (!keep(shape_[axis_], strides_[axis_])) return false;
    }
    return true;
  }

  bool keep(int64_t extent, int64_t stride) {
    if (!check_dimensions(out_.ndim + 1)) return false;
    out_.shape[out_.ndim] = extent;
    out_.strides[out_.ndim++] = stride;
    return true;
  }

  int ndim_;
  const int64_t* shape_;
  const int64_t* strides_;
  Layout& out_;
  int axis_ = 0;
  int64_t offset_ = 0;
};

// The integers of a call such as reshape, which takes them one by one or as one iterable. It reads
// one more than an array has dimensions at most, since an iterable may have no end.
struct Integers {
  int64_t values[PK_MAX_DIMS + 1];
  int count = 0;

  bool parse(PyObject* const* arguments, Py_ssize_t given) {
    if (given == 1 && !PyLong_CheckExact(arguments[0])) {
      if (const Ref items{PyObject_GetIter(arguments[0])}) return add_each(items.get());
      if (!PyErr_ExceptionMatches(PyExc_TypeError)) return raise_as_ours();
      PyErr_Clear();
    }
    for (Py_ssize_t i = 0; i < given && count <= PK_MAX_DIMS; ++i) {
      if (!add(arguments[i])) return false;
    }
    return true;
  }

  std::span<const int64_t> all() const { return {values, static_cast<size_t>(count)}; }
  Ref as_tuple() const { return Ref(make_tuple(values, count)); }

 private:
  bool add_each(PyObject* iterator) {
    while (count <= PK_MAX_DIMS) {
      const Ref item(PyIter_Next(iterator));
      if (!item) return !PyErr_Occurred() || raise_as_ours();
      if (!add(item.get())) return false;
    }
    return true;
  }

  bool add(PyObject* item) {
    values[count] = PyNumber_AsSsize_t(item, nullptr);
    return values[count++] != -1 || !PyErr_Occurred() || raise_as_ours();
  }
};

// Sets the extents to `wanted`, with its -1 worked out, if that has `size` elements.
bool complete_shape(Layout& layout, const Integers& wanted, int64_t size) {
  layout.ndim = wanted.count;
  std::ranges::copy(wanted.all(), layout.shape);
  int64_t* end = layout.shape + layout.ndim;
  int64_t* open = std::find(layout.shape, end, -1);
  if (open != end) *open = 1;
  int64_t known = 1;
  const bool valid = std::all_of(layout.shape, end, [&](int64_t extent) {
    return extent >= 0 && !__builtin_mul_overflow(known, extent, &known);
  });
  if (valid && open != end && known > 0 && size % known == 0) {
    *open = size / known;
    return true;
  }
  if (valid && open == end && known == size) return true;
  const Ref shape = wanted.as_tuple();
  return shape && fail(imports.value_error, "A buffer of %zd elements cannot have the shape %R.",
                       size, shape.get());
}

// Finds the strides that show the same elements in the new shape. Working outwards, each new axis
// is cut from a run of evenly spaced elements. False if one would span two runs.
bool find_strides(Layout& layout, const Buffer& from) {
  int64_t run = 1;
  int64_t step = from.element.bytes;
  int outer = from.ndim;
  for (int i = layout.ndim - 1; i >= 0; --i) {
    const int64_t extent = layout.shape[i];
    while (run % extent != 0) {
      if (from.shape[--outer] == 1) continue;
      if (run == 1) step = from.strides[outer];
      if (from.strides[outer] != run * step) return false;
      run *= from.shape[outer];
    }
    layout.strides[i] = step;
    run /= extent;
    step *= extent;
  }
  return true;
}

// Changes the last axis, so that it has the same bytes in items of the layout's size.
bool resize_items(Layout& layout, const Buffer& from) {
  const int64_t old_bytes = from.element.bytes;
  const int64_t new_bytes = layout.element.bytes;
  if (old_bytes == new_bytes) return true;
  const int last = layout.ndim - 1;
  if (last < 0 || (from.shape[last] > 1 && from.strides[last] != old_bytes && from.size != 0)) {
    return fail(imports.value_error, "A dtype of another size needs a contiguous last axis.");
  }
  const int64_t bytes = from.shape[last] * old_bytes;
  if (bytes % new_bytes != 0) {
    return fail(imports.value_error, "The last axis has %zd bytes, which is no multiple of %zd.",
                bytes, new_bytes);
  }
  layout.shape[last] = bytes / new_bytes;
  layout.strides[last] = new_bytes;
  return true;
}

// The same selection for an array that is not in memory.
PyObject* select(PyObject*, PyObject* const* arguments, Py_ssize_t given) {
  Layout whole;
  Layout part;
  if (!check_argument_count(given, 3) || !whole.set_dtype(as_object(&PyBool_Type)) ||
      !whole.set_shape(arguments[0]) || !whole.set_strides(arguments[1])) {
    return nullptr;
  }
  Selection selection(whole.ndim, whole.shape, whole.strides, part);
  if (!selection.apply(arguments[2])) return nullptr;
  return Py_BuildValue("nNN", selection.offset(), make_tuple(part.shape, part.ndim),
                       make_tuple(part.strides, part.ndim));
}

PyMethodDef functions[] = {{"select", as_method(select), METH_FASTCALL, nullptr}, {}};

}  // namespace

PyObject* subscript(Buffer* self, PyObject* key) {
  Layout layout;
  take_dtype(layout, *self);
  Selection selection(self->ndim, self->shape, self->strides, layout);
  return selection.apply(key) ? new_view(self, layout, selection.offset()) : nullptr;
}

PyObject* reversed_axes(Buffer* self) {
  Layout layout;
  take_dtype(layout, *self);
  layout.ndim = self->ndim;
  std::reverse_copy(self->shape, self->shape + self->ndim, layout.shape);
  std::reverse_copy(self->strides, self->strides + self->ndim, layout.strides);
  return new_view(self, layout);
}

PyObject* transpose(Buffer* self, PyObject* const* arguments, Py_ssize_t given) {
  if (given == 0 || (given == 1 && arguments[0] == Py_None)) return reversed_axes(self);
  Integers axes;
  if (!axes.parse(arguments, given)) return nullptr;
  Layout layout;
  take_dtype(layout, *self);
  layout.ndim = 0;
  std::bitset<PK_MAX_DIMS> named;
  for (int64_t axis : axes.all()) {
    if (axis < 0) axis += self->ndim;
    if (axis < 0 || axis >= self->ndim || named[axis]) break;
    named[axis] = true;
    layout.shape[layout.ndim] = self->shape[axis];
    layout.strides[layout.ndim++] = self->strides[axis];
  }
  if (layout.ndim == axes.count && layout.ndim == self->ndim) return new_view(self, layout);
  const Ref all = axes.as_tuple();
  return all ? PyErr_Format(imports.value_error, "The axes %R do not name each of %d once.",
                            all.get(), self->ndim)
             : nullptr;
}

PyObject* reshape(Buffer* self, PyObject* const* arguments, Py_ssize_t given) {
  if (given == 0) return PyErr_Format(imports.type_error, "reshape needs a shape.");
  Integers wanted;
  Layout layout;
  take_dtype(layout, *self);
  if (!wanted.parse(arguments, given) || !check_dimensions(wanted.count) ||
      !complete_shape(layout, wanted, self->size) || !layout.set_c_order()) {
    return nullptr;
  }
  if (self->is_c_contiguous() || find_strides(layout, *self)) return new_view(self, layout);
  const Ref shape(make_tuple(self->shape, self->ndim));
  const Ref strides(shape ? make_tuple(self->strides, self->ndim) : nullptr);
  const Ref asked(strides ? make_tuple(layout.shape, layout.ndim) : nullptr);
  if (!asked) return nullptr;
  return PyErr_Format(
      imports.value_error,
      "A view with shape %R and strides %R cannot take the shape %R without a copy.", shape.get(),
      strides.get(), asked.get());
}

PyObject* view_as(Buffer* self, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"dtype", nullptr};
  PyObject* spec = nullptr;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:view", const_cast<char**>(names),
                                   &spec)) {
    return nullptr;
  }
  Layout layout;
  if (!layout.set_dtype(spec)) {
    if (!PyErr_ExceptionMatches(imports.type_error)) return nullptr;
    PyErr_Clear();
    const Ref sized(PyObject_CallFunction(imports.sized_for_view, "On", spec, self->element.bytes));
    if (!sized || !layout.set_dtype(sized.get())) return nullptr;
  }
  layout.take_axes(*self);
  return resize_items(layout, *self) ? new_view(self, layout) : nullptr;
}

PyObject* unchecked_view(Buffer* self, PyObject* arguments) {
  Py_ssize_t offset = 0;
  PyObject* shape = nullptr;
  PyObject* strides = nullptr;
  PyObject* dtype = nullptr;
  Layout layout;
  if (!PyArg_ParseTuple(arguments, "nOOO", &offset, &shape, &strides, &dtype) ||
      !layout.set_dtype(dtype) || !layout.set_shape(shape) || !layout.set_strides(strides)) {
    return nullptr;
  }
  return new_view(self, layout, offset);
}

bool add_views(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
