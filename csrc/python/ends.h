// The arrays of one library call, as the views that it takes.
//
// Another thread can reshape or free an array once the GIL is released. So each shape is copied
// here, and each of our buffers is marked as in use.
#pragma once

#include <array>
#include <memory_resource>
#include <vector>

#include "python/array.h"
#include "python/tensors.h"

namespace pk::python {

// The views stay valid without the GIL, for as long as this and the arrays live. It throws
// std::bad_alloc.
class Ends {
 public:
  // Which foreign memory must be kept alive after the call returns. An asynchronous copy needs all
  // of it. Any other has finished with host memory by then, and needs only that on a device.
  enum class Keep : uint8_t { foreign_device, foreign };
  enum class Role : uint8_t { source, destination };

  Ends(size_t count, Keep keep);

  bool add(PyObject* object, Role role);
  bool add_each(PyObject* tuple, Role role);
  // `owner` keeps its memory alive, and may be null if the one before had the same.
  bool add(const Tensor& tensor, PyObject* owner);

  // For a torch tensor that the call writes, and that autograd may know of.
  bool add_written(PyObject* tensor) { return append(written_, tensor); }
  // These go before and after the write, as torch's own in-place calls have them.
  bool check_writes() const { return !written_ || check_writable(written_.get()); }
  bool note_writes() const {
    return !written_ ||
           Ref(PyObject_CallFunctionObjArgs(write_hooks.after, written_.get(), nullptr));
  }
  // For an asynchronous copy that has been started.
  void note_async() const {
    for (const BufferUse& use : uses_) use.memory().copied_async = true;
  }

  // Lives as long as this does.
  std::pmr::memory_resource* memory() { return &memory_; }

  // In the order added.
  const pk_view* views() const { return views_.data(); }

  // A list of what must live until the copy has ended, or null. The library holds our own blocks.
  Ref take_needed() { return std::move(needed_); }

 private:
  bool add_buffer(const Array& array, Role role);
  bool add_numpy(PyObject* object, const Array& array);
  void keep_dimensions(Array& array);
  void add_view(const Array& array, const ElementType& element);
  bool need(PyObject* object) { return append(needed_, object); }
  static bool append(Ref& list, PyObject* object);

  // Enough that a single copy allocates nothing.
  std::array<std::byte, 768> first_bytes_;
  std::pmr::monotonic_buffer_resource memory_{first_bytes_.data(), first_bytes_.size()};
  std::pmr::vector<pk_view> views_{&memory_};
  std::pmr::vector<BufferUse> uses_{&memory_};
  std::pmr::vector<Ref> storages_{&memory_};  // which `tensor.data = ...` could drop meanwhile
  Keep keep_;
  Ref needed_;
  Ref written_;
  DtypeRun run_;
  ElementType run_element_{};
};

}  // namespace pk::python
