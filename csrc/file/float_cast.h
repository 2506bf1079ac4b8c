// A cast of the floats that are read from a file, which notes whether any has overflowed.
#pragma once

#include <atomic>
#include <cstddef>

#include "copy/host/host_copy.h"
#include "copy/host/run.h"

namespace pk {

class FloatCast {
 public:
  // Throws unless both are real floating types.
  FloatCast(int32_t to, int32_t from);

  size_t file_item() const { return from_.bytes; }
  // The size of some whole elements at the other end.
  size_t in_file(size_t memory_bytes) const { return memory_bytes / to_.bytes * from_.bytes; }
  size_t in_memory(size_t file_bytes) const { return file_bytes / from_.bytes * to_.bytes; }

  // For several threads at once. With a null `dst` the values are only checked.
  void convert(std::byte* dst, const std::byte* src, size_t file_bytes, Store store) noexcept;
  // Whether a finite value has become infinite.
  bool overflowed() const { return overflowed_; }

 private:
  bool has_overflow(const std::byte* results, const std::byte* src, size_t count) const noexcept;

  Element to_, from_;
  RunFunction run_;
  std::atomic<bool> overflowed_{false};
};

}  // namespace pk
