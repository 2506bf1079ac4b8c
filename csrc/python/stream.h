// The native base of pykernels.Stream, and the reading of `stream` arguments.
#pragma once

#include "python/support.h"

namespace pk::python {

struct Stream;

// A `stream` argument for the length of one call. If it is a pykernels.Stream, a close() on
// another thread takes effect only when this is gone.
class StreamArgument {
 public:
  StreamArgument() = default;
  StreamArgument(const StreamArgument&) = delete;
  StreamArgument& operator=(const StreamArgument&) = delete;
  ~StreamArgument();

  // `object` must outlive this.
  bool parse(PyObject* object);

  pk_stream handle() const { return handle_; }

  bool was_given() const { return given_; }

  // A default stream has no owner, and no device of its own.
  bool is_default() const;

  // An integer other than the legacy stream's: nothing says how long that stream will live.
  bool is_bare_handle() const {
    return !ours_ && !foreign_owner_ && reinterpret_cast<uintptr_t>(handle_) > 1;
  }

  // Another library's stream object, whose death would destroy the handle; else null.
  PyObject* foreign_owner() const { return foreign_owner_; }

 private:
  pk_stream handle_ = nullptr;
  bool given_ = false;
  Stream* ours_ = nullptr;
  PyObject* foreign_owner_ = nullptr;
};

bool add_streams(PyObject* module);

}  // namespace pk::python
