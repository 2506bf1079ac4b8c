// The arrays of one library call, as the views that it takes.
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
  // A call that returns before its copy has ended must leave all foreign memory alive, and any
  // other call only that on a device.
  enum class Keep : uint8_t { foreign_device, foreign };
  enum class Role : uint8_t { source, destination };

  Ends(size_t count, Keep keep);

  bool add(PyObject* object, Role role);
  bool add_each(PyObject* tuple, Role role);
  // The one that `reader` has just read.
  bool add(const Tensor& tensor, const TensorReader& reader);

  // In the order added.
  const pk_view* views() const { return views_.data(); }

  // A list of what must live until the copy has ended, or null. The library holds our own blocks.
  Ref take_needed() { return std::move(needed_); }

 private:
  bool add_buffer(const Array& array);
  bool add_numpy(PyObject* object, const Array& array);
  void keep_dimensions(Array& array);
  void add_view(const Array& array, const ElementType& element);
  bool need(PyObject* object);

  // Enough that a single copy allocates nothing.
  std::array<std::byte, 512> first_bytes_;
  std::pmr::monotonic_buffer_resource memory_{first_bytes_.data(), first_bytes_.size()};
  std::pmr::vector<pk_view> views_{&memory_};
  std::pmr::vector<BufferUse> uses_{&memory_};
  std::pmr::vector<Ref> storages_{&memory_};  // which `tensor.data = ...` could drop meanwhile
  Keep keep_;
  Ref needed_;
  DtypeRun run_;
  ElementType run_element_{};
};

}  // namespace pk::python
