// Backs untouched memory with pages ahead of the threads that copy through it.
//
// Left alone they would all fault on the same huge page and each clear a copy of it, or, in a
// freshly mapped file, queue for the same page table. So the memory is cut at huge pages, and each
// thread takes one of those at a time, somewhat ahead of the bytes that it is about to copy.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>

#include "base/bytes.h"
#include "base/host_memory.h"
#include "base/huge_pages.h"

namespace pk {

// The copy is seen as a run of bytes, which threads go through roughly from start to end.
class Prefault {
 public:
  explicit Prefault(Access access) : access_(access) {}
  // For a run that is one span.
  Prefault(Span memory, Access access);

  // The run's bytes from `offset` on lie in this memory. Offsets rise from call to call. Memory
  // that is to be written must be about to be overwritten whole, as it is advised to get huge
  // pages.
  void add(Span memory, size_t offset);
  // For a run that is one fresh mapping of the library's.
  void add_own(Span memory) { cut(memory, 0, Advice::ours); }

  bool has_work() const { return pages_ != nullptr; }

  // Before the copy can start: goes on while `waiting`, which only the calling thread asks.
  void work_while(const std::function<bool()>& waiting, size_t threads);

  // Any thread calls this before it copies those bytes of the run.
  void before_touching(size_t offset, size_t bytes) noexcept {
    if (has_work()) work_ahead(offset, bytes);
  }

 private:
  struct Page {
    Span memory;
    size_t offset;
    Advice advice;
    std::atomic<bool> present{false};
  };

  void cut(Span memory, size_t offset, Advice advice);
  void work_ahead(size_t offset, size_t bytes) noexcept;
  bool populate_next(size_t before) noexcept;

  Access access_;
  bool shares_ends_ = false;
  std::unique_ptr<std::deque<Page>> pages_;  // an empty deque would allocate
  std::atomic<size_t> claimed_{0};
};

}  // namespace pk
