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

  // False unless it is on the host or a GPU, and has strides and elements of whole bytes.
  bool read(const DLTensor& given);
};

// The Python functions that a write to a list of tensors calls before and after, for autograd's
// sake. _interop/tensors.py sets them when it is imported.
struct WriteHooks {
  PyObject* before;
  PyObject* after;
};
extern WriteHooks write_hooks;

// Raises if torch would refuse an in-place write to one of this list.
bool check_writable(PyObject* tensors);

// A DLPack capsule does not stop torch from reallocating a tensor's memory. So a buffer over that
// has a *guard*: a tuple of the tensor, its storage, and the address and size that this had.
// This raises if the memory has moved.
bool check_guard(PyObject* guard);
inline PyObject* tensor_in(PyObject* guard) { return PyTuple_GetItem(guard, 0); }

// Reads the tensors of one call. When it declines one it sets no error: the caller falls back to
// _interop/tensors.py, which handles the tensor or says why it cannot.
class TensorReader {
 public:
  // `values` checks that the tensor's bytes exist and are its values. Pass `none` only for a tensor
  // that was just made, or has just passed that check.
  enum class Checks : uint8_t { none, values, values_and_no_grad };

  // False unless it is a Tensor or a Parameter whose values are the bytes of its own storage.
  bool read(PyObject* object, Checks checks, Tensor& out);

  // Of the tensor last read: what keeps its memory alive, or null if the one before had the same.
  PyObject* new_owner() const { return new_owner_; }

  // For the tensor last read, if its values were checked.
  Ref new_guard(PyObject* tensor) const;

  // Orders `stream` after torch's current one on each device that a tensor was on.
  bool follow(pk_stream stream) const;

 private:
  bool has_its_values(PyObject* object, const Tensor& tensor);

  std::bitset<128> devices_;
  Ref storage_;
  PyObject* new_owner_ = nullptr;
  uintptr_t storage_begin_ = 0;
  size_t storage_bytes_ = 0;
};

}  // namespace pk::python
