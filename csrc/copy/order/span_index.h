// Finds the newest of many numbered spans that overlaps another. Pure, and never in need of memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/bytes.h"

namespace pk {

// An interval tree: a treap by address, in which each node knows the reach and the numbers of those
// under it.
template <class Owner>
class SpanIndex {
 public:
  // It stays where it is while it is in the index.
  struct Entry {
    uintptr_t begin;
    uintptr_t end;
    uint64_t number;
    Owner* owner;

    Entry* left = nullptr;
    Entry* right = nullptr;
    uintptr_t reach = 0;
    uint64_t oldest = 0;
    uint64_t newest = 0;
  };

  void insert(Entry& entry) noexcept {
    entry.left = entry.right = nullptr;
    const auto [lower, upper] = split(root_, entry);
    root_ = join(join(lower, update(&entry)), upper);
  }
  void erase(const Entry& entry) noexcept { root_ = without(root_, entry); }

  // Improves on `best`, which may be null, among the entries with a number below `before` whose
  // owners are accepted.
  template <class Accept>
  const Entry* newest(Span span, uint64_t before, const Entry* best, Accept accept) const {
    if (span.bytes == 0) return best;
    const uintptr_t begin = address_of(span.begin);
    const Query<Accept> query{begin, begin + span.bytes, before, accept};
    return search(root_, query, best);
  }

 private:
  template <class Accept>
  struct Query {
    uintptr_t begin;
    uintptr_t end;
    uint64_t before;
    Accept& accept;
  };

  // Any order that looks random will do; this is the finalizer of SplitMix64.
  static uint64_t priority(const Entry* entry) {
    uint64_t bits = address_of(entry);
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31U);
  }

  static bool lies_before(const Entry& a, const Entry& b) {
    if (a.begin != b.begin) return a.begin < b.begin;
    return a.number != b.number ? a.number < b.number : std::less()(&a, &b);
  }

  static Entry* update(Entry* node) {
    node->reach = node->end;
    node->oldest = node->newest = node->number;
    for (const Entry* child : {node->left, node->right}) {
      if (child == nullptr) continue;
      node->reach = std::max(node->reach, child->reach);
      node->oldest = std::min(node->oldest, child->oldest);
      node->newest = std::max(node->newest, child->newest);
    }
    return node;
  }

  static std::pair<Entry*, Entry*> split(Entry* node, const Entry& at) {
    if (node == nullptr) return {};
    const bool below = lies_before(*node, at);
    const auto [lower, upper] = split(below ? node->right : node->left, at);
    (below ? node->right : node->left) = below ? lower : upper;
    update(node);
    return {below ? node : lower, below ? upper : node};
  }

  static Entry* join(Entry* lower, Entry* upper) {
    if (lower == nullptr || upper == nullptr) return lower != nullptr ? lower : upper;
    if (priority(lower) > priority(upper)) {
      lower->right = join(lower->right, upper);
      return update(lower);
    }
    upper->left = join(lower, upper->left);
    return update(upper);
  }

  static Entry* without(Entry* node, const Entry& entry) {
    if (node == &entry) return join(node->left, node->right);
    Entry*& side = lies_before(entry, *node) ? node->left : node->right;
    side = without(side, entry);
    return update(node);
  }

  template <class Accept>
  static const Entry* search(const Entry* node, const Query<Accept>& query, const Entry* best) {
    const auto improves = [&](uint64_t number) { return best == nullptr || number > best->number; };
    if (node == nullptr || node->reach <= query.begin || node->oldest >= query.before ||
        !improves(node->newest)) {
      return best;
    }
    if (node->begin >= query.end) return search(node->left, query, best);
    if (node->end > query.begin && node->number < query.before && improves(node->number) &&
        query.accept(*node->owner)) {
      best = node;
    }
    const bool left_first = node->left && node->right && node->left->newest > node->right->newest;
    best = search(left_first ? node->left : node->right, query, best);
    return search(left_first ? node->right : node->left, query, best);
  }

  Entry* root_ = nullptr;
};

}  // namespace pk
