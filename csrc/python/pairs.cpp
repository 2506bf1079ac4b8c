// Tells pykernels/_copy which ends can go straight to a native copy, without a Python call for
// each.
//
// An end is *plain* if it is a NumPy array that is not masked, or one of our buffers other than
// over another library's device memory.

#include "python/pairs.h"

#include "python/array.h"
#include "python/module.h"

namespace pk::python {
namespace {

// Asks a Python function about pairs of dtypes, once for each run of equal pairs.
class DtypeJudge {
 public:
  explicit DtypeJudge(PyObject* function) : function_(function) {}

  // 1, 0, or -1 for an error.
  int accepts(PyObject* from, PyObject* to) {
    if (from == to && !may_be_record(to)) return 1;
    const Ref source(Py_NewRef(from));
    const Ref target(Py_NewRef(to));
    if (sources_.continues(from) && targets_.continues(to)) return answer_;
    const Ref answer(PyObject_CallFunctionObjArgs(function_, from, to, nullptr));
    sources_.restart(from);
    targets_.restart(to);
    return answer_ = answer ? PyObject_IsTrue(answer.get()) : -1;
  }

 private:
  PyObject* function_;
  DtypeRun sources_;
  DtypeRun targets_;
  int answer_ = 0;
};

PyObject* special_pairs(Arguments arguments) {
  Pairs pairs;
  DtypeJudge judge(arguments[2]);
  Ref indices(PyList_New(0));
  if (!indices || !pairs.parse(arguments)) return nullptr;
  for (Py_ssize_t i = 0; i < pairs.count; ++i) {
    Array dst;
    Array src;
    const bool plain = dst.read_plain(PyTuple_GetItem(pairs.dsts.get(), i)) &&
                       src.read_plain(PyTuple_GetItem(pairs.srcs.get(), i));
    const int accepted = plain ? judge.accepts(src.dtype, dst.dtype) : 0;
    if (accepted > 0) continue;
    const Ref index(accepted == 0 ? PyLong_FromSsize_t(i) : nullptr);
    if (!index || PyList_Append(indices.get(), index.get()) != 0) return nullptr;
  }
  return indices.release();
}

PyMethodDef functions[] = {
    {"special_pairs", as_method(enter<special_pairs, 3>), METH_FASTCALL, nullptr}, {}};

}  // namespace

bool add_pairs(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
