// The methods of a buffer that give views of it.
#pragma once

#include "python/buffer.h"

namespace pk::python {

PyObject* subscript(Buffer* self, PyObject* key);
PyObject* reversed_axes(Buffer* self);
PyObject* transpose(Buffer* self, PyObject* const* arguments, Py_ssize_t given);
PyObject* reshape(Buffer* self, PyObject* const* arguments, Py_ssize_t given);
PyObject* view_as(Buffer* self, PyObject* arguments, PyObject* keywords);
// Takes an offset, a shape, strides and a dtype, whose bounds are the caller's to check.
PyObject* unchecked_view(Buffer* self, PyObject* arguments);

bool add_views(PyObject* module);

}  // namespace pk::python
