#include "base/file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace pk {
namespace {

constexpr int kWriteSignals[] = {SIGPIPE, SIGXFSZ};

// Leaves errno alone, since a file is often dropped on the way to reporting it.
std::pair<dev_t, ino_t> identity_of(int descriptor) {
  const int saved = errno;
  struct stat facts{};
  if (descriptor >= 0) fstat(descriptor, &facts);
  errno = saved;
  return {facts.st_dev, facts.st_ino};
}

}  // namespace

File::File(int descriptor) : descriptor_(descriptor), identity_(identity_of(descriptor)) {}

File::~File() {
  if (intact()) close(descriptor_);
}

bool File::intact() const { return *this && identity_of(descriptor_) == identity_; }

QuietWrites::QuietWrites() {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kWriteSignals) sigaddset(&blocked, signal);
  pthread_sigmask(SIG_BLOCK, &blocked, &saved_mask_);
  // Only a signal that the program has blocked can have been pending.
  const auto was_blocked = [&](int signal) { return sigismember(&saved_mask_, signal) == 1; };
  if (std::ranges::any_of(kWriteSignals, was_blocked)) sigpending(&pending_before_);
}

QuietWrites::~QuietWrites() {
  const int saved = errno;
  sigset_t pending;
  sigpending(&pending);
  for (const int signal : kWriteSignals) {
    if (sigismember(&pending, signal) != 1) continue;
    if (sigismember(&pending_before_, signal) == 1) continue;  // the program's own
    sigset_t ours;
    sigemptyset(&ours);
    sigaddset(&ours, signal);
    const timespec at_once{};
    sigtimedwait(&ours, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &saved_mask_, nullptr);
  errno = saved;
}

File File::duplicate() const {
  if (!intact()) fail(kOperatingSystem, "The program has closed the file behind this memory.");
  File copy(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
  if (!copy) fail_system("open another file");
  return copy;
}

void fail_system(const char* action) {
  const int cause = errno;
  fail(cause == ENOMEM ? PK_ERROR_OUT_OF_MEMORY : kOperatingSystem, "Cannot %s: %s.", action,
       std::generic_category().message(cause).c_str());
}

}  // namespace pk
