#include "python/cupy.h"

namespace pk::python {
namespace {

bool is_cupy_array(PyObject* object) {
  static const auto kNames = intern_all("cupy", "ndarray");
  return as_object(Py_TYPE(object)) == find_imported(kNames[0], kNames[1]);
}

Ref request_capsule(PyObject* array, pk_stream stream) {
  static const auto kNames = intern_all("__dlpack__", "stream");
  // To DLPack the legacy stream is 1, and -1 is no stream, as PK_STREAM_ANY is to us.
  const Ref handle(PyLong_FromSsize_t(stream ? reinterpret_cast<intptr_t>(stream) : 1));
  const Ref none(PyTuple_New(0));
  const Ref options(PyDict_New());
  if (!kNames[0] || !kNames[1] || !handle || !none || !options) return Ref(PyErr_NoMemory());
  if (PyDict_SetItem(options.get(), kNames[1], handle.get()) != 0) return nullptr;
  const Ref method(PyObject_GetAttr(array, kNames[0]));
  return Ref(method ? PyObject_Call(method.get(), none.get(), options.get()) : nullptr);
}

}  // namespace

Ref read_cupy(PyObject* object, pk_stream stream, Tensor& out) {
  if (!is_cupy_array(object) || backend_has_gpu() <= 0) return nullptr;
  Ref capsule = request_capsule(object, stream);
  const auto* managed = static_cast<const DLManagedTensor*>(
      capsule ? PyCapsule_GetPointer(capsule.get(), "dltensor") : nullptr);
  if (!managed) {
    if (PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    return nullptr;
  }
  // CuPy has ordered the stream after its current one on the current device, whichever that is.
  int current = -1;
  const bool usable = out.read(managed->dl_tensor) && out.device >= 0 &&
                      (out.data != nullptr || out.span == 0) &&
                      pk_get_device(&current) == PK_SUCCESS && current == out.device;
  return usable ? std::move(capsule) : nullptr;
}

}  // namespace pk::python
