#include "file/open_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>

#include "base/host_memory.h"

namespace pk {
namespace {

// Below this, neither a mapping nor an early start of the disk's work pays.
constexpr size_t kLargeWrite = 1 * MiB;
// The disk gains a start only while a long write goes on.
constexpr size_t kLongWrite = 8 * MiB;

[[noreturn]] void fail_file(int cause, bool writes, uint64_t offset) {
  const std::string reason =
      cause == ENODATA ? "it ends there" : std::generic_category().message(cause);
  throw FileError(cause, std::string("Cannot ") + (writes ? "write" : "read") +
                             " the file at byte " + std::to_string(offset) + ": " + reason + ".");
}

}  // namespace

OpenFile::OpenFile(int descriptor, bool writes, uint64_t begin, uint64_t end)
    : descriptor_(descriptor), writes_(writes) {
  const int flags = writes ? fcntl(descriptor, F_GETFL) : 0;
  if (flags < 0) fail_file(errno, writes, begin);
  if ((flags & O_APPEND) != 0) {
    fail(PK_ERROR_INVALID_VALUE, "The file is open for appending, which would ignore the offset.");
  }
  // One piece moves alike on every file system, and a remote one would ask its server what it is.
  const bool one_piece = end - begin <= kSmallestFilePiece;
  struct statfs system{};
  if (!one_piece) fstatfs(descriptor, &system);
  access_ = choose_access(static_cast<uint32_t>(system.f_type), writes);
  if (writes && one_piece) return;
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) fail_file(errno, writes, begin);
  const bool regular = S_ISREG(facts.st_mode);
  const auto size = static_cast<uint64_t>(facts.st_size);
  if (!writes && regular && size < end) fail_file(ENODATA, writes, size);
  // Bytes that are written over tend to be written over again, as in a file for offloading. Sending
  // each version to the disk made such writes take twice as long.
  starts_disk_ = writes && end >= std::max(begin, size) + kLongWrite;
  // Unlike a truncation, this cannot shorten a file that another writer has made longer.
  if (access_.mapped && regular && end - begin >= kLargeWrite &&
      (size >= end || fallocate(descriptor, 0, static_cast<off_t>(end - 1), 1) == 0)) {
    map(begin, end);
  }
}

void OpenFile::map(uint64_t begin, uint64_t end) {
  mapped_from_ = round_down(begin, kHugePage);
  void* mapped = mmap(nullptr, end - mapped_from_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_,
                      static_cast<off_t>(mapped_from_));
  if (mapped != MAP_FAILED) mapping_ = {static_cast<std::byte*>(mapped), end - mapped_from_};
}

OpenFile::~OpenFile() {
  if (mapping_.begin != nullptr) munmap(mapping_.begin, mapping_.bytes);
}

// The kernel makes the copy, so that a full or shrunk file gives an error and no SIGBUS.
bool OpenFile::write_to_mapping(std::byte* memory, uint64_t offset, size_t bytes) const noexcept {
  std::byte* place = mapping_.begin + (offset - mapped_from_);
  populate(place, bytes, Access::write);
  const iovec to{place, bytes};
  const iovec from{memory, bytes};
  const bool whole = process_vm_readv(getpid(), &to, 1, &from, 1, 0) == static_cast<ssize_t>(bytes);
  // The file keeps the pages. Left mapped, they would count as ours, and fall to one thread to
  // undo.
  const uintptr_t first = round_down(address_of(place), getpagesize());
  madvise(pointer_to(first), address_of(place) + bytes - first, MADV_DONTNEED);
  return whole;
}

void OpenFile::transfer(std::byte* memory, uint64_t offset, size_t bytes) noexcept {
  if (failed() || (mapping_.begin != nullptr && write_to_mapping(memory, offset, bytes))) return;
  std::optional<Descriptors::Lease> own;
  const int reader = access_.reopened ? own.emplace(descriptors_).get() : descriptor_;
  for (size_t done = 0; done < bytes;) {
    const auto at = static_cast<off_t>(offset + done);
    const ssize_t moved = writes_ ? pwrite(descriptor_, memory + done, bytes - done, at)
                                  : pread(reader, memory + done, bytes - done, at);
    if (moved > 0) {
      done += moved;
    } else if (moved == 0 || errno != EINTR) {
      return note_failure(moved != 0 ? errno : (writes_ ? ENOSPC : ENODATA), offset + done);
    }
  }
  if (starts_disk_ && bytes >= kLargeWrite) {
    sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes),
                    SYNC_FILE_RANGE_WRITE);
  }
}

void OpenFile::write(std::span<const iovec> parts, uint64_t offset) noexcept {
  if (failed()) return;
  const ssize_t written = pwritev(descriptor_, parts.data(), static_cast<int>(parts.size()),
                                  static_cast<off_t>(offset));
  // What that left is written alone, which finds the cause if there is one.
  size_t done = std::max<ssize_t>(written, 0);
  for (const auto& [memory, bytes] : parts) {
    if (done < bytes) transfer(static_cast<std::byte*>(memory) + done, offset + done, bytes - done);
    done -= std::min(done, bytes);
    offset += bytes;
  }
}

void OpenFile::note_failure(int cause, uint64_t offset) noexcept {
  if (int none = 0; cause_.compare_exchange_strong(none, cause)) failed_at_ = offset;
}

void OpenFile::throw_if_failed() const {
  if (failed()) fail_file(cause_, writes_, failed_at_);
}

}  // namespace pk
