// torch's tensors, read through DLPack's C exchange API at a tenth of the cost of a capsule.
#pragma once

#include <dlpack/dlpack.h>

#include <bitset>

#include "python/layout.h"

namespace pk::python {

struct Tensor {
  char* data;
  int device;  // -1 for the host
  ElementType element;
  DLDataType type;
  size_t span;  // in bytes
  int ndim;
  int64_t shape[PK_MAX_DIMS];
  int64_t strides[PK_MAX_DIMS];  // in bytes
};

// For the tensors of one call. It sets no error: what it declines is left to _interop/tensors.py,
// which says why.
class TensorReader {
 public:
  // What to make sure of. With `none`, the caller has just done so, or has just made the tensor.
  enum class Checks : uint8_t { none, values, values_and_no_grad };

  TensorReader();

  // Whether this torch has been imported, and has the API.
  bool works() const { return api_ != nullptr; }

  // False unless it is a Tensor or a Parameter whose values are the bytes of its own storage.
  bool read(PyObject* object, Checks checks, Tensor& out);

  // Of the tensor last read: what keeps its memory alive, or null if the one before had the same.
  PyObject* new_owner() const { return new_owner_; }

  // Orders `stream` after torch's current one on each device that a tensor was on.
  bool follow(pk_stream stream) const;

 private:
  bool describe(PyObject* object, Tensor& out);
  bool has_its_values(PyObject* object, const Tensor& tensor);

  const DLPackExchangeAPI* api_ = nullptr;
  std::bitset<128> devices_;
  Ref storage_;
  PyObject* new_owner_ = nullptr;
  uintptr_t storage_begin_ = 0;
  size_t storage_bytes_ = 0;
};

}  // namespace pk::python
