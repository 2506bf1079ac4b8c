#pragma once

#include "backend/backend.h"

namespace pk {

// The loan of a non-blocking stream that no caller knows. When it goes back it must be idle,
// or have only work left that waits for nothing but the link.
class PrivateStream {
 public:
  explicit PrivateStream(Context& context);
  ~PrivateStream();
  PrivateStream(const PrivateStream&) = delete;
  PrivateStream& operator=(const PrivateStream&) = delete;

  StreamHandle handle() const { return handle_; }

  // Waits for it after a failure. A wait that fails too means a dead device, which runs nothing.
  void drain() const noexcept;

 private:
  Context& context_;
  StreamHandle handle_;
};

}  // namespace pk
