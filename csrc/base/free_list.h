#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/host_memory.h"

namespace pk {

// A supply of T that can be made ready ahead, so that taking one cannot fail. They are constructed
// once, and destroyed with the supply. Large supplies lie on huge pages: with a million objects,
// misses in the address translation would cost as much as those in the cache.
template <class T>
class Spares {
 public:
  Spares() = default;
  ~Spares() {
    for (const auto& [first, count] : slabs_) {
      std::destroy_n(first, count);
      count == kPerHugePage ? unmap_host(first, kHugePage)
                            : std::allocator<T>().deallocate(first, count);
    }
  }
  Spares(const Spares&) = delete;
  Spares& operator=(const Spares&) = delete;

  void prepare(size_t count) {
    while (ready_ < count) [[unlikely]] {
      add_slab();
    }
  }
  T* take() noexcept {
    --ready_;
    return std::exchange(first_, first_->next);
  }
  void give(T* object) noexcept {
    ++ready_;
    object->next = std::exchange(first_, object);
  }

 private:
  static constexpr size_t kPerHugePage = kHugePage / sizeof(T);
  static constexpr size_t kFirstSlab = 32;

  [[gnu::noinline]] void add_slab() {
    const size_t count =
        slabs_.empty() ? kFirstSlab : std::min(4 * slabs_.back().second, kPerHugePage);
    if (slabs_.size() == slabs_.capacity()) slabs_.reserve(2 * slabs_.size() + 1);
    T* first = count == kPerHugePage ? reinterpret_cast<T*>(map_host(kHugePage, Sharing::copied))
                                     : std::allocator<T>().allocate(count);
    std::uninitialized_default_construct_n(first, count);
    slabs_.emplace_back(first, count);
    for (size_t i = count; i-- > 0;) give(first + i);
  }

  T* first_ = nullptr;
  size_t ready_ = 0;
  std::vector<std::pair<T*, size_t>> slabs_;
};

}  // namespace pk
