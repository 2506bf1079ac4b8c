#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "pykernels.h"

namespace pk {

// Owns a file descriptor, or none. A program may close all descriptors, as daemons and forked
// children do, and open files of its own at their numbers. So this remembers which file it had.
class File {
 public:
  File() = default;
  explicit File(int descriptor);
  File(File&& other) noexcept
      : descriptor_(other.detach()), identity_(std::move(other.identity_)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(identity_, other.identity_);
    return *this;
  }
  ~File();

  explicit operator bool() const { return descriptor_ >= 0; }
  // Whether the descriptor is still open, and on the same file.
  bool intact() const;
  int get() const { return descriptor_; }
  int detach() { return std::exchange(descriptor_, -1); }
  File duplicate() const;

 private:
  int descriptor_ = -1;
  std::pair<dev_t, ino_t> identity_{};
};

// While it lives, a write on this thread to a pipe with no reader, or past the limit on a file's
// size, only fails. Otherwise its signal would end the program.
class QuietWrites {
 public:
  QuietWrites();
  ~QuietWrites();
  QuietWrites(const QuietWrites&) = delete;
  QuietWrites& operator=(const QuietWrites&) = delete;

 private:
  sigset_t saved_mask_{};
  sigset_t pending_before_{};
};

inline constexpr pk_status kOperatingSystem = PK_ERROR_FILE;

// Throws for errno. `action` completes "Cannot ...".
[[noreturn]] void fail_system(const char* action);

}  // namespace pk
