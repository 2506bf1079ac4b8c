// Whole allocations from the backend, each an extent of its own: for pinned memory, direct pools
// and devices without virtual memory management.
#pragma once

#include <memory>

#include "pool/backing/backing.h"

namespace pk {

// `context` is null for pageable memory.
class SegmentSource {
 public:
  // Maps `file`, or new memory if that is null.
  virtual void* acquire(pk_space space, Context* context, size_t bytes, const File* file) = 0;
  virtual void release(pk_space space, Context* context, void* base, size_t bytes) noexcept = 0;
  // Whether a release may wait for the device.
  virtual bool may_block(pk_space space) const = 0;

 protected:
  ~SegmentSource() = default;
};

std::unique_ptr<Backing> make_segment_backing(Books& books);

}  // namespace pk
