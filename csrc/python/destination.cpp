#include "python/destination.h"

#include <bitset>

namespace pk::python {
namespace {

bool parse_space(PyObject* name, pk_space& space) {
  const size_t index = space_names.find(name);
  if (index == kNamedSpaces.size()) {
    return fail(imports.value_error, "A space is 'device', 'pinned' or 'pageable', not %R.", name);
  }
  space = kNamedSpaces[index];
  return true;
}

// The first call for a pool makes it, which can start CUDA and take gigabytes. So only that call
// releases the GIL.
bool find_default_pool(pk_space space, int device, pk_pool*& pool) {
  constexpr size_t kHostSlots = 2;
  constexpr size_t kDeviceSlots = 64;  // any further device always goes the slow way
  static std::bitset<kHostSlots + kDeviceSlots> made;
  const size_t host_slot = space == PK_PINNED ? 0 : 1;
  const size_t slot = space == PK_DEVICE ? kHostSlots + device : host_slot;
  const auto find = [&] { return pk_default_pool(space, device, &pool); };
  if (slot >= made.size()) return check_without_gil(find);
  if (made[slot]) return check(find());
  if (!check_without_gil(find)) return false;
  made[slot] = true;
  return true;
}

// Finds the workspace that this thread has entered. One that C code entered is not used, since the
// end of its scope could not mark Python's buffers as freed.
void find_workspace(Destination& to) {
  if (to.space == PK_PAGEABLE) return;
  to.may_follow_stream = to.workspace.find_attached();
  if (to.workspace.handle() && to.space == PK_DEVICE && to.device >= 0 &&
      to.device != to.workspace.device()) {
    to.workspace.drop();
  }
}

// A null result leaves the choice to the workspace or the library.
bool choose_pool(const Destination& to, pk_pool*& chosen) {
  chosen = to.pool.handle();
  if (chosen || to.shareable || to.workspace.handle() || to.follows_stream()) return true;
  int owner = to.device;
  return (to.space != PK_DEVICE || to.device >= 0 ||
          check(pk_stream_device(to.stream.handle(), &owner))) &&
         find_default_pool(to.space, owner, chosen);
}

// A call that may wait releases the GIL. If the workspace's scope ended meanwhile, pk_alloc would
// take from a default pool without our knowing. So such a call always names its source: the
// workspace, or the default pool if the stream is on another device.
bool choose_pool_to_wait_for(const Destination& to, pk_pool*& chosen) {
  if (!to.workspace.handle() || !to.follows_stream()) return true;
  int owner = -1;
  return check(pk_stream_device(to.stream.handle(), &owner)) &&
         (owner == to.workspace.device() || find_default_pool(to.space, owner, chosen));
}

pk_status take(const Destination& to, pk_pool* chosen, size_t bytes, bool may_wait, void** out) {
  if (to.shareable) {
    return may_wait ? pk_alloc_shareable(to.space, to.device, bytes, to.stream.handle(), out)
                    : PK_ERROR_NOT_READY;
  }
  if (to.workspace.handle() && !chosen && (may_wait || !to.follows_stream())) {
    return (may_wait ? pk_workspace_alloc : pk_workspace_try_alloc)(to.workspace.handle(), to.space,
                                                                    bytes, to.stream.handle(), out);
  }
  return (may_wait ? pk_alloc : pk_try_alloc)(chosen, bytes, to.stream.handle(), out);
}

// A pool of several devices allocates on the stream's device, and a default stream is on the
// current device. So while this object lives, the device that the caller named is made the current
// one.
class DeviceChoice {
 public:
  DeviceChoice() = default;
  DeviceChoice(const DeviceChoice&) = delete;
  DeviceChoice& operator=(const DeviceChoice&) = delete;
  ~DeviceChoice() {
    if (previous_ >= 0) pk_set_device(previous_);
  }

  bool begin(const Destination& to) {
    if (to.device < 0 || to.pool.devices().size() < 2) return true;
    int implied = -1;
    if (!check(pk_stream_device(to.stream.handle(), &implied))) return false;
    if (implied == to.device) return true;
    if (!to.stream.is_default()) {
      return fail(imports.value_error,
                  "This pool follows the stream, which is on device %d, not on device %d.", implied,
                  to.device);
    }
    previous_ = implied;
    return check(pk_set_device(to.device));
  }

 private:
  int previous_ = -1;
};

// An empty buffer has no block from which to learn its device later, so it is found now.
bool look_up_device(Buffer& buffer, const Destination& to) {
  if (buffer.space != PK_DEVICE || buffer.device != kDeviceNotLookedUp) return true;
  if (!check_without_gil([&] { return pk_stream_device(to.stream.handle(), &buffer.device); })) {
    return false;
  }
  if (to.pool.handle() && !to.pool.has_device(buffer.device)) buffer.device = to.pool.devices()[0];
  return true;
}

// Waits for pending frees or grows the pool. If the device is full, torch's cache is asked for
// room.
bool take_slowly(const Destination& to, pk_pool*& pool, size_t bytes, void** out) {
  if (!choose_pool_to_wait_for(to, pool)) return false;
  const auto attempt = [&] { return take(to, pool, bytes, true, out); };
  const pk_status status = interruptibly_without_gil(attempt);
  if (status != PK_ERROR_OUT_OF_MEMORY || to.space != PK_DEVICE) return check(status);
  const Ref error = last_error(status);
  const Ref again(
      error ? PyObject_CallFunction(imports.make_room, "N", PyLong_FromVoidPtr(to.stream.handle()))
            : nullptr);
  if (again.get() == Py_True) return check_without_gil(attempt);
  return again && raise_error(error);
}

bool allocate(Buffer& buffer, const Destination& to) {
  pk_pool* pool = nullptr;
  DeviceChoice choice;
  if (!choose_pool(to, pool) || !choice.begin(to)) return false;
  const auto join_scope = [&] { return !to.workspace.handle() || to.workspace.adopt(buffer); };
  if (buffer.size == 0) return look_up_device(buffer, to) && join_scope();
  const StreamArgument& stream = to.stream;
  Memory& memory = buffer.memory;
  const auto bytes = static_cast<size_t>(buffer.bytes());
  const pk_status status = take(to, pool, bytes, false, &memory.block);
  if (status == PK_ERROR_NOT_READY ? !take_slowly(to, pool, bytes, &memory.block) : !check(status))
    return false;
  if (!join_scope()) {
    if (!pool) memory.block = nullptr;  // it ends with its scope, and may be reissued by now
    return false;
  }
  buffer.data = static_cast<char*>(memory.block);
  return memory.live_on(stream);
}

}  // namespace

bool Destination::parse(const Placement& given) {
  PyObject* source = given.pool;
  if (!parse_device(given.device, device) || !stream.parse(given.stream) ||
      !(WorkspaceArgument::accepts(source) ? workspace.parse(source) : pool.parse(source))) {
    return false;
  }
  space = pool.space();
  if (given.space != Py_None && !parse_space(given.space, space)) return false;
  if (given.shareable != Py_None) {
    const int truth = PyObject_IsTrue(given.shareable);
    if (truth < 0) return false;
    shareable = truth != 0;
  }
  if (shareable) {
    return source == Py_None ||
           fail(imports.value_error, "A shareable buffer is its own allocation, in no pool.");
  }
  if (workspace.handle()) {
    device = space == PK_DEVICE ? workspace.device() : -1;
    return true;
  }
  if (!pool.handle()) {
    find_workspace(*this);
    return true;
  }
  if (space != pool.space()) {
    return fail(imports.value_error, "A buffer in the space %R cannot come from %R.", given.space,
                given.pool);
  }
  return space != PK_DEVICE || device < 0 || pool.has_device(device) ||
         fail(imports.value_error, "A buffer on device %d cannot come from %R.", device,
              given.pool);
}

PyObject* default_pool_address(PyObject*, PyObject* const* values, Py_ssize_t count) {
  pk_space space = PK_DEVICE;
  int device = -1;
  pk_pool* pool = nullptr;
  const bool found = check_argument_count(count, 2) && parse_space(values[0], space) &&
                     parse_device(values[1], device) &&
                     (space != PK_DEVICE || device >= 0 || check(pk_get_device(&device))) &&
                     find_default_pool(space, device, pool);
  return found ? PyLong_FromVoidPtr(pool) : nullptr;
}

Ref make_buffer(const Layout& layout, const Destination& to) {
  Ref buffer = new_buffer(layout, to.space, to.device < 0 ? kDeviceNotLookedUp : to.device);
  if (!buffer || !allocate(*as_buffer(buffer.get()), to)) return nullptr;
  // It refers to no other array, so it is in no cycle, and the collector need not visit it.
  PyObject_GC_UnTrack(buffer.get());
  return buffer;
}

}  // namespace pk::python
