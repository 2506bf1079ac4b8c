#include "python/dlpack.h"

#include <cstdlib>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

#include "python/module.h"

namespace pk::python {
namespace {

using Legacy = DLManagedTensor;
using Versioned = DLManagedTensorVersioned;

template <class Managed>
constexpr const char* kName = std::is_same_v<Managed, Legacy> ? "dltensor" : "dltensor_versioned";

// The version that our exports claim is fixed here, whichever dlpack.h the build has found.
constexpr DLPackVersion kVersion = {1, 1};  // the first with float8
static_assert(DLPACK_MAJOR_VERSION == kVersion.major, "another major version has other layouts");

template <class Managed>
struct Export {
  Managed managed{};
  Claim claim{};
  int64_t shape[PK_MAX_DIMS];
  int64_t strides[PK_MAX_DIMS];
};

template <class Managed>
void delete_export(Managed* managed) {
  const std::unique_ptr<Export<Managed>> state(static_cast<Export<Managed>*>(managed->manager_ctx));
  state->claim.release();
}

// A consumer renames the capsule when it takes over the duty to call the deleter.
template <class Managed>
void destroy_capsule(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kName<Managed>)) {
    delete_export(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName<Managed>)));
  }
}

// `tensor` comes with its device and type set.
template <class Managed>
PyObject* make_capsule(Buffer* buffer, DLTensor tensor, uint64_t flags, pk_stream consumer) {
  std::unique_ptr<Export<Managed>> state(new (std::nothrow) Export<Managed>);
  if (!state) return PyErr_NoMemory();
  for (int i = 0; i < buffer->ndim; ++i) {
    if (buffer->shape[i] > 1 && buffer->strides[i] % buffer->element.bytes != 0) {
      return PyErr_Format(imports.buffer_error, "DLPack needs strides of whole elements.");
    }
    state->shape[i] = buffer->shape[i];
    state->strides[i] = buffer->strides[i] / buffer->element.bytes;
    // torch aborts on any negative stride, even one that no element is reached by.
    if (buffer->shape[i] == 1 || buffer->size == 0) state->strides[i] = std::abs(state->strides[i]);
  }
  tensor.data = buffer->size == 0 ? nullptr : buffer->data;
  tensor.ndim = buffer->ndim;
  tensor.shape = state->shape;
  tensor.strides = state->strides;

  Managed& managed = state->managed;
  managed.dl_tensor = tensor;
  managed.manager_ctx = state.get();
  managed.deleter = delete_export<Managed>;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    managed.version = kVersion;
    managed.flags = flags;
  }
  if (!state->claim.take(*buffer, consumer)) return nullptr;
  Managed* owned = &state.release()->managed;
  PyObject* capsule = PyCapsule_New(owned, kName<Managed>, destroy_capsule<Managed>);
  if (!capsule) delete_export(owned);
  return capsule;
}

PyObject* describe(const DLTensor& tensor, PyObject* readonly) {
  const uint64_t address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  return Py_BuildValue(
      "KNN(iii)O", static_cast<unsigned long long>(address), make_tuple(tensor.shape, tensor.ndim),
      tensor.strides ? make_tuple(tensor.strides, tensor.ndim) : Py_NewRef(Py_None),
      tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes, readonly);
}

// The capsule keeps its name, so it stays the tensor's owner and calls the deleter when it dies.
PyObject* read_dlpack(PyObject*, PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kName<Legacy>)) {
    return describe(static_cast<Legacy*>(PyCapsule_GetPointer(capsule, kName<Legacy>))->dl_tensor,
                    Py_None);
  }
  if (!PyCapsule_IsValid(capsule, kName<Versioned>)) {
    return PyErr_Format(imports.buffer_error, "%R is not an unused DLPack capsule.", capsule);
  }
  const auto* managed = static_cast<Versioned*>(PyCapsule_GetPointer(capsule, kName<Versioned>));
  if (managed->version.major != kVersion.major) {
    return PyErr_Format(imports.buffer_error, "DLPack version %u is not supported.",
                        managed->version.major);
  }
  const bool readonly = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return describe(managed->dl_tensor, readonly ? Py_True : Py_False);
}

PyMethodDef functions[] = {{"read_dlpack", read_dlpack, METH_O, nullptr}, {}};

}  // namespace

PyObject* Capsule::make(Buffer& buffer, pk_stream consumer) const {
  DLTensor tensor{};
  tensor.device = place;
  tensor.dtype = type;
  const uint64_t flags = (buffer.readonly ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                         (copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  if (versioned) return make_capsule<Versioned>(&buffer, tensor, flags, consumer);
  if (buffer.readonly) {
    return PyErr_Format(imports.buffer_error, "DLPack before 1.0 cannot mark memory read-only.");
  }
  return make_capsule<Legacy>(&buffer, tensor, flags, consumer);
}

bool find_dlpack_type(PyObject* dtype, DLDataType& type) {
  const Ref element(PyObject_CallFunctionObjArgs(imports.dlpack_element, dtype, nullptr));
  return element && PyArg_ParseTuple(element.get(), "bbH", &type.code, &type.bits, &type.lanes);
}

bool set_dtype_from(Layout& layout, DLDataType type) {
  // Arrays come in runs of one type. The reference is kept for the life of the process.
  static PyObject* latest_spec = nullptr;
  static DLDataType latest{};
  if (!latest_spec || std::memcmp(&type, &latest, sizeof type) != 0) {
    PyObject* spec =
        PyObject_CallFunction(imports.dlpack_dtype, "((iii))", type.code, type.bits, type.lanes);
    if (!spec) return false;
    latest = type;
    Py_XDECREF(std::exchange(latest_spec, spec));
  }
  return layout.set_dtype(Ref(Py_NewRef(latest_spec)).get());
}

bool add_dlpack(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
