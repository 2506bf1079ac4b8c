// More descriptors of a file that is being read, so that no two threads share one.
#pragma once

#include <array>
#include <atomic>

#include "base/file.h"

namespace pk {

class Descriptors {
  struct Entry {
    std::atomic<bool> taken{false};
    File file;
  };

 public:
  // As many as a device has staging slots.
  static constexpr size_t kMost = 8;

  explicit Descriptors(int original) : original_(original) {}

  // The use of one, which is opened at first need. If none can be had, it is the original.
  class Lease {
   public:
    explicit Lease(Descriptors& all) noexcept;
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    int get() const { return descriptor_; }

   private:
    Entry* entry_ = nullptr;
    int descriptor_;
  };

 private:
  int original_;
  std::array<Entry, kMost> entries_;  // the first stands for the original
};

}  // namespace pk
