#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/free_list.h"

namespace pk {

// An ordered map from addresses to objects, in constant time: a radix tree of 64-way nodes, only
// as tall as its keys' spread needs. At most one address may lie in each unit of 2^shift bytes.
template <class T>
class AddressIndex {
 public:
  explicit AddressIndex(unsigned shift) : shift_(shift) {}

  // Makes sure that the next insert needs no memory.
  void prepare() { nodes_.prepare(2 * kMostLevels); }

  void insert(uintptr_t address, T* value) noexcept {
    const uint64_t key = address >> shift_;
    if (root_ == nullptr) root_ = nodes_.take();
    if (root_->mask == 0) {
      top_ = 0;
      prefix_ = key >> kBits;
    }
    for (; key >> top_ >> kBits != prefix_; top_ += kBits, prefix_ >>= kBits) {
      Node* above = nodes_.take();
      above->set(prefix_ % kWays, std::exchange(root_, above));
    }
    Node* node = root_;
    for (unsigned level = top_; level > 0; level -= kBits) {
      const unsigned way = (key >> level) % kWays;
      if (!node->has(way)) node->set(way, nodes_.take());
      node = node->child(way);
    }
    node->set(key % kWays, value);
  }

  // The address must be in the index.
  void erase(uintptr_t address) noexcept {
    const uint64_t key = address >> shift_;
    std::array<Node*, kMostLevels> path;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    size_t depth = 0;
    Node* node = root_;
    for (unsigned level = top_; level > 0; level -= kBits) {
      path[depth++] = node;
      node = node->child((key >> level) % kWays);
    }
    for (unsigned level = 0;; level += kBits, node = path[--depth]) {
      node->mask &= ~(uint64_t{1} << ((key >> level) % kWays));
      if (node->mask != 0 || depth == 0) return;
      nodes_.give(node);
    }
  }

  // The object in this address's unit.
  T* find(uintptr_t address) const {
    const uint64_t key = address >> shift_;
    if (root_ == nullptr || key >> top_ >> kBits != prefix_) return nullptr;
    const Node* node = root_;
    for (unsigned level = top_;; level -= kBits) {
      const unsigned way = (key >> level) % kWays;
      if (!node->has(way)) return nullptr;
      if (level == 0) return static_cast<T*>(node->slots[way]);
      node = node->child(way);
    }
  }

  // The object in the nearest unit below this address's.
  T* before(uintptr_t address) const {
    const uint64_t key = address >> shift_;
    if (root_ == nullptr || key >> top_ >> kBits < prefix_) return nullptr;
    if (key >> top_ >> kBits > prefix_) return last(root_, root_->mask, top_);
    const Node* branch = nullptr;
    uint64_t branch_ways = 0;
    unsigned branch_level = 0;
    const Node* node = root_;
    for (unsigned level = top_;; level -= kBits) {
      const unsigned way = (key >> level) % kWays;
      if (const uint64_t lower = node->mask & ((uint64_t{1} << way) - 1); lower != 0) {
        branch = node;
        branch_ways = lower;
        branch_level = level;
      }
      if (level == 0 || !node->has(way)) return last(branch, branch_ways, branch_level);
      node = node->child(way);
    }
  }

 private:
  static constexpr unsigned kBits = 6;
  static constexpr unsigned kWays = 64;
  static constexpr size_t kMostLevels = 10;

  struct Node {
    uint64_t mask = 0;
    Node* next = nullptr;            // if spare
    std::array<void*, kWays> slots;  // valid where the mask has a bit

    bool has(unsigned way) const { return ((mask >> way) & 1U) != 0; }
    Node* child(unsigned way) const { return static_cast<Node*>(slots[way]); }
    void set(unsigned way, void* value) {
      mask |= uint64_t{1} << way;
      slots[way] = value;
    }
  };

  static T* last(const Node* node, uint64_t ways, unsigned level) {
    if (ways == 0) return nullptr;
    const unsigned way = std::bit_width(ways) - 1;
    if (level == 0) return static_cast<T*>(node->slots[way]);
    return last(node->child(way), node->child(way)->mask, level - kBits);
  }

  unsigned shift_;
  unsigned top_ = 0;     // the root's ways are the key's bits from this one up
  uint64_t prefix_ = 0;  // the bits above those, which all keys share
  Node* root_ = nullptr;
  alignas(kCacheLine) FreeList<Node> nodes_;  // written far more often than the rest
};

}  // namespace pk
