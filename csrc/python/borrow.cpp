// Buffers over the usual foreign arrays, for pykernels/_interop: plain tensors, and NumPy's and
// CuPy's arrays.

#include <algorithm>

#include "python/array.h"
#include "python/cupy.h"
#include "python/dlpack.h"
#include "python/module.h"
#include "python/pairs.h"

namespace pk::python {
namespace {

// The arguments are the array, the stream, whether it is only read, and the classes of the owners
// of device memory: for a tensor, and for a capsule.
PyObject* borrow(Arguments arguments) {
  PyObject* array = arguments[0];
  StreamArgument stream;
  if (!stream.parse(arguments[1])) return nullptr;
  using enum TensorReader::Checks;
  TensorReader reader;
  Tensor tensor;
  const bool of_torch =
      reader.read(array, arguments[2] == Py_True ? values : values_and_no_grad, tensor);
  Ref capsule = of_torch ? nullptr : read_cupy(array, stream.handle(), tensor);
  if (!of_torch && !capsule) return none_if(!PyErr_Occurred());
  Layout layout;
  layout.take_shape(tensor);
  if (!reader.follow(stream.handle()) || !set_dtype_from(layout, tensor.type) ||
      !layout.set_c_order()) {
    return nullptr;
  }
  std::copy_n(tensor.strides, tensor.ndim, layout.strides);
  const Ref kept = of_torch ? reader.new_guard(array) : std::move(capsule);
  if (!kept) return nullptr;
  const Ref owner(tensor.device < 0 ? Py_NewRef(kept.get())
                                    : PyObject_CallFunction(arguments[of_torch ? 3 : 4], "OOi",
                                                            array, kept.get(), tensor.device));
  Ref buffer =
      owner ? new_foreign_buffer(layout, tensor.data, tensor.device, owner.get()) : nullptr;
  if (buffer && of_torch) as_buffer(buffer.get())->memory.guard = kept.get();
  return buffer.release();
}

PyObject* wrap_numpy(PyObject*, PyObject* object) {
  Array array;
  if (!array.parse(object)) return nullptr;
  // The dimensions go first, since Python code may run for the dtype, and reshape the array.
  Layout layout;
  layout.take_axes(array);
  const Ref dtype(Py_NewRef(array.dtype));
  Ref buffer =
      layout.set_dtype(dtype.get()) ? new_foreign_buffer(layout, array.data, -1, object) : nullptr;
  if (buffer) as_buffer(buffer.get())->readonly = array.readonly;
  return buffer.release();
}

PyMethodDef functions[] = {{"wrap_numpy", wrap_numpy, METH_O, nullptr},
                           {"borrow", as_method(enter<borrow, 5>), METH_FASTCALL, nullptr},
                           {}};

}  // namespace

bool add_borrowing(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
