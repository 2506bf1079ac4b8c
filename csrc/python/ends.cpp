#include "python/ends.h"

#include <algorithm>

namespace pk::python {

Ends::Ends(size_t count, Keep keep) : keep_(keep) {
  views_.reserve(count);
  uses_.reserve(count);
}

bool Ends::add(PyObject* object, Role role) {
  Array array;
  if (!array.parse(object)) return false;
  if (role == Role::destination && array.readonly) {
    return fail(imports.value_error, "The destination is read-only.");
  }
  return array.buffer ? add_buffer(array, role) : add_numpy(object, array);
}

bool Ends::add_each(PyObject* tuple, Role role) {
  const Py_ssize_t count = PyTuple_Size(tuple);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!add(next_array(tuple, i, count), role)) return false;
  }
  return true;
}

bool Ends::add_buffer(const Array& array, Role role) {
  BufferUse& use = uses_.emplace_back();
  if (!use.begin(array.buffer)) return false;
  add_view(array, array.buffer->element);
  // The owner and not the buffer, whose free() lets go of it.
  PyObject* owner = use.memory().owner;
  PyObject* guard = use.memory().guard;
  if (role == Role::destination && guard && !add_written(tensor_in(guard))) return false;
  return !owner || (keep_ == Keep::foreign_device && !array.is_foreign_device()) || need(owner);
}

bool Ends::add(const Tensor& tensor, PyObject* owner) {
  Array array{tensor.data, tensor.ndim, tensor.shape, tensor.strides, nullptr, nullptr, false};
  keep_dimensions(array);
  add_view(array, tensor.element);
  if (!owner) return true;
  storages_.emplace_back(Py_NewRef(owner));
  return (keep_ == Keep::foreign_device && tensor.device < 0) || need(owner);
}

void Ends::keep_dimensions(Array& array) {
  if (array.ndim == 0) return;
  int64_t* shape = std::pmr::polymorphic_allocator<int64_t>(&memory_).allocate(2UL * array.ndim);
  int64_t* strides = std::copy_n(array.shape, array.ndim, shape);
  std::copy_n(array.strides, array.ndim, strides);
  array.shape = shape;
  array.strides = strides;
}

bool Ends::add_numpy(PyObject* object, const Array& array) {
  Array fixed = array;
  keep_dimensions(fixed);
  const Ref dtype(Py_NewRef(array.dtype));
  if (!run_.continues(dtype.get())) {
    Layout layout;
    if (!layout.set_dtype(dtype.get())) return false;
    run_.restart(dtype.get());
    run_element_ = layout.element;
  }
  add_view(fixed, run_element_);
  return keep_ == Keep::foreign_device || need(object);
}

void Ends::add_view(const Array& array, const ElementType& element) {
  views_.push_back({.struct_size = sizeof(pk_view),
                    .data = array.data,
                    .shape = array.shape,
                    .strides = array.strides,
                    .ndim = array.ndim,
                    .dtype = element.code,
                    .item_bytes = static_cast<size_t>(element.bytes),
                    .byte_swapped = element.byte_swapped});
}

bool Ends::append(Ref& list, PyObject* object) {
  if (!list) list.reset(PyList_New(0));
  return list && PyList_Append(list.get(), object) == 0;
}

}  // namespace pk::python
