// Makes one of the program's copies, or passes it on.
#pragma once

#include "copy.h"

namespace pk::preload {

// The program's own call, to the function that it asked for.
class Original {
 public:
  // A range of a call that is not pitched. One that is ignores the range, and is made whole.
  virtual CUresult make(size_t offset, size_t bytes) const = 0;

 protected:
  ~Original() = default;
};

CUresult take_or_pass(const Copy& copy, const Original& original);

}  // namespace pk::preload
