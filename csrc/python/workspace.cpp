#include "python/workspace.h"

#include <algorithm>
#include <array>
#include <new>
#include <vector>

namespace pk::python {

struct Workspace {
  struct State {
    std::vector<Buffer*> buffers;  // of the open scopes; null once released
    std::vector<size_t> scopes;    // where each begins among those
    std::array<BufferUse, 2> lent;
  };

  PyObject base;
  PyObject* owner;    // the handle ends with this object; null once closed
  PyObject* lenders;  // the owners of any foreign memory that was lent as an arena
  pk_workspace* handle;
  State* state;
  Workspace* next_open;
  uint64_t changes;  // odd while a scope is being opened or ended
  unsigned long thread;
  int device;

  bool changing() const { return changes % 2 != 0; }
  bool check_open() const {
    return owner || fail(imports.value_error, "The workspace has been closed.");
  }
  bool check_in_scope() const {
    if (changing()) {
      return fail(imports.value_error,
                  "Another thread is opening or ending the workspace's scope.");
    }
    return !state->scopes.empty() ||
           fail(imports.value_error, "The workspace has no open scope: use it in a `with`.");
  }
};

namespace {

PyTypeObject* workspace_type;
Workspace* first_open;  // the list of those with an open scope, which holds a reference to each

Workspace* as_workspace(PyObject* object) { return reinterpret_cast<Workspace*>(object); }

// Makes sure that the next push_back cannot fail.
template <class T>
bool make_room(std::vector<T>& items) {
  try {
    if (items.size() == items.capacity()) items.reserve(2 * items.size() + 1);
    return true;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
    return false;
  }
}

PyObject* workspace_new(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject* owner = nullptr;
  PyObject* address = nullptr;
  int device = -1;
  std::array<PyObject*, 2> lent{};
  if (!PyArg_ParseTuple(args, "OOi|O!O!", &owner, &address, &device, buffer_class, lent.data(),
                        buffer_class, &lent[1])) {
    return nullptr;
  }
  Ref object(PyType_GenericAlloc(type, 0));
  if (!object) return nullptr;
  Workspace* self = as_workspace(object.get());
  self->state = new (std::nothrow) Workspace::State;
  if (!self->state) return PyErr_NoMemory();
  self->owner = Py_NewRef(owner);
  self->handle = static_cast<pk_workspace*>(PyLong_AsVoidPtr(address));
  self->device = device;
  std::array<PyObject*, 2> lenders{Py_None, Py_None};
  for (size_t i = 0; i < lent.size() && lent[i]; ++i) {
    BufferUse& use = self->state->lent[i];
    if (!use.begin(as_buffer(lent[i]))) return nullptr;
    if (use.memory().owner) lenders[i] = use.memory().owner;
  }
  if (lent[0]) self->lenders = PyTuple_Pack(2, lenders[0], lenders[1]);
  return PyErr_Occurred() ? nullptr : object.release();
}

// The handle goes first: its end waits for the work on lent memory, which must be valid until then.
void release(Workspace* self) {
  Py_CLEAR(self->owner);
  Py_CLEAR(self->lenders);
  if (!self->state) return;
  const std::array<BufferUse, 2> ended = std::move(self->state->lent);
}

void workspace_dealloc(Workspace* self) {
  release(self);
  delete self->state;
  free_instance(as_object(self));
}

PyObject* workspace_close(Workspace* self, PyObject*) {
  if (self->changing() || !self->state->scopes.empty()) {
    return PyErr_Format(imports.value_error, "Cannot close a workspace inside its `with`.");
  }
  release(self);
  Py_RETURN_NONE;
}

PyObject* enter(Workspace* self, PyObject*) {
  auto& [buffers, scopes, lent] = *self->state;
  const unsigned long thread = PyThread_get_thread_ident();
  if (self->changing() || (!scopes.empty() && self->thread != thread)) {
    return PyErr_Format(imports.value_error,
                        "Another thread is inside this workspace's `with`. "
                        "Use attached() there, or a clone().");
  }
  if (!self->check_open() || !make_room(scopes)) return nullptr;
  ++self->changes;
  const bool entered = check(without_gil([&] { return pk_workspace_enter(self->handle); }));
  ++self->changes;
  if (!entered) return nullptr;
  if (scopes.empty()) {
    Py_INCREF(as_object(self));
    self->next_open = std::exchange(first_open, self);
  }
  self->thread = thread;
  scopes.push_back(buffers.size());
  return Py_NewRef(as_object(self));
}

void end_buffer(Buffer& buffer) {
  Memory& memory = buffer.memory;
  buffer.outlived = !buffer.freed;
  // Another thread may be using it, or be calling the callbacks of its weak references before it
  // goes. That thread cannot free the block, since the address may be reissued by then.
  const bool dying = Py_REFCNT(as_object(&buffer)) == 0;
  if (memory.block && (dying || memory.users != 0)) {
    Claim& claim = buffer.lifelong_claim;
    if (!dying && !claim.hold && !claim.take(buffer, PK_STREAM_ANY)) PyErr_Clear();
    memory.free_block();
    memory.block_is_freed = true;
  }
  memory.workspace = nullptr;
  if (dying) return;
  const Ref keep(Py_NewRef(as_object(&buffer)));
  buffer.free();
}

PyObject* leave(Workspace* self, PyObject*) {
  if (!self->check_in_scope()) return nullptr;
  auto& [buffers, scopes, lent] = *self->state;
  ++self->changes;
  while (buffers.size() > scopes.back()) {
    Buffer* buffer = buffers.back();
    buffers.pop_back();
    if (buffer) end_buffer(*buffer);
  }
  const bool left = check_without_gil([&] { return pk_workspace_leave(self->handle); });
  ++self->changes;
  scopes.pop_back();
  if (scopes.empty()) {
    Workspace** link = &first_open;
    while (*link != self) link = &(*link)->next_open;
    *link = self->next_open;
    Py_DECREF(as_object(self));
  }
  return none_if(left);
}

Workspace* find_open(const pk_workspace* handle) {
  Workspace* found = first_open;
  while (found && found->handle != handle) found = found->next_open;
  return found;
}

PyObject* current(PyObject*, PyObject*) {
  Workspace* found = find_open(pk_workspace_current());
  return Py_NewRef(found ? as_object(found) : Py_None);
}

PyObject* get_handle(Workspace* self, void*) {
  return self->check_open() ? Py_NewRef(self->owner) : nullptr;
}
PyObject* get_closed(Workspace* self, void*) { return PyBool_FromLong(self->owner == nullptr); }
PyObject* get_device(Workspace* self, void*) { return PyLong_FromLong(self->device); }

PyMethodDef methods[] = {
    {"__enter__", as_method(enter), METH_NOARGS, "__enter__($self, /)\n--\n\nOpen a scope."},
    {"__exit__", as_method(leave), METH_VARARGS,
     "__exit__($self, /, *exception)\n--\n\nEnd the innermost scope."},
    {"_close", as_method(workspace_close), METH_NOARGS, nullptr},
    {}};

PyGetSetDef properties[] = {
    {"device", reinterpret_cast<getter>(get_device), nullptr, "The device's number.", nullptr},
    {"_handle", reinterpret_cast<getter>(get_handle), nullptr, nullptr, nullptr},
    {"_closed", reinterpret_cast<getter>(get_closed), nullptr, nullptr, nullptr},
    {}};

PyType_Slot slots[] = {{Py_tp_new, as_slot(workspace_new)},
                       {Py_tp_dealloc, as_slot(workspace_dealloc)},
                       {Py_tp_methods, methods},
                       {Py_tp_getset, properties},
                       {}};

PyType_Spec spec = {"pykernels._native.Workspace", sizeof(Workspace), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

PyMethodDef functions[] = {{"current_workspace", current, METH_NOARGS, nullptr}, {}};

}  // namespace

bool WorkspaceArgument::accepts(PyObject* object) {
  return object != Py_None && PyObject_TypeCheck(object, workspace_type);
}

void WorkspaceArgument::take(Workspace* workspace) {
  object_.reset(Py_NewRef(as_object(workspace)));
  owner_.reset(Py_NewRef(workspace->owner));
  handle_ = workspace->handle;
  changes_ = workspace->changes;
}

bool WorkspaceArgument::parse(PyObject* object) {
  Workspace* workspace = as_workspace(object);
  if (!workspace->check_open() || !workspace->check_in_scope()) return false;
  take(workspace);
  return true;
}

bool WorkspaceArgument::find_attached() {
  const pk_workspace* attached = pk_workspace_current();
  if (!attached) return true;
  Workspace* found = find_open(attached);
  if (!found || found->changing()) return false;
  take(found);
  return true;
}

int WorkspaceArgument::device() const { return as_workspace(object_.get())->device; }

bool WorkspaceArgument::adopt(Buffer& buffer) const {
  Workspace* workspace = as_workspace(object_.get());
  std::vector<Buffer*>& buffers = workspace->state->buffers;
  if (workspace->changes != changes_) {
    return fail(imports.value_error, "The workspace's scope changed during the allocation.");
  }
  if (!make_room(buffers)) return false;
  buffer.memory.workspace = workspace;
  buffer.memory.place_in_workspace = buffers.size();
  buffers.push_back(&buffer);
  return true;
}

void leave_scope(Memory& memory) {
  std::exchange(memory.workspace, nullptr)->state->buffers[memory.place_in_workspace] = nullptr;
}

PyObject* lenders_of(const Workspace* workspace) {
  return workspace ? workspace->lenders : nullptr;
}

bool add_workspaces(PyObject* module) {
  workspace_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return workspace_type && PyModule_AddType(module, workspace_type) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace pk::python
