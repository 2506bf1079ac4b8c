// The recording that PYKERNELS_TRACE asks for. docs/reference/formats.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/file.h"
#include "base/lock.h"
#include "pykernels.h"

namespace pk {

class Trace {
 public:
  // The process's recording, or nullptr if none was asked for. Throws if it cannot be written.
  static Trace* find();

  // Returns the block's id.
  uint64_t allocated(size_t bytes, pk_space space, int device) noexcept;
  void freed(uint64_t id, size_t bytes, pk_space space, int device) noexcept;
  // Writes what is buffered, and from then on each line at once.
  void stop_buffering() noexcept;

 private:
  void start();
  bool open_file(bool with_pid) noexcept;
  void follow_fork() noexcept;
  void append(const char* op, uint64_t id, size_t bytes, pk_space space, int device) noexcept;
  void flush() noexcept;

  Lock lock_;
  std::string path_;
  std::string buffer_;
  File file_;
  uint32_t generation_ = 0;
  uint64_t last_id_ = 0;
  uint64_t inherited_ = 0;  // ids up to this one are the parent's
  bool started_ = false;
  bool buffering_ = true;
};

}  // namespace pk
