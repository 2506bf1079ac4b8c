#include "python/module.h"

#include <dlfcn.h>

#include "python/pool.h"
#include "python/transfer.h"
#include "python/views.h"
#include "python/workspace.h"

namespace pk::python {
namespace {

PyObject* loaded_library(PyObject*, PyObject*) {
  Dl_info library{};
  if (dladdr(as_slot(pk_abi_version), &library) == 0) {
    return PyErr_Format(PyExc_ImportError, "The loader cannot say where libpykernels is.");
  }
  return PyUnicode_DecodeFSDefault(library.dli_fname);
}

PyObject* device_number(PyObject*, PyObject* object) {
  int device = -1;
  return parse_device(object, device) ? PyLong_FromLong(device) : nullptr;
}

PyMethodDef functions[] = {{"loaded_library", loaded_library, METH_NOARGS, nullptr},
                           {"device_number", device_number, METH_O, nullptr},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "pykernels._native",
                          "The parts of pykernels that must be fast or speak C protocols.",
                          -1,
                          functions,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace
}  // namespace pk::python

PyMODINIT_FUNC PyInit__native() {
  using namespace pk::python;
  Ref module(PyModule_Create(&definition));
  const bool ready =
      module && PyModule_AddStringConstant(module.get(), "VERSION", PK_RELEASE) == 0 &&
      load_imports() && add_interrupts(module.get()) && add_streams(module.get()) &&
      add_pools(module.get()) && add_workspaces(module.get()) && add_buffer_type(module.get()) &&
      add_allocation(module.get()) && add_sharing(module.get()) && add_copy(module.get()) &&
      add_pairs(module.get()) && add_transfers(module.get()) && add_dlpack(module.get()) &&
      add_tensors(module.get()) && add_views(module.get()) && add_surveys(module.get()) &&
      add_trees(module.get()) && add_borrowing(module.get());
  return ready ? module.release() : nullptr;
}
