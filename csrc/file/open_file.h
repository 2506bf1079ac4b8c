// A caller's file, for the length of one read or write.
#pragma once

#include <sys/uio.h>

#include <atomic>
#include <span>

#include "base/error.h"
#include "file/descriptors.h"
#include "file/file_system.h"

namespace pk {

class FileError : public Error {
 public:
  FileError(int cause, const std::string& message)
      : Error(PK_ERROR_FILE, message.c_str(), Retry::never), cause_(cause) {}
  int cause() const { return cause_; }  // an errno value

 private:
  int cause_;
};

class OpenFile {
 public:
  // The ranges to come lie between these two offsets. Throws if they cannot be read or written.
  OpenFile(int descriptor, bool writes, uint64_t begin, uint64_t end);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  bool writes() const { return writes_; }
  const FileAccess& access() const { return access_; }

  // Reads or writes all these bytes, unless something has failed. For several threads at once.
  void transfer(std::byte* memory, uint64_t offset, size_t bytes) noexcept;
  // The same for a write of parts that follow each other in the file.
  void write(std::span<const iovec> parts, uint64_t offset) noexcept;
  void note_failure(int cause, uint64_t offset) noexcept;
  bool failed() const { return cause_ != 0; }
  void throw_if_failed() const;

 private:
  void map(uint64_t begin, uint64_t end);
  bool write_to_mapping(std::byte* memory, uint64_t offset, size_t bytes) const noexcept;

  int descriptor_;
  Descriptors descriptors_{descriptor_};
  bool writes_;
  bool starts_disk_ = false;
  FileAccess access_{};
  Span mapping_{};
  uint64_t mapped_from_ = 0;
  std::atomic<int> cause_{0};
  uint64_t failed_at_ = 0;
};

}  // namespace pk
