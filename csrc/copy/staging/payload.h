#pragma once

#include <cstddef>

#include "copy/host/host_copy.h"
#include "copy/staging/pacing.h"
#include "copy/staging/slots.h"

namespace pk {

// What is being moved, seen as a run of bytes on the link.
class Payload {
 public:
  // Fills (upload) or empties (download) `slot`, which stands for these bytes of the run. Called
  // from several threads at once. `store` is the best way to fill it.
  virtual void on_host(std::byte* slot, size_t offset, size_t bytes, Store store) noexcept = 0;
  // Queues the same bytes' move between `slot` and the device.
  virtual void on_device(const Slot& slot, size_t offset, size_t bytes) = 0;
  // Whether a `slot` that on_host filled holds what it would put there now. Only for an upload that
  // can_compare().
  virtual bool matches(const std::byte* /*slot*/, size_t /*offset*/, size_t /*bytes*/) noexcept {
    return false;
  }
  virtual bool can_compare() const { return false; }
  // Whether on_host is only a memcpy.
  virtual bool is_plain() const { return false; }
  // Whether on_host must first get pages for the memory that it touches.
  virtual bool lacks_pages() const { return false; }
  virtual Kernels kernels() const { return Kernels::none; }
  // The most that one call of on_host gets: kSmallestPiece, or a multiple of kPieceBytes.
  virtual size_t piece_bytes() const { return kPieceBytes; }
  // Whether to start no further chunk. The first is always started.
  virtual bool stops() const { return false; }

 protected:
  ~Payload() = default;
};

}  // namespace pk
