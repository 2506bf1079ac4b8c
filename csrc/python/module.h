// What each file contributes to pykernels._native. pykernels/_native.pyi has the signatures.
#pragma once

#include "python/buffer.h"

namespace pk::python {

bool add_buffer_type(PyObject* module);
bool add_allocation(PyObject* module);
bool add_sharing(PyObject* module);
bool add_interrupts(PyObject* module);
bool add_copy(PyObject* module);
bool add_pairs(PyObject* module);
bool add_surveys(PyObject* module);
bool add_trees(PyObject* module);
bool add_borrowing(PyObject* module);
bool add_dlpack(PyObject* module);
bool add_tensors(PyObject* module);

// The buffer protocol's slots.
int get_buffer(Buffer* self, Py_buffer* view, int flags);
void release_buffer(Buffer* self, Py_buffer* view);

// Keeps the memory valid until `self` dies, even past its free().
bool claim_for_life(Buffer* self, pk_stream consumer);

}  // namespace pk::python
