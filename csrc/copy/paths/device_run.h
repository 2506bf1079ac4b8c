// Spans of device memory that cross the link one after another, as one run of bytes.
#pragma once

#include <algorithm>
#include <vector>

#include "copy/layout/route.h"
#include "copy/staging/slots.h"

namespace pk {

class DeviceRun {
 public:
  DeviceRun(Context& context, Direction direction) : context_(context), direction_(direction) {}

  // Returns where in the run it begins.
  size_t add(Span span);
  size_t small_spans() const { return small_spans_; }
  // Kernels, which the context must have, will scatter or gather those.
  void use_kernels() { kernels_ = true; }

  size_t bytes() const { return bytes_; }
  Kernels kernels() const;
  size_t index_at(size_t offset) const {
    return static_cast<size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin()) - 1;
  }

  // Calls visit(index, offset in that span, offset from `offset`, bytes) for each span's part.
  template <class Visit>
  void for_each_part(size_t offset, size_t bytes, Visit visit) const {
    for (size_t i = index_at(offset); i < starts_.size() && starts_[i] < offset + bytes; ++i) {
      const size_t begin = std::max(starts_[i], offset);
      const size_t end = std::min(starts_[i] + spans_[i].bytes, offset + bytes);
      if (begin < end) visit(i, begin - starts_[i], begin - offset, end - begin);
    }
  }

  // As Payload::on_device.
  void queue(const Slot& slot, size_t offset, size_t bytes) const;

 private:
  Context& context_;
  Direction direction_;
  std::vector<Span> spans_;
  std::vector<size_t> starts_;
  size_t bytes_ = 0;
  size_t small_spans_ = 0;
  bool kernels_ = false;
};

}  // namespace pk
