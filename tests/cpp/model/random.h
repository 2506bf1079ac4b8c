#pragma once

#include <cstddef>
#include <random>
#include <utility>
#include <vector>

namespace pk::test::model {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  size_t below(size_t bound) { return engine_() % bound; }
  size_t up_to(size_t most) { return below(most + 1); }
  bool one_in(size_t count) { return below(count) == 0; }

  template <class Items>
  auto& pick(Items& items) {
    return items[below(items.size())];
  }
  template <class T>
  T one_of(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }
  template <class T>
  T take(std::vector<T>& items) {
    std::swap(pick(items), items.back());
    T item = std::move(items.back());
    items.pop_back();
    return item;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace pk::test::model
