#include "file/descriptors.h"

#include <fcntl.h>

#include <cstdio>

namespace pk {
namespace {

// Unlike dup, this gives an open file of its own, with its own read-ahead.
File reopen(int descriptor) {
  const int flags = fcntl(descriptor, F_GETFL);
  if (flags < 0 || (flags & O_ACCMODE) == O_WRONLY || (flags & O_PATH) != 0) return {};
  std::array<char, 32> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", descriptor);
  File file(open(path.data(), O_RDONLY | O_CLOEXEC | (flags & O_DIRECT)));
  if (file) posix_fadvise(file.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  return file;
}

}  // namespace

Descriptors::Lease::Lease(Descriptors& all) noexcept : descriptor_(all.original_) {
  for (Entry& entry : all.entries_) {
    if (entry.taken.exchange(true)) continue;
    entry_ = &entry;
    if (entry_ != all.entries_.data() && !entry.file) entry.file = reopen(all.original_);
    if (entry.file) descriptor_ = entry.file.get();
    return;
  }
}

Descriptors::Lease::~Lease() {
  if (entry_ != nullptr) entry_->taken = false;
}

}  // namespace pk
