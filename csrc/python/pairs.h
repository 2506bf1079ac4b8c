// The arguments of the calls that take pairs of destinations and sources.
#pragma once

#include <new>

#include "python/support.h"

namespace pk::python {

using Arguments = PyObject* const*;

// The two sides of a batch, as tuples: another thread can change a list.
struct Pairs {
  Ref dsts;
  Ref srcs;
  Py_ssize_t count = 0;

  bool parse(Arguments arguments) {
    dsts.reset(PySequence_Tuple(arguments[0]));
    srcs.reset(dsts ? PySequence_Tuple(arguments[1]) : nullptr);
    if (!srcs) return false;
    count = PyTuple_Size(dsts.get());
    return count == PyTuple_Size(srcs.get()) ||
           fail(imports.value_error, "There are %zd destinations but %zd sources.", count,
                PyTuple_Size(srcs.get()));
  }
};

// Makes a METH_FASTCALL function of one that takes kCount arguments and may throw std::bad_alloc.
template <PyObject* (*kFunction)(Arguments), Py_ssize_t kCount>
PyObject* enter(PyObject*, Arguments arguments, Py_ssize_t count) {
  if (!check_argument_count(count, kCount)) return nullptr;
  try {
    return kFunction(arguments);
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

}  // namespace pk::python
