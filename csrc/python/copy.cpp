// The library's copies, between our buffers, NumPy's and CuPy's arrays, and torch's tensors.
//
// Each call turns its arrays into views while it holds the GIL (ends.h), and `run` then calls the
// library without it. The library holds our own blocks until the copy has ended, but cannot hold
// foreign memory. So if a copy may outlast the call, a Transfer keeps the foreign arrays alive.
//
// try_copy and copy_tensors take the caller's own arguments, and decline what needs Python code
// (quick_ends.h). For the others, pykernels/_copy has made the checks, such as casting rules.

#include <algorithm>

#include "python/ends.h"
#include "python/module.h"
#include "python/pairs.h"
#include "python/quick_ends.h"
#include "python/transfer.h"

namespace pk::python {
namespace {

using Role = Ends::Role;

enum class Mode : uint8_t { ordered, async };

Ends::Keep kept_by(Mode mode) {
  return mode == Mode::async ? Ends::Keep::foreign : Ends::Keep::foreign_device;
}

// Runs `call()` without the GIL. A copy that fails may have written in part, so autograd is then
// told of the write too, unless the status says that the library refused it at the start.
template <class Call>
bool write(const Ends& ends, Call call) {
  if (!ends.check_writes()) return false;
  const pk_status status = interruptibly_without_gil(call);
  if (status == PK_SUCCESS) return true;
  check(status);
  if (status == PK_ERROR_INVALID_VALUE || status == PK_ERROR_CAPTURING) return false;
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  ends.note_writes();
  PyErr_Restore(type, value, traceback);
  return false;
}

// Runs `call(stream, out)`. The result is the transfer of an async copy, else None.
template <class Call>
PyObject* run(Ends& ends, const StreamArgument& stream, Mode mode, Call call) {
  release_some_transfers();
  Ref needed = ends.take_needed();
  if (mode == Mode::ordered && !needed) {
    return none_if(write(ends, [&] { return call(stream.handle(), nullptr); }) &&
                   ends.note_writes());
  }
  Ref transfer = new_transfer(std::move(needed), mode == Mode::async);
  pk_transfer* handle = nullptr;
  if (!transfer || !write(ends, [&] { return call(stream.handle(), &handle); })) {
    return nullptr;
  }
  begin_transfer(transfer.get(), handle);
  if (mode == Mode::async && handle) ends.note_async();
  if (!ends.note_writes()) return nullptr;
  if (mode == Mode::async) return transfer.release();
  return none_if(stream.was_given() || wait_for_transfer(transfer.get(), PK_STREAM_ANY));
}

template <Mode kMode>
PyObject* run_one(Ends& ends, const StreamArgument& stream) {
  const pk_view* views = ends.views();
  return run(ends, stream, kMode, [&](pk_stream handle, pk_transfer** out) {
    return (kMode == Mode::async ? pk_copy_async : pk_copy)(views, views + 1, handle, out);
  });
}

template <Mode kMode>
PyObject* run_many(Ends& ends, size_t count, const StreamArgument& stream) {
  const pk_view* views = ends.views();
  const auto call = kMode == Mode::async ? pk_copy_many_async : pk_copy_many;
  return run(ends, stream, kMode, [&](pk_stream handle, pk_transfer** out) {
    return count == 0 ? PK_SUCCESS : call(views, views + count, count, handle, out);
  });
}

PyObject* declined() { return PyErr_Occurred() ? nullptr : Py_NewRef(Py_NotImplemented); }

template <Mode kMode>
PyObject* copy(Arguments arguments) {
  Ends ends(2, kept_by(kMode));
  StreamArgument stream;
  const bool ready = ends.add(arguments[0], Role::destination) &&
                     ends.add(arguments[1], Role::source) && stream.parse(arguments[2]);
  return ready ? run_one<kMode>(ends, stream) : nullptr;
}

template <Mode kMode>
PyObject* try_copy(Arguments arguments) {
  StreamArgument stream;
  if (!stream.parse(arguments[2])) return nullptr;
  Ends ends(2, kept_by(kMode));
  QuickEnds quick(ends, 2, stream.handle(), false);
  const bool taken = quick.add(arguments[0], Role::destination) &&
                     quick.add(arguments[1], Role::source) && quick.finish(arguments[3]);
  return taken ? run_one<kMode>(ends, stream) : declined();
}

template <Mode kMode>
PyObject* copy_many(Arguments arguments) {
  Pairs pairs;
  if (!pairs.parse(arguments)) return nullptr;
  const auto count = static_cast<size_t>(pairs.count);
  Ends ends(2 * count, kept_by(kMode));
  StreamArgument stream;
  const bool ready = ends.add_each(pairs.dsts.get(), Role::destination) &&
                     ends.add_each(pairs.srcs.get(), Role::source) && stream.parse(arguments[2]);
  return ready ? run_many<kMode>(ends, count, stream) : nullptr;
}

template <Mode kMode>
PyObject* copy_tensors(Arguments arguments) {
  static const auto kRule = intern_all("same_kind");
  Pairs pairs;
  StreamArgument stream;
  if (!pairs.parse(arguments) || !stream.parse(arguments[2])) return nullptr;
  const auto count = static_cast<size_t>(pairs.count);
  const bool prechecked = arguments[3] == Py_True;
  Ends ends(2 * count, kept_by(kMode));
  QuickEnds quick(ends, 2 * count, stream.handle(), prechecked);
  if (!quick.add_each(pairs.dsts.get(), Role::destination) ||
      !quick.add_each(pairs.srcs.get(), Role::source) || !quick.finish(kRule[0])) {
    return declined();
  }
  // pykernels.torch copies in torch's current stream, where torch itself keeps the memory safe.
  // Holding its tensors would only delay their frees.
  if (kMode == Mode::ordered && prechecked) ends.take_needed();
  return run_many<kMode>(ends, count, stream);
}

// The ends are dst, src, and then the indices that `arguments` has.
template <Mode kMode>
PyObject* run_rows(Ends& ends, Arguments arguments, const StreamArgument& given) {
  const pk_view* views = ends.views();
  constexpr bool kAsync = kMode == Mode::async;
  const bool gathers = arguments[1] == Py_None;
  const pk_view* source_rows = gathers || arguments[3] == Py_None ? nullptr : views + 3;
  return run(ends, given, kMode, [&](pk_stream stream, pk_transfer** out) {
    if (gathers)
      return (kAsync ? pk_gather_async : pk_gather)(views, views + 1, views + 2, stream, out);
    return (kAsync ? pk_scatter_async : pk_scatter)(views, views + 1, views + 2, source_rows,
                                                    stream, out);
  });
}

// The arguments are dst, its rows, src, its rows, and the stream. One end's rows may be None.
template <Mode kMode>
PyObject* copy_rows(Arguments arguments) {
  Ends ends(4, kept_by(kMode));
  if (!ends.add(arguments[0], Role::destination) || !ends.add(arguments[2], Role::source)) {
    return nullptr;
  }
  for (PyObject* rows : {arguments[1], arguments[3]}) {
    if (rows != Py_None && !ends.add(rows, Role::source)) return nullptr;
  }
  StreamArgument stream;
  return stream.parse(arguments[4]) ? run_rows<kMode>(ends, arguments, stream) : nullptr;
}

bool holds_indices(const pk_view& view) {
  constexpr int32_t kIntegers[] = {PK_INT64,  PK_INT32,  PK_INT16,  PK_INT8,
                                   PK_UINT64, PK_UINT32, PK_UINT16, PK_UINT8};
  return view.ndim == 1 && std::ranges::find(kIntegers, view.dtype) != std::end(kIntegers);
}

template <Mode kMode>
PyObject* try_copy_rows(Arguments arguments) {
  static const auto kRule = intern_all("same_kind");
  StreamArgument stream;
  if (!stream.parse(arguments[4])) return nullptr;
  Ends ends(4, kept_by(kMode));
  QuickEnds quick(ends, 2, stream.handle(), false);
  bool taken = quick.add(arguments[0], Role::destination) && quick.add(arguments[2], Role::source);
  size_t count = 2;
  for (PyObject* rows : {arguments[1], arguments[3]}) {
    if (taken && rows != Py_None)
      taken = quick.add(rows, Role::source) && holds_indices(ends.views()[count++]);
  }
  return taken && count > 2 && quick.finish(kRule[0]) ? run_rows<kMode>(ends, arguments, stream)
                                                      : declined();
}

// The arguments are the answers, the buffer, an array of one value, and the outcomes.
PyObject* try_compare(Arguments arguments) {
  Ends ends(3, Ends::Keep::foreign_device);
  const auto outcomes = static_cast<uint32_t>(PyLong_AsUnsignedLong(arguments[3]));
  if (PyErr_Occurred() || !ends.add(arguments[0], Role::destination) ||
      !ends.add(arguments[1], Role::source) || !ends.add(arguments[2], Role::source)) {
    return nullptr;
  }
  const pk_view* views = ends.views();
  const pk_status status = interruptibly_without_gil(
      [&] { return pk_compare(views, views + 1, views[2].data, outcomes, nullptr); });
  // A download needs neither kernels nor memory from the default pool.
  const bool may_download = status == PK_ERROR_NOT_SUPPORTED || status == PK_ERROR_OUT_OF_MEMORY ||
                            status == PK_ERROR_SUSPENDED;
  return may_download ? declined() : none_if(check(status));
}

PyMethodDef functions[] = {
    {"try_compare", as_method(enter<try_compare, 4>), METH_FASTCALL, nullptr},
    {"copy", as_method(enter<copy<Mode::ordered>, 3>), METH_FASTCALL, nullptr},
    {"copy_async", as_method(enter<copy<Mode::async>, 3>), METH_FASTCALL, nullptr},
    {"try_copy", as_method(enter<try_copy<Mode::ordered>, 4>), METH_FASTCALL, nullptr},
    {"try_copy_async", as_method(enter<try_copy<Mode::async>, 4>), METH_FASTCALL, nullptr},
    {"copy_many", as_method(enter<copy_many<Mode::ordered>, 3>), METH_FASTCALL, nullptr},
    {"copy_many_async", as_method(enter<copy_many<Mode::async>, 3>), METH_FASTCALL, nullptr},
    {"copy_tensors", as_method(enter<copy_tensors<Mode::ordered>, 4>), METH_FASTCALL, nullptr},
    {"copy_tensors_async", as_method(enter<copy_tensors<Mode::async>, 4>), METH_FASTCALL, nullptr},
    {"copy_rows", as_method(enter<copy_rows<Mode::ordered>, 5>), METH_FASTCALL, nullptr},
    {"copy_rows_async", as_method(enter<copy_rows<Mode::async>, 5>), METH_FASTCALL, nullptr},
    {"try_copy_rows", as_method(enter<try_copy_rows<Mode::ordered>, 5>), METH_FASTCALL, nullptr},
    {"try_copy_rows_async", as_method(enter<try_copy_rows<Mode::async>, 5>), METH_FASTCALL,
     nullptr},
    {}};

}  // namespace

bool add_copy(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
