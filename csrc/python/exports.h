// The methods of a buffer that hand it to another library, by DLPack or the CUDA array interface.
//
// Every export does three things. It refuses a layout that would crash the consumer. It orders the
// consumer's stream, or the host, after the buffer's pending work. And it takes a Claim on the
// memory, which keeps it valid past free() and makes our own later copies follow the consumer's
// work.
#pragma once

#include "python/buffer.h"

namespace pk::python {

PyObject* dlpack_device(Buffer* self, PyObject*);
// Takes __dlpack__'s `stream` and `max_version`, and whether the buffer is a copy made for this.
PyObject* export_dlpack(Buffer* self, PyObject* const* arguments, Py_ssize_t given);
// A claim for a consumer that may work in any stream, with neither the checks nor the ordering.
PyObject* claim_anywhere(Buffer* self, PyObject*);
PyObject* cuda_array_interface(Buffer* self);

}  // namespace pk::python
