#include "python/layout.h"

#include <algorithm>
#include <array>
#include <utility>

namespace pk::python {
namespace {

// Programs name their few dtypes by the same objects every time, so identity is the key.
struct KnownDtype {
  PyObject* spec;
  PyObject* dtype;
  ElementType element;
};

// More than there are numeric types, yet few enough to search in a row.
constexpr size_t kKnownDtypes = 32;
std::array<KnownDtype, kKnownDtypes> known_dtypes;
size_t next_to_replace = 0;

void remember(PyObject* spec, PyObject* dtype, ElementType element) {
  KnownDtype& slot = known_dtypes[next_to_replace++ % kKnownDtypes];
  const KnownDtype old = std::exchange(slot, {Py_NewRef(spec), Py_NewRef(dtype), element});
  Py_XDECREF(old.spec);
  Py_XDECREF(old.dtype);
}

bool parse_extent(PyObject* item, PyObject* shape, int64_t& extent) {
  if (!PyIndex_Check(item)) {
    return fail(imports.type_error, "A shape is an integer or a sequence of them, not %R.", shape);
  }
  extent = PyNumber_AsSsize_t(item, nullptr);
  if (extent >= 0 && extent < PY_SSIZE_T_MAX) return true;
  if (PyErr_Occurred()) return false;
  return fail(imports.value_error, "The shape %R has a negative or oversized extent.", shape);
}

bool parse_extents(PyObject* spec, Layout& layout) {
  if (PyLong_CheckExact(spec) || !PySequence_Check(spec)) {
    layout.ndim = 1;
    return parse_extent(spec, spec, layout.shape[0]);
  }
  // A long array, passed in place of its shape, is refused without being copied.
  const Py_ssize_t stated = PySequence_Size(spec);
  if (stated < 0) PyErr_Clear();
  if (!check_dimensions(stated)) return false;
  const Ref items(PySequence_Tuple(spec));
  if (!items) return false;
  const Py_ssize_t count = PyTuple_Size(items.get());
  if (!check_dimensions(count)) return false;
  layout.ndim = static_cast<int>(count);
  for (int i = 0; i < layout.ndim; ++i) {
    if (!parse_extent(PyTuple_GetItem(items.get(), i), spec, layout.shape[i])) return false;
  }
  return true;
}

}  // namespace

bool Layout::set_dtype(PyObject* spec) {
  for (const KnownDtype& known : known_dtypes) {
    if (known.spec == spec) {
      dtype.reset(Py_NewRef(known.dtype));
      element = known.element;
      return true;
    }
  }
  const Ref description(PyObject_CallFunctionObjArgs(imports.describe_dtype, spec, nullptr));
  PyObject* resolved = nullptr;
  Py_ssize_t bytes = 0;
  int alignment = 0;
  int code = 0;
  int swapped = 0;
  int holes = 0;
  int constant = 0;
  if (!description || !PyArg_ParseTuple(description.get(), "Oniippp", &resolved, &bytes, &alignment,
                                        &code, &swapped, &holes, &constant)) {
    return false;
  }
  dtype.reset(Py_NewRef(resolved));
  element = {bytes, alignment, code, swapped != 0, holes != 0};
  if (constant != 0 || spec == resolved) remember(spec, resolved, element);
  return true;
}

bool Layout::set_shape(PyObject* spec) { return parse_extents(spec, *this) && set_c_order(); }

bool Layout::set_c_order() {
  int64_t step = element.bytes;
  for (int i = ndim - 1; i >= 0; --i) {
    strides[i] = step;
    if (__builtin_mul_overflow(step, std::max<int64_t>(shape[i], 1), &step)) {
      const Ref extents(make_tuple(shape, ndim));
      return extents &&
             fail(imports.value_error, "An array of shape %R and dtype %S is too large to address.",
                  extents.get(), dtype.get());
    }
  }
  return true;
}

bool Layout::set_order(PyObject* spec) {
  const auto is = [&](const char* name) {
    return PyUnicode_Check(spec) && PyUnicode_CompareWithASCIIString(spec, name) == 0;
  };
  if (spec == Py_None || is("C")) return true;
  if (!is("F")) return fail(imports.value_error, "An order is 'C' or 'F', not %R.", spec);
  std::reverse(shape, shape + ndim);
  const bool fits = set_c_order();
  std::reverse(shape, shape + ndim);
  std::reverse(strides, strides + ndim);
  return fits;
}

bool Layout::set_strides(PyObject* spec) {
  if (spec == Py_None) return true;
  if (!PyTuple_Check(spec) || PyTuple_Size(spec) != ndim) {
    return fail(imports.value_error, "The strides %R do not fit %d dimensions.", spec, ndim);
  }
  for (int i = 0; i < ndim; ++i) {
    strides[i] = PyLong_AsLongLong(PyTuple_GetItem(spec, i));
    if (strides[i] == -1 && PyErr_Occurred()) return false;
  }
  return true;
}

bool check_dimensions(Py_ssize_t count) {
  return count <= PK_MAX_DIMS ||
         fail(imports.value_error, "An array has at most %d dimensions, not %zd.", PK_MAX_DIMS,
              count);
}

int64_t element_count(const int64_t* shape, int ndim) {
  int64_t count = 1;
  for (int i = 0; i < ndim; ++i) count *= shape[i];
  return count;
}

}  // namespace pk::python
