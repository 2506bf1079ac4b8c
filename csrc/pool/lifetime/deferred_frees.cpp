#include "pool/lifetime/deferred_frees.h"

#include <vector>

#include "stream/streams.h"

namespace pk {

void DeferredFrees::add(BlockQueue& blocks) {
  const Guard guard(lock_);
  while (!blocks.empty()) {
    Block* block = blocks.pop();
    block->epoch = ++unfenced_so_far_;
    const BlockExtras* extras = block->extras.get();
    const bool anywhere = extras == nullptr || extras->used_anywhere;
    (anywhere ? unfenced_ : (extras->postponed ? postponed_ : arrivals_)).push(block);
  }
}

void DeferredFrees::fence_unknown_users(bool even_postponed) {
  uint64_t covered = 0;
  {
    const Guard guard(lock_);
    while (even_postponed && !postponed_.empty()) {
      postponed_.front()->epoch = ++unfenced_so_far_;
      unfenced_.push(postponed_.pop());
    }
    if (unfenced_.empty()) return;
    covered = unfenced_so_far_;
  }
  std::vector<std::pair<StreamRef, Fence>> fences;
  if (backend().usable()) {
    for (Context* context : contexts_in_use()) {
      fences.emplace_back(legacy_stream(*context).shared_from_this(), Fence::everything(*context));
    }
  }
  const Guard guard(lock_);
  while (!unfenced_.empty() && unfenced_.front()->epoch <= covered) {
    Uses& uses = unfenced_.front()->need_extras().uses;
    for (const auto& [stream, fence] : fences) uses.settle(stream, fence);
    arrivals_.push(unfenced_.pop());
  }
}

void DeferredFrees::wait() {
  std::vector<Uses> pending;
  {
    const Guard guard(lock_);
    const auto note = [&](const BlockQueue& queue) {
      for (Block* block = queue.front(); block != nullptr; block = BlockQueue::after(block)) {
        pending.push_back(block->extras->uses);
      }
    };
    note(arrivals_);
    for (const auto& [stream, queue] : behind_) note(queue);
  }
  for (const Uses& uses : pending) uses.wait();
}

void DeferredFrees::collect(const std::function<void(Block*)>& done) {
  const Guard guard(lock_);
  const auto advance = [&](BlockQueue& queue, const Stream* stream) {
    while (!queue.empty()) {
      Uses& uses = queue.front()->extras->uses;
      if (uses.expire()) {
        done(queue.pop());
      } else if (uses.first_stream() == stream) {
        return;
      } else {
        BlockQueue& other = behind_[uses.first_stream()];
        other.push(queue.pop());
      }
    }
  };
  advance(arrivals_, nullptr);
  for (auto& [stream, queue] : behind_) advance(queue, stream);
  std::erase_if(behind_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace pk
