#include "pool/books/trace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/settings.h"
#include "pool/books/setup.h"

namespace pk {
namespace {

constexpr size_t kBufferBytes = 64 * KiB;
constexpr size_t kLongestLine = 96;

constinit std::atomic<Trace*> recording{nullptr};

[[gnu::destructor]] void finish_recording() {
  if (Trace* trace = recording) trace->stop_buffering();
}

}  // namespace

Trace* Trace::find() {
  immortal<Trace>().start();
  return recording;
}

void Trace::start() {
  const Guard guard(lock_);
  if (started_) return;
  if (const auto path = setting("PYKERNELS_TRACE")) {
    path_ = *path;
    buffer_.reserve(kBufferBytes + kLongestLine);
    generation_ = fork_generation();
    if (!open_file(false) && (errno != EWOULDBLOCK || !open_file(true))) {
      fail(PK_ERROR_INVALID_VALUE, "PYKERNELS_TRACE is \"%.512s\", which cannot be written: %s.",
           path_.c_str(), std::strerror(errno));
    }
    recording = this;
  }
  started_ = true;
}

// Child processes inherit the variable, and the file lock keeps them from emptying our file.
bool Trace::open_file(bool with_pid) noexcept {
  char path[PATH_MAX + 16];
  std::snprintf(path, sizeof path, with_pid ? "%s.%d" : "%s", path_.c_str(), getpid());
  file_ = File(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file_) return false;
  if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    file_ = File();
    errno = EWOULDBLOCK;
    return false;
  }
  std::ignore = ftruncate(file_.get(), 0);  // a pipe cannot be emptied, and need not be
  buffer_ = "op,id,bytes,space,device\n";
  flush();
  return true;
}

// A forked child often ends with _exit, so it does not buffer.
void Trace::follow_fork() noexcept {
  if (generation_ == fork_generation()) return;
  generation_ = fork_generation();
  inherited_ = last_id_;
  buffering_ = false;
  buffer_.clear();
  file_ = File();
  open_file(true);
}

uint64_t Trace::allocated(size_t bytes, pk_space space, int device) noexcept {
  const Guard guard(lock_);
  follow_fork();
  append("alloc", ++last_id_, bytes, space, device);
  return last_id_;
}

void Trace::freed(uint64_t id, size_t bytes, pk_space space, int device) noexcept {
  const Guard guard(lock_);
  if (generation_ == fork_generation() && id > inherited_) append("free", id, bytes, space, device);
}

void Trace::stop_buffering() noexcept {
  const Guard guard(lock_);
  buffering_ = false;
  if (generation_ == fork_generation()) flush();
}

void Trace::append(const char* op, uint64_t id, size_t bytes, pk_space space, int device) noexcept {
  char line[kLongestLine];
  std::snprintf(line, sizeof line, "%s,%" PRIu64 ",%zu,%s,%d\n", op, id, bytes, space_name(space),
                device);
  buffer_ += line;
  if (!buffering_ || buffer_.size() >= kBufferBytes) flush();
}

// After a failed write the recording stops, so that the file has no hole in it.
void Trace::flush() noexcept {
  if (!file_.intact()) file_ = File();
  const QuietWrites quietly;
  for (size_t done = 0; file_ && done < buffer_.size();) {
    const ssize_t written = write(file_.get(), buffer_.data() + done, buffer_.size() - done);
    if (written > 0) {
      done += written;
    } else if (errno != EINTR) {
      file_ = File();
    }
  }
  buffer_.clear();
}

}  // namespace pk
