#include "python/tensors.h"

#include <array>

#include "python/module.h"

namespace pk::python {

WriteHooks write_hooks;

namespace {

struct Torch {
  const DLPackExchangeAPI* api;
  PyObject* tensor;
  PyObject* parameter;
  PyObject *is_neg, *is_conj, *is_inference, *requires_grad, *untyped_storage, *data_ptr, *nbytes;
};
Torch torch;

// It never imports torch, and finds nothing while that is only partly imported.
void find_torch() {
  static const auto kNames = intern_all("torch", "Tensor");
  // A class that has no API is not asked again.
  static PyObject* asked = nullptr;
  PyObject* tensor = find_imported(kNames[0], kNames[1]);
  if (!tensor || tensor == asked) return;
  PyObject* module = PyDict_GetItem(PyImport_GetModuleDict(), kNames[0]);
  const auto get = [](PyObject* from, const char* name) {
    return Ref(from ? PyObject_GetAttrString(from, name) : nullptr);
  };
  const Ref capsule = get(tensor, "__dlpack_c_exchange_api__");
  if (!capsule) asked = Py_NewRef(tensor);
  Ref parameter = get(get(capsule ? module : nullptr, "nn").get(), "Parameter");
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      parameter ? PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api") : nullptr);
  PyErr_Clear();
  if (api && api->header.version.major == DLPACK_MAJOR_VERSION &&
      api->dltensor_from_py_object_no_sync) {
    torch.api = api;
    torch.tensor = Py_NewRef(tensor);
    torch.parameter = parameter.release();
  }
}

Ref call(PyObject* object, PyObject* method) {
  return Ref(PyObject_CallMethodObjArgs(object, method, nullptr));
}

bool find_place(PyObject* storage, uintptr_t& begin, size_t& bytes) {
  const Ref address = call(storage, torch.data_ptr);
  const Ref size = address ? call(storage, torch.nbytes) : nullptr;
  if (!size) return false;
  begin = PyLong_AsSize_t(address.get());
  bytes = PyLong_AsSize_t(size.get());
  return !PyErr_Occurred();
}

pk_dtype dtype_of(DLDataType type) {
  struct Known {
    uint8_t code, bits;
    pk_dtype dtype;
  };
  static constexpr std::array<Known, 15> kKnown{{{kDLFloat, 32, PK_FLOAT32},
                                                 {kDLBfloat, 16, PK_BFLOAT16},
                                                 {kDLFloat, 16, PK_FLOAT16},
                                                 {kDLInt, 64, PK_INT64},
                                                 {kDLUInt, 8, PK_UINT8},
                                                 {kDLFloat, 64, PK_FLOAT64},
                                                 {kDLInt, 32, PK_INT32},
                                                 {kDLInt, 16, PK_INT16},
                                                 {kDLInt, 8, PK_INT8},
                                                 {kDLBool, 8, PK_BOOL},
                                                 {kDLUInt, 16, PK_UINT16},
                                                 {kDLUInt, 32, PK_UINT32},
                                                 {kDLUInt, 64, PK_UINT64},
                                                 {kDLComplex, 64, PK_COMPLEX64},
                                                 {kDLComplex, 128, PK_COMPLEX128}}};
  for (const Known& known : kKnown) {
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return known.dtype;
  }
  return PK_OPAQUE;
}

bool follow_current_stream(int device, pk_stream stream) {
  // The cpu backend would take the tensor for host memory.
  if (const int gpu = backend_has_gpu(); gpu <= 0) {
    return gpu == 0 && fail(imports.buffer_error,
                            "The array is in CUDA memory, which the cpu backend cannot reach.");
  }
  void* current = nullptr;
  return torch.api->current_work_stream(kDLCUDA, device, &current) == 0 &&
         (current == stream || check(pk_stream_wait(stream, current, device)));
}

PyObject* follow_torch(PyObject*, PyObject* const* arguments, Py_ssize_t given) {
  int device = -1;
  StreamArgument stream;
  return none_if(check_argument_count(given, 2) && parse_device(arguments[0], device) &&
                 stream.parse(arguments[1]) && follow_current_stream(device, stream.handle()));
}

PyObject* set_write_hooks(PyObject*, PyObject* const* arguments, Py_ssize_t given) {
  if (!check_argument_count(given, 2)) return nullptr;
  write_hooks = {Py_NewRef(arguments[0]), Py_NewRef(arguments[1])};
  Py_RETURN_NONE;
}

PyMethodDef functions[] = {{"set_write_hooks", as_method(set_write_hooks), METH_FASTCALL, nullptr},
                           {"follow_torch", as_method(follow_torch), METH_FASTCALL, nullptr},
                           {}};

}  // namespace

bool Tensor::read(const DLTensor& given) {
  const bool on_gpu = given.device.device_type == kDLCUDA;
  const int bits = given.dtype.bits * given.dtype.lanes;
  if ((!on_gpu && given.device.device_type != kDLCPU) || given.ndim > PK_MAX_DIMS || bits == 0 ||
      bits % 8 != 0 || (given.ndim > 0 && !given.strides)) {
    return false;
  }
  data = static_cast<char*>(given.data) + given.byte_offset;
  device = on_gpu ? given.device.device_id : -1;
  type = given.dtype;
  element = {bits / 8, bits / 8, dtype_of(given.dtype), false, false};
  ndim = given.ndim;
  span = element.bytes;
  for (int i = 0; i < ndim; ++i) {
    shape[i] = given.shape[i];
    // CuPy divides a negative stride as unsigned, which this product undoes by wrapping around.
    const uint64_t stride = static_cast<uint64_t>(given.strides[i]) * element.bytes;
    strides[i] = static_cast<int64_t>(stride);
    span += (shape[i] - 1) * stride;
  }
  if (element_count(shape, ndim) == 0) span = 0;
  return true;
}

bool TensorReader::read(PyObject* object, Checks checks, Tensor& out) {
  PyObject* type = as_object(Py_TYPE(object));
  if (!torch.api) find_torch();
  if (type != torch.tensor && type != torch.parameter) return false;
  DLTensor given{};
  new_owner_ = object;
  if (torch.api->dltensor_from_py_object_no_sync(object, &given) == 0 && out.read(given) &&
      out.device < static_cast<int>(devices_.size()) &&
      (checks == Checks::none || has_its_values(object, out)) &&
      (checks != Checks::values_and_no_grad ||
       Ref(PyObject_GetAttr(object, torch.requires_grad)).get() == Py_False)) {
    if (out.device >= 0) devices_[out.device] = true;
    return true;
  }
  PyErr_Clear();
  return false;
}

bool TensorReader::has_its_values(PyObject* object, const Tensor& tensor) {
  if (call(object, torch.is_neg).get() != Py_False ||
      (tensor.type.code == kDLComplex && call(object, torch.is_conj).get() != Py_False)) {
    return false;
  }
  Ref storage = call(object, torch.untyped_storage);
  if (!storage) return false;
  new_owner_ = storage != storage_ ? storage.get() : nullptr;
  if (new_owner_) {
    storage_.reset();
    if (!find_place(storage.get(), storage_begin_, storage_bytes_)) return false;
    storage_ = std::move(storage);
  }
  const size_t offset = reinterpret_cast<uintptr_t>(tensor.data) - storage_begin_;
  return tensor.span == 0 || (storage_begin_ != 0 && offset <= storage_bytes_ &&
                              tensor.span <= storage_bytes_ - offset);
}

Ref TensorReader::new_guard(PyObject* tensor) const {
  return Ref(Py_BuildValue("OOKK", tensor, storage_.get(),
                           static_cast<unsigned long long>(storage_begin_),
                           static_cast<unsigned long long>(storage_bytes_)));
}

bool check_guard(PyObject* guard) {
  uintptr_t begin = 0;
  size_t bytes = 0;
  if (!find_place(PyTuple_GetItem(guard, 1), begin, bytes)) return false;
  return (begin == PyLong_AsSize_t(PyTuple_GetItem(guard, 2)) &&
          bytes == PyLong_AsSize_t(PyTuple_GetItem(guard, 3))) ||
         fail(imports.buffer_error,
              "The tensor's storage was resized or moved after this buffer was made of it; call "
              "as_buffer again.");
}

// Most tensors are neither kind, and then torch's modes do not matter.
bool check_writable(PyObject* tensors) {
  for (Py_ssize_t i = 0; i < PyList_Size(tensors); ++i) {
    PyObject* tensor = PyList_GetItem(tensors, i);
    if (Ref(PyObject_GetAttr(tensor, torch.requires_grad)).get() != Py_False ||
        call(tensor, torch.is_inference).get() != Py_False) {
      return !PyErr_Occurred() &&
             Ref(PyObject_CallFunctionObjArgs(write_hooks.before, tensors, nullptr));
    }
  }
  return true;
}

bool TensorReader::follow(pk_stream stream) const {
  auto left = devices_;
  for (int device = 0; left.any(); ++device) {
    if (left[device] && !follow_current_stream(device, stream)) return false;
    left[device] = false;
  }
  return true;
}

bool add_tensors(PyObject* module) {
  const auto intern = [](PyObject*& out, const char* name) {
    return (out = PyUnicode_InternFromString(name)) != nullptr;
  };
  return intern(torch.is_neg, "is_neg") && intern(torch.is_conj, "is_conj") &&
         intern(torch.is_inference, "is_inference") &&
         intern(torch.requires_grad, "requires_grad") &&
         intern(torch.untyped_storage, "untyped_storage") && intern(torch.data_ptr, "data_ptr") &&
         intern(torch.nbytes, "nbytes") && PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
