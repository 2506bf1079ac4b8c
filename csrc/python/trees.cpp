// Takes apart the usual batches, and builds them again, with no Python call for each item.
//
// Those are nests of plain lists, tuples and dicts, around scalars and one kind of array.
// pykernels/_base/trees.py walks everything else, and offers each container that it enters here.

#include <algorithm>
#include <tuple>
#include <vector>

#include "python/array.h"
#include "python/module.h"
#include "python/pairs.h"

namespace pk::python {
namespace {

bool is_scalar(PyObject* object) {
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyUnicode_CheckExact(object) ||
         object == Py_None || PyBool_Check(object) || PyBytes_CheckExact(object) ||
         PyComplex_CheckExact(object) ||
         PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(imports.numpy_scalar));
}

bool is_sequence(PyObject* object) {
  return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

// `visit` must run no Python code, since that could change a list.
template <class Visit>
bool all_items(PyObject* sequence, Visit visit) {
  const auto get = PyList_CheckExact(sequence) ? PyList_GetItem : PyTuple_GetItem;
  for (Py_ssize_t i = 0; i < Py_SIZE(sequence); ++i) {
    if (!visit(get(sequence, i))) return false;
  }
  return true;
}

// A named tuple, for one, unless its class iterates over something else.
bool is_like_tuple(PyObject* object) {
  return PyTuple_Check(object) &&
         PyType_GetSlot(Py_TYPE(object), Py_tp_iter) == PyType_GetSlot(&PyTuple_Type, Py_tp_iter);
}

bool only_scalars(PyObject* object, int levels) {
  if (PyFloat_CheckExact(object) || PyLong_CheckExact(object)) return true;
  if (!is_sequence(object) && !is_like_tuple(object)) return is_scalar(object);
  return levels > 0 &&
         all_items(object, [&](PyObject* item) { return only_scalars(item, levels - 1); });
}

// A tree without its leaves. Each container's step comes before those of its items.
class Frame {
 public:
  enum class Kind : uint8_t { leaf, kept, list, tuple, dict };

  void add(Kind kind, Py_ssize_t items = 0) { steps_.push_back({kind, items, nullptr}); }
  void keep(PyObject* object) { steps_.push_back({Kind::kept, 0, Ref(Py_NewRef(object))}); }

  Ref around(PyObject* leaves) const {
    Cursor cursor{steps_.data(), leaves, 0};
    return build(cursor);
  }

 private:
  struct Step {
    Kind kind;
    Py_ssize_t items;
    Ref kept;
  };
  struct Cursor {
    const Step* step;
    PyObject* leaves;
    Py_ssize_t taken;
  };

  static Ref build(Cursor& cursor) {
    const Step& step = *cursor.step++;
    if (step.kind == Kind::leaf) return Ref(PySequence_GetItem(cursor.leaves, cursor.taken++));
    if (step.kind == Kind::kept) return Ref(Py_NewRef(step.kept.get()));
    if (step.kind == Kind::dict) return build_dict(cursor, step.items);
    const bool is_list = step.kind == Kind::list;
    Ref made((is_list ? PyList_New : PyTuple_New)(step.items));
    bool may_form_cycle = is_list;
    for (Py_ssize_t i = 0; made && i < step.items; ++i) {
      Ref item = build(cursor);
      if (!item) return nullptr;
      may_form_cycle |= PyObject_GC_IsTracked(item.get()) || PyDict_Check(item.get());
      (is_list ? PyList_SetItem : PyTuple_SetItem)(made.get(), i, item.release());
    }
    // The collector would keep a tuple of buffers on its lists, and many of those make it go
    // through the program's whole heap.
    if (made && !may_form_cycle) PyObject_GC_UnTrack(made.get());
    return made;
  }

  static Ref build_dict(Cursor& cursor, Py_ssize_t items) {
    Ref made(PyDict_New());
    for (Py_ssize_t i = 0; made && i < items; ++i) {
      const Ref key = build(cursor);
      const Ref value = build(cursor);
      if (!value || PyDict_SetItem(made.get(), key.get(), value.get()) != 0) return nullptr;
    }
    return made;
  }

  std::vector<Step> steps_;
};

// Runs no Python code, and makes no object that could start the collector.
struct Walk {
  PyObject* usual;  // the type of the leaves, or None for plain arrays
  size_t levels;
  PyObject* leaves;
  Frame& frame;
  std::vector<PyObject*> path{};

  // False, mostly with no error set, if the Python walk must take over.
  bool visit(PyObject* node) {
    if (is_sequence(node) || PyDict_CheckExact(node)) return enter(node);
    if (usual == Py_None ? Array().read_plain(node) : as_object(Py_TYPE(node)) == usual) {
      frame.add(Frame::Kind::leaf);
      return PyList_Size(leaves) < PK_MAX_BATCH && PyList_Append(leaves, node) == 0;
    }
    frame.keep(node);
    return is_scalar(node);
  }

  bool enter(PyObject* container) {
    if (path.size() == levels || std::ranges::count(path, container) != 0) return false;
    path.push_back(container);
    const bool visited = is_sequence(container) ? visit_sequence(container) : visit_dict(container);
    path.pop_back();
    return visited;
  }

  bool visit_sequence(PyObject* items) {
    frame.add(PyList_CheckExact(items) ? Frame::Kind::list : Frame::Kind::tuple, Py_SIZE(items));
    return all_items(items, [&](PyObject* item) { return visit(item); });
  }

  bool visit_dict(PyObject* dict) {
    frame.add(Frame::Kind::dict, PyDict_Size(dict));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
      frame.keep(key);
      if (!visit(value)) return false;
    }
    return true;
  }
};

Frame* frame_in(PyObject* capsule) {
  return static_cast<Frame*>(PyCapsule_GetPointer(capsule, nullptr));
}

PyObject* rebuild(PyObject* capsule, PyObject* leaves) {
  return frame_in(capsule)->around(leaves).release();
}

PyMethodDef rebuild_method = {"rebuild", rebuild, METH_O, nullptr};

PyObject* take_apart(Arguments arguments) {
  const size_t levels = PyLong_AsSize_t(arguments[2]);
  const Ref leaves(PyErr_Occurred() ? nullptr : PyList_New(0));
  if (!leaves) return nullptr;
  auto frame = std::make_unique<Frame>();
  if (!Walk{arguments[0], levels, leaves.get(), *frame}.visit(arguments[1])) {
    return none_if(!PyErr_Occurred());
  }
  const Ref owner(PyCapsule_New(frame.get(), nullptr, [](PyObject* it) { delete frame_in(it); }));
  if (!owner) return nullptr;
  std::ignore = frame.release();
  const Ref function(PyCFunction_New(&rebuild_method, owner.get()));
  return function ? PyTuple_Pack(2, leaves.get(), function.get()) : nullptr;
}

PyObject* holds_only_scalars(PyObject*, PyObject* object) {
  return PyBool_FromLong(only_scalars(object, PK_MAX_DIMS));
}

PyMethodDef functions[] = {{"take_apart", as_method(enter<take_apart, 3>), METH_FASTCALL, nullptr},
                           {"only_scalars", holds_only_scalars, METH_O, nullptr},
                           {}};

}  // namespace

bool add_trees(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace pk::python
