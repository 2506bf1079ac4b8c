#pragma once

#include <algorithm>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/assert.h"
#include "base/bytes.h"
#include "base/host_memory.h"

namespace pk {

// A supply of T that can be made ready ahead, so that taking one cannot fail. They are constructed
// once, and destroyed with the supply. Large supplies lie on huge pages: with a million objects,
// misses in the address translation would cost as much as those in the cache.
template <class T>
class FreeList {
 public:
  // Each T is the base of an Object.
  template <class Object = T>
  explicit FreeList(std::type_identity<Object> /*type*/ = {}) : add_slab_(add_slab<Object>) {}
  ~FreeList() {
    for (const Slab& slab : slabs_) slab.destroy(slab);
  }
  FreeList(const FreeList&) = delete;
  FreeList& operator=(const FreeList&) = delete;

  void prepare(size_t count) {
    while (ready_ < count) [[unlikely]] {
      add_slab_(*this);
    }
  }
  T* take() noexcept {
    PK_ASSERT(ready_ > 0);
    --ready_;
    return std::exchange(first_, first_->next);
  }
  void give(T* object) noexcept {
    ++ready_;
    object->next = std::exchange(first_, object);
  }

 private:
  struct Slab {
    void* first;
    size_t count;
    void (*destroy)(const Slab&);
  };

  template <class Object>
  static void add_slab(FreeList& list) {
    constexpr size_t kPerHugePage = kHugePage / sizeof(Object);
    constexpr size_t kFirstSlab = 32;
    const auto destroy = [](const Slab& slab) {
      auto* first = static_cast<Object*>(slab.first);
      std::destroy_n(first, slab.count);
      slab.count == kPerHugePage ? unmap_host(first, kHugePage)
                                 : std::allocator<Object>().deallocate(first, slab.count);
    };
    std::vector<Slab>& slabs = list.slabs_;
    const size_t count =
        slabs.empty() ? kFirstSlab : std::min(4 * slabs.back().count, kPerHugePage);
    if (slabs.size() == slabs.capacity()) slabs.reserve(2 * slabs.size() + 1);
    Object* first = count == kPerHugePage
                        ? reinterpret_cast<Object*>(map_host(kHugePage, Sharing::copied))
                        : std::allocator<Object>().allocate(count);
    std::uninitialized_default_construct_n(first, count);
    slabs.push_back({first, count, destroy});
    for (size_t i = count; i-- > 0;) list.give(first + i);
  }

  T* first_ = nullptr;
  size_t ready_ = 0;
  void (*add_slab_)(FreeList&);
  std::vector<Slab> slabs_;
};

}  // namespace pk
