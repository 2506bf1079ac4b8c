// The bytes behind device memory. They start as garbage, and cost nothing until they are written.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <ext/malloc_allocator.h>
#include <map>
#include <memory>
#include <span>

#include "base/host_memory.h"

namespace pk::sim {

inline constexpr int kGarbage = 0xDB;

class Backing {
 public:
  explicit Backing(size_t bytes) : bytes_(bytes) {}
  // Over the memory of a file, which is made if there is none.
  Backing(File& file, size_t bytes) : bytes_(bytes), shared_(map_shared_host(file, bytes)) {}
  ~Backing() {
    if (shared_ != nullptr) unmap_host(shared_, bytes_);
  }
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;

  size_t bytes() const { return bytes_; }

  // Each gives the first of these bytes, as many as lie together. All that `write` gives must be
  // written.
  std::span<const std::byte> read(size_t offset, size_t bytes) const;
  std::span<std::byte> write(size_t offset, size_t bytes);

 private:
  struct Free {
    void operator()(std::byte* chunk) const { std::free(chunk); }
  };

  size_t bytes_;
  std::byte* shared_ = nullptr;
  using Chunk = std::unique_ptr<std::byte, Free>;
  // From malloc, as the chunks are, or the fault sweep would take first writes for leaks.
  using Allocator = __gnu_cxx::malloc_allocator<std::pair<const size_t, Chunk>>;
  std::map<size_t, Chunk, std::less<>, Allocator> chunks_;  // by offset
};

}  // namespace pk::sim
