// Chooses where a new buffer's memory comes from, and takes it.
//
// The source is the first of these that applies: an allocation of its own, if it is to be
// shareable; the pool or workspace that the caller named; the workspace that this thread has
// entered; and the default pool of the space and device.
//
// An allocation is first tried with the GIL held, by a library call that never waits. Only if that
// finds no idle memory is the GIL released, and then another thread can end the workspace's scope.
#pragma once

#include "python/buffer.h"
#include "python/names.h"
#include "python/pool.h"
#include "python/workspace.h"

namespace pk::python {

inline Names<3> space_names{{"device", "pinned", "pageable"}};
inline constexpr std::array kNamedSpaces = {PK_DEVICE, PK_PINNED, PK_PAGEABLE};

// Borrowed.
inline PyObject* name_of(pk_space space) {
  return space_names.interned[std::ranges::find(kNamedSpaces, space) - kNamedSpaces.begin()];
}

// The arguments of `empty` that have a say in it, as Python objects. Any may be None.
struct Placement {
  PyObject *space, *device, *stream, *pool, *shareable;
};

struct Destination {
  StreamArgument stream;
  PoolArgument pool;
  WorkspaceArgument workspace;
  pk_space space = PK_DEVICE;
  int device = -1;  // -1 unless the caller, or the workspace that the caller gave, has named one
  bool shareable = false;
  // Whether pk_alloc may be given no pool. It then picks the entered workspace, or the default pool
  // of the stream's device.
  bool may_follow_stream = true;

  bool parse(const Placement& given);
  bool follows_stream() const { return space == PK_DEVICE && device < 0 && may_follow_stream; }
};

Ref make_buffer(const Layout& layout, const Destination& to);

// _native.default_pool_address(space, device).
PyObject* default_pool_address(PyObject* module, PyObject* const* values, Py_ssize_t count);

}  // namespace pk::python
