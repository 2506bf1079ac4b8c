// The ends of a copy as its caller gave them, if they need no Python code.
//
// Those are plain ends (pairs.cpp), plain tensors and CuPy's arrays, in pairs whose dtypes are the
// same or are numbers that the library converts.
#pragma once

#include "python/ends.h"

namespace pk::python {

// False from a method means that pykernels/_copy must take the call instead, unless an error is
// set. It throws std::bad_alloc.
class QuickEnds {
 public:
  // `prechecked` is explained in _native.pyi.
  QuickEnds(Ends& ends, size_t count, pk_stream stream, bool prechecked);

  // All destinations come before the first source. Ends beyond `count` belong to no pair.
  bool add(PyObject* object, Ends::Role role);
  bool add_each(PyObject* tuple, Ends::Role role);

  // Checks each pair's cast by NumPy's rule of that name, and orders the stream after torch's.
  bool finish(PyObject* casting);

 private:
  // What tells apart the dtypes that are only bytes to the library. An end has one of the two.
  struct Opaque {
    Ref dtype;
    DLDataType type;
  };

  bool add_foreign(PyObject* owner);
  bool are_same_bytes(size_t dst, size_t src) const;
  bool allows(const pk_view& dst, const pk_view& src, PyObject* casting);

  Ends& ends_;
  size_t pairs_;
  pk_stream stream_;
  bool prechecked_;
  TensorReader reader_;
  Tensor tensor_;
  std::pmr::vector<Opaque> opaques_;
  std::pair<int32_t, int32_t> allowed_{PK_OPAQUE, PK_OPAQUE};  // the latest cast, from and to
};

}  // namespace pk::python
