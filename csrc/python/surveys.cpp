// What pykernels.torch asks about a list of tensors, with no Python call for each.

#include <algorithm>
#include <array>
#include <new>
#include <vector>

#include "python/module.h"
#include "python/pairs.h"
#include "python/tensors.h"

namespace pk::python {
namespace {

bool has_repeats(std::vector<const void*>& starts) {
  std::ranges::sort(starts);
  return std::ranges::adjacent_find(starts) != starts.end();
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
  return devices ? PyTuple_Pack(2, devices.get(), has_repeats(starts) ? Py_True : Py_False)
                 : nullptr;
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

// The arguments are a list, a limit for all its bytes, and None or one for each tensor's.
PyObject* are_small(Arguments arguments) {
  const Ref tensors(PySequence_Tuple(arguments[0]));
  if (!tensors) return nullptr;
  const bool pageable_only = arguments[2] != Py_None;
  int64_t left = PyLong_AsLongLong(arguments[1]);
  const int64_t most = pageable_only ? PyLong_AsLongLong(arguments[2]) : left;
  if (PyErr_Occurred()) return nullptr;
  std::vector<const void*> starts;
  TensorReader reader;
  Tensor tensor;
  for (Py_ssize_t i = 0; i < PyTuple_Size(tensors.get()); ++i) {
    if (!reader.read(PyTuple_GetItem(tensors.get(), i), TensorReader::Checks::none, tensor))
      Py_RETURN_FALSE;
    const int64_t bytes = element_count(tensor.shape, tensor.ndim) * tensor.element.bytes;
    if (bytes > most || bytes >= left) Py_RETURN_FALSE;
    left -= bytes;
    starts.push_back(tensor.data);
    if (!pageable_only) continue;
    pk_space space = tensor.device < 0 ? PK_PAGEABLE : PK_DEVICE;
    if (space == PK_PAGEABLE && bytes != 0 && !find_host_space(tensor.data, space)) return nullptr;
    if (space != PK_PAGEABLE) Py_RETURN_FALSE;
  }
  return PyBool_FromLong(!has_repeats(starts));
}

PyMethodDef functions[] = {{"survey_tensors", as_method(survey_tensors), METH_FASTCALL, nullptr},
                           {"like_the_one_before", like_the_one_before, METH_O, nullptr},
                           {"are_small", as_method(enter<are_small, 3>), METH_FASTCALL, nullptr},
                           {}};

}  // namespace

bool add_surveys(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
