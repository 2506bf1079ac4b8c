// The native base of pykernels.Workspace, which frees the buffers of a scope when that ends.
//
// The library reissues an arena's addresses once its scope has ended, so no Python buffer may then
// still refer to them. Each workspace therefore lists the buffers of its open scopes, without
// owning them. A buffer that is released takes itself off the list, and the scope's end frees the
// rest.
//
// The GIL guards everything, but is released while a scope opens or ends and during a slow
// allocation. A counter of such changes lets an allocation notice that its scope is no longer
// there.
#pragma once

#include "python/buffer.h"

namespace pk::python {

// The workspace that a new buffer comes from, for the length of one call.
class WorkspaceArgument {
 public:
  static bool accepts(PyObject* object);
  bool parse(PyObject* object);
  // Takes the thread's attached workspace. False if there is one that Python did not enter.
  bool find_attached();
  void drop() { *this = {}; }

  // Null if there is none, and then the rest mean nothing.
  pk_workspace* handle() const { return handle_; }
  int device() const;
  // Puts a new buffer in the scope that was open at the start of the call, unless that has changed.
  bool adopt(Buffer& buffer) const;

 private:
  void take(Workspace* workspace);

  Ref object_;
  Ref owner_;
  pk_workspace* handle_ = nullptr;
  uint64_t changes_ = 0;
};

// For a buffer's memory that is being released.
void leave_scope(Memory& memory);
// What keeps the foreign memory under the workspace alive, or null.
PyObject* lenders_of(const Workspace* workspace);

bool add_workspaces(PyObject* module);

}  // namespace pk::python
