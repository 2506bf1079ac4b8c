#include "copy/paths/many.h"

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/workers.h"
#include "copy/host/walk.h"
#include "copy/layout/plan.h"
#include "copy/paths/device_copy.h"
#include "copy/paths/packed.h"
#include "copy/paths/strided.h"
#include "pool/pools/all_pools.h"
#include "stream/private_stream.h"

namespace pk {
namespace {

using Pair = Batch::Pair;
using Pairs = std::vector<const Pair*>;

class BatchCopy {
 public:
  BatchCopy(const Batch& batch, const Order& order, Pinned pinned)
      : batch_(batch),
        order_(order),
        queued_(pinned == Pinned::queued),
        device_(order.stream() != nullptr ? order.context().device() : -1) {
    for (const Pair& pair : batch.pairs()) group_of(pair).push_back(&pair);
    if (segments_.empty() || !segments_pay(order.context(), segments_.size())) {
      alone_.insert(alone_.end(), segments_.begin(), segments_.end());
      segments_.clear();
    }
  }

  bool run(std::optional<pk_stream> stream) {
    if (needs_host_ && batch_.bytes() >= kAlwaysThreaded) {
      rouse_workers();
      if (uploads_.size() == batch_.pairs().size()) return upload_packed(order_, batch_, uploads_);
    }
    // Under capture this refuses the batch before any of it is in the graph.
    if (needs_host_) order_.wait_for_stream();
    bool left = false;
    order_.queue([&] {
      left = queue_segments();
      for (const Pair* pair : alone_) left |= copy_alone(*pair);
      if (!uploads_.empty()) stage_packed(order_.context(), Direction::upload, batch_, uploads_);
      if (!downloads_.empty())
        stage_packed(order_.context(), Direction::download, batch_, downloads_);
      copy_small_on_host();
      for (const Pair* pair : elsewhere_) copy_elsewhere(*pair, stream);
      if (left && needs_host_ && !queued_) order_.wait_for_stream();
    });
    return left && (queued_ || !needs_host_);
  }

 private:
  bool in_stream(const End& end) const {
    return end.on_device() || (queued_ && end.space == PK_PINNED);
  }

  Pairs& group_of(const Pair& pair) {
    const size_t bytes = std::max(pair.dst.bytes, pair.src.bytes);
    const bool small = bytes < kSmallCopy;
    const bool ordinary = pair.plain() || !dst_overlaps_itself(batch_.layout(pair));
    if (ordinary && pair.stays_on(device_) && in_stream(pair.dst) && in_stream(pair.src)) {
      const auto reachable = [&](const End& end) {
        return end.on_device() || order_.context().maps(end.pointer);
      };
      const bool by_kernel = !pair.plain() || pair.stays_on(-1);
      if (!reachable(pair.dst) || !reachable(pair.src) ||
          (by_kernel && !order_.context().has_kernels())) {
        needs_host_ |= by_kernel;
        return alone_;
      }
      return pair.plain() && small ? segments_ : alone_;
    }
    needs_host_ = true;
    if (!pair.stays_on(device_)) return elsewhere_;
    if (!ordinary) return alone_;
    // A small copy on the host gets no threads of its own, so the batch's threads share those out.
    if (pair.stays_on(-1)) return bytes < kThreadedInARun ? on_host_ : alone_;
    const bool upload = pair.dst.on_device();
    if (pair.plain())
      return small || pair.has_pageable_end() ? (upload ? uploads_ : downloads_) : alone_;
    const Layout layout = batch_.layout(pair);
    if (upload) return pair.dst.bytes < kSmallCopy && dst_is_dense(layout) ? uploads_ : alone_;
    return pair.src.bytes < kSmallCopy && src_is_dense(layout) ? downloads_ : alone_;
  }

  bool queue_segments() const {
    if (segments_.empty()) return false;
    std::vector<const End*> ends;
    ends.reserve(2 * segments_.size());
    SegmentQueue queue(order_.context(), order_.handle());
    for (const Pair* pair : segments_) {
      queue.add(pair->dst.pointer, pair->src.pointer, pair->dst.bytes);
      ends.push_back(&pair->dst);
      ends.push_back(&pair->src);
    }
    queue.flush();
    return order_.leave_queued(ends);
  }

  // Transfers from or to pinned memory are queued in any case, and then waited for together.
  bool copy_alone(const Pair& pair) const {
    const bool queued = queued_ || (pair.plain() && !pair.stays_on(-1));
    return copy_layout(batch_.layout(pair), pair.dst, pair.src, order_,
                       queued ? Pinned::queued : Pinned::complete);
  }

  // The leader's stream has followed these ends too, and the host has waited for it.
  void copy_elsewhere(const Pair& pair, std::optional<pk_stream> stream) const {
    std::optional<PrivateStream> own;
    if (!stream) own.emplace(find_context(pair.device()));
    const Order order(own ? own->handle() : stream.value_or(nullptr), pair.dst, pair.src,
                      {.for_all = true});
    copy_layout(batch_.layout(pair), pair.dst, pair.src, order, Pinned::complete);
  }

  void copy_small_on_host() const {
    size_t bytes = 0;
    for (const Pair* pair : on_host_) bytes += pair->dst.bytes;
    const size_t threads = threads_for(bytes);
    const size_t shares = std::min(on_host_.size(), 8 * threads);
    parallel_for(shares, threads, [&](size_t share) {
      for (size_t i = on_host_.size() * share / shares; i < on_host_.size() * (share + 1) / shares;
           ++i) {
        const Pair& pair = *on_host_[i];
        if (pair.plain()) {
          store_bytes(pair.dst.pointer, pair.src.pointer, pair.dst.bytes, Store::cached);
        } else {
          const Layout layout = batch_.layout(pair);
          copy_range(layout, 0, layout.count());
        }
      }
    });
  }

  const Batch& batch_;
  const Order& order_;
  bool queued_;
  int device_;
  bool needs_host_ = false;
  Pairs segments_, alone_, uploads_, downloads_, on_host_, elsewhere_;
};

}  // namespace

bool copy_batch(const Batch& batch, const Order& order, std::optional<pk_stream> stream,
                Pinned pinned) {
  if (order.stream() == nullptr) pinned = Pinned::complete;
  if (batch.pairs().size() > 1) return BatchCopy(batch, order, pinned).run(stream);
  const Pair& pair = batch.pairs().front();
  return copy_layout(batch.layout(pair), pair.dst, pair.src, order, pinned);
}

void copy_batch_now(const Batch& batch) {
  const Batch::Pair& leader = batch.leader();
  retrying_when_full(
      [&] {
        std::optional<PrivateStream> stream;
        if (!leader.stays_on(-1)) stream.emplace(find_context(leader.device()));
        const Order order =
            stream ? Order(stream->handle(), leader.dst, leader.src, {.for_all = true}) : Order();
        once_if(batch.copies_in_place(),
                [&] { copy_batch(batch, order, std::nullopt, Pinned::complete); });
      },
      Pending::poll);  // a runner that waited for some stream could hold up the copy that it needs
}

}  // namespace pk
