#include "python/quick_ends.h"

#include <cstring>

#include "python/cupy.h"

namespace pk::python {

QuickEnds::QuickEnds(Ends& ends, size_t count, pk_stream stream, bool prechecked)
    : ends_(ends),
      pairs_(count / 2),
      stream_(stream),
      prechecked_(prechecked),
      opaques_(ends.memory()) {
  opaques_.reserve(count);
}

bool QuickEnds::add(PyObject* object, Ends::Role role) {
  if (Array array; array.read_plain(object)) {
    opaques_.push_back({Ref(Py_NewRef(array.dtype)), {}});
    return ends_.add(object, role);
  }
  using enum TensorReader::Checks;
  if (reader_.read(object, prechecked_ ? none : values, tensor_)) {
    return add_foreign(reader_.new_owner()) &&
           (prechecked_ || role == Ends::Role::source || ends_.add_written(object));
  }
  const Ref capsule = read_cupy(object, stream_, tensor_);
  return capsule && add_foreign(capsule.get());
}

bool QuickEnds::add_foreign(PyObject* owner) {
  opaques_.push_back({nullptr, tensor_.type});
  return ends_.add(tensor_, owner);
}

bool QuickEnds::add_each(PyObject* tuple, Ends::Role role) {
  const Py_ssize_t count = PyTuple_Size(tuple);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!add(next_array(tuple, i, count), role)) return false;
  }
  return true;
}

bool QuickEnds::finish(PyObject* casting) {
  for (size_t dst = 0; dst < pairs_; ++dst) {
    const pk_view& to = ends_.views()[dst];
    const pk_view& from = ends_.views()[pairs_ + dst];
    const bool numbers = to.dtype != PK_OPAQUE && from.dtype != PK_OPAQUE;
    if (!(numbers ? allows(to, from, casting) : are_same_bytes(dst, pairs_ + dst))) return false;
  }
  return reader_.follow(stream_);
}

bool QuickEnds::are_same_bytes(size_t dst, size_t src) const {
  const Opaque& to = opaques_[dst];
  const Opaque& from = opaques_[src];
  if (to.dtype != from.dtype) return false;
  if (!to.dtype) return std::memcmp(&to.type, &from.type, sizeof to.type) == 0;
  if (!may_be_record(to.dtype.get())) return true;
  Layout layout;
  return layout.set_dtype(to.dtype.get()) && !layout.element.has_holes;
}

bool QuickEnds::allows(const pk_view& dst, const pk_view& src, PyObject* casting) {
  // Of the rules, only "no" minds the byte order, and a swap is rare enough to leave to Python.
  if (dst.byte_swapped != src.byte_swapped) return false;
  const std::pair cast{src.dtype, dst.dtype};
  static const auto kAny = intern_all("unsafe");
  if (dst.dtype == src.dtype || prechecked_ || casting == kAny[0] || cast == allowed_) return true;
  const Ref answer(
      PyObject_CallFunction(imports.allows_cast, "iiO", src.dtype, dst.dtype, casting));
  if (answer.get() != Py_True) return false;
  allowed_ = cast;
  return true;
}

}  // namespace pk::python
