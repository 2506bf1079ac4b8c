// One thread's reads or writes for one piece of a transfer.
//
// Short ranges share a system call if they lie close together in the file, or for a write, if they
// touch. So do any that are cast. Such reads pass through a buffer that stays in the core's cache.
#pragma once

#include <array>
#include <cstdlib>
#include <memory>

#include "file/float_cast.h"
#include "file/open_file.h"

namespace pk {

class PieceCalls {
 public:
  // `cast` may be null. `store` is for what is cast.
  PieceCalls(OpenFile& file, FloatCast* cast, Store store) noexcept;
  // Makes the calls that still wait. A failure is the file's to report.
  ~PieceCalls() { flush(); }
  PieceCalls(const PieceCalls&) = delete;
  PieceCalls& operator=(const PieceCalls&) = delete;

  // `bytes` are the file's. With a cast, `memory` may be null.
  void add(std::byte* memory, uint64_t offset, size_t bytes) noexcept;

 private:
  static constexpr size_t kMostRanges = 256;

  struct Range {
    std::byte* memory;
    uint64_t offset;
    size_t bytes;
  };
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  void flush() noexcept;

  OpenFile& file_;
  FloatCast* cast_;
  Store store_;
  size_t window_;  // the most bytes of one shared call
  std::unique_ptr<std::byte, Free> buffer_;
  size_t count_ = 0;
  std::array<Range, kMostRanges> waiting_;  // only the first `count_` are initialized
};

}  // namespace pk
