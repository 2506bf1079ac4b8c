#pragma once

#include <cstddef>

#include "stream/stream.h"

namespace pk {

// A temporary device or pinned block for work in one stream, freed in that stream's order.
class Scratch {
 public:
  Scratch(pk_space space, size_t bytes, Stream& stream);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return data_; }
  // For pinned memory whose work has been waited for, and that gets no more. It saves an event.
  void note_idle() { idle_ = true; }

 private:
  pk_space space_;
  Stream& stream_;
  std::byte* data_;
  bool idle_ = false;
};

}  // namespace pk
