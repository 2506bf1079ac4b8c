#include "python/tensors.h"

#include <algorithm>
#include <array>
#include <new>
#include <vector>

#include "python/module.h"

namespace pk::python {

WriteHooks write_hooks;

namespace {

struct Torch {
  const DLPackExchangeAPI* api;
  PyObject* tensor;
  PyObject* parameter;
  PyObject *is_neg, *is_conj, *requires_grad, *untyped_storage, *data_ptr, *nbytes;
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

PyObject* survey_tensors(PyObject*, PyObject* const* arguments, Py_ssize_t given) try {
  const Ref tensors(check_argument_count(given, 2) ? PySequence_Tuple(arguments[0]) : nullptr);
  if (!tensors) return nullptr;
  using enum TensorReader::Checks;
  const auto checks = arguments[1] == Py_True ? values_and_no_grad : values;
  const Py_ssize_t count = PyTuple_Size(tensors.get());
  const Ref devices(PyList_New(count));
  std::vector<const void*> starts(count);
  TensorReader reader;
  Tensor tensor;
  for (Py_ssize_t i = 0; devices && i < count; ++i) {
    PyObject* object = PyTuple_GetItem(tensors.get(), i);
    const bool plain = reader.read(object, checks, tensor);
    starts[i] = plain ? static_cast<void*>(tensor.data) : object;
    PyObject* device = plain ? PyLong_FromLong(tensor.device) : Py_NewRef(Py_None);
    if (!device || PyList_SetItem(devices.get(), i, device) != 0) return nullptr;
  }
  std::ranges::sort(starts);
  const bool repeats = std::ranges::adjacent_find(starts) != starts.end();
  return devices ? PyTuple_Pack(2, devices.get(), repeats ? Py_True : Py_False) : nullptr;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

bool same_form(const Tensor& a, const Tensor& b) {
  return a.type.code == b.type.code && a.type.bits == b.type.bits && a.type.lanes == b.type.lanes &&
         a.ndim == b.ndim && std::equal(a.shape, a.shape + a.ndim, b.shape) &&
         std::equal(a.strides, a.strides + a.ndim, b.strides) &&
         // DLPack need not give torch's own stride for an extent of 0 or 1.
         std::all_of(a.shape, a.shape + a.ndim, [](int64_t extent) { return extent > 1; });
}

PyObject* like_the_one_before(PyObject*, PyObject* given) {
  const Ref tensors(PySequence_Tuple(given));
  const Py_ssize_t count = tensors ? PyTuple_Size(tensors.get()) : 0;
  Ref answers(tensors ? PyList_New(count) : nullptr);
  TensorReader reader;
  std::array<Tensor, 2> latest{};
  bool earlier_was_read = false;
  for (Py_ssize_t i = 0; answers && i < count; ++i) {
    const bool read =
        reader.read(PyTuple_GetItem(tensors.get(), i), TensorReader::Checks::none, latest[i % 2]);
    const bool alike = read && earlier_was_read && same_form(latest[0], latest[1]);
    PyList_SetItem(answers.get(), i, PyBool_FromLong(alike));
    earlier_was_read = read;
  }
  return answers.release();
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
                           {"survey_tensors", as_method(survey_tensors), METH_FASTCALL, nullptr},
                           {"like_the_one_before", like_the_one_before, METH_O, nullptr},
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
    const Ref begin = call(storage.get(), torch.data_ptr);
    const Ref bytes = begin ? call(storage.get(), torch.nbytes) : nullptr;
    if (!bytes) return false;
    storage_begin_ = PyLong_AsSize_t(begin.get());
    storage_bytes_ = PyLong_AsSize_t(bytes.get());
    if (PyErr_Occurred()) return false;
    storage_ = std::move(storage);
  }
  const size_t offset = reinterpret_cast<uintptr_t>(tensor.data) - storage_begin_;
  return tensor.span == 0 || (storage_begin_ != 0 && offset <= storage_bytes_ &&
                              tensor.span <= storage_bytes_ - offset);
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
         intern(torch.requires_grad, "requires_grad") &&
         intern(torch.untyped_storage, "untyped_storage") && intern(torch.data_ptr, "data_ptr") &&
         intern(torch.nbytes, "nbytes") && PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
