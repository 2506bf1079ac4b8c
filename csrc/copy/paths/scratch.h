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

 private:
  pk_space space_;
  Stream& stream_;
  std::byte* data_;
};

}  // namespace pk
