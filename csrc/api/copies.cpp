#include <memory>

#include "api/boundary.h"
#include "copy/paths/calls.h"
#include "copy/paths/compare.h"
#include "copy/paths/contiguous.h"
#include "stream/streams.h"

using namespace pk;

struct pk_transfer : Transfer {};

namespace {

// The handle is made first, so that nothing can fail once the copy has begun.
template <class Copy>
pk_status with_transfer(pk_transfer** out, Copy copy) {
  return guarded_retrying([&] {
    if (out != nullptr) *out = nullptr;
    auto transfer = out != nullptr ? std::make_unique<pk_transfer>() : nullptr;
    copy(transfer.get());
    if (transfer && (transfer->fence || transfer->background)) *out = transfer.release();
  });
}

pk_status copy_many(const pk_view* dsts, const pk_view* srcs, size_t count, pk_stream stream,
                    Timing timing, pk_transfer** out) {
  return with_transfer(out, [&](Transfer* left) {
    if (count == 0) return;
    Batch batch(&required(dsts, "dsts"), &required(srcs, "srcs"), count);
    batch.require_no_overlap();
    copy_pairs(std::move(batch), stream, timing, left);
  });
}

pk_status gather(const pk_view* dst, const pk_view* src, const pk_view* rows, pk_stream stream,
                 Timing timing, pk_transfer** out) {
  return with_transfer(out, [&](Transfer* left) {
    copy_rows(required(dst, "dst"), nullptr, required(src, "src"), &required(rows, "rows"), stream,
              timing, left);
  });
}

pk_status scatter(const pk_view* dst, const pk_view* src, const pk_view* rows,
                  const pk_view* source_rows, pk_stream stream, Timing timing, pk_transfer** out) {
  return with_transfer(out, [&](Transfer* left) {
    copy_rows(required(dst, "dst"), &required(rows, "rows"), required(src, "src"), source_rows,
              stream, timing, left);
  });
}

}  // namespace

PK_EXPORT pk_status pk_memcpy(void* dst, const void* src, size_t bytes, pk_stream stream) {
  return guarded_retrying([&] { copy_memory(dst, src, bytes, stream, Pinned::complete); });
}

PK_EXPORT pk_status pk_memcpy_async(void* dst, const void* src, size_t bytes, pk_stream stream) {
  return guarded_retrying([&] { copy_memory(dst, src, bytes, stream, Pinned::queued); });
}

PK_EXPORT pk_status pk_memcpy_with(void* dst, const void* src, size_t bytes, pk_stream stream,
                                   uint32_t flags) {
  return guarded_retrying([&] {
    if ((flags & ~uint32_t{PK_COPY_COMPLETE | PK_COPY_IF_READY}) != 0) {
      fail(PK_ERROR_INVALID_VALUE, "The flags %#x are not all among pk_copy_flags.", flags);
    }
    copy_memory(dst, src, bytes, stream, Pinned::complete,
                {.for_all = (flags & PK_COPY_COMPLETE) != 0,
                 .not_for_earlier_work = (flags & PK_COPY_IF_READY) != 0});
  });
}

PK_EXPORT pk_status pk_copy(const pk_view* dst, const pk_view* src, pk_stream stream,
                            pk_transfer** out) {
  return with_transfer(out, [&](Transfer* left) {
    copy_view(required(dst, "dst"), required(src, "src"), stream, left);
  });
}

PK_EXPORT pk_status pk_copy_many(const pk_view* dsts, const pk_view* srcs, size_t count,
                                 pk_stream stream, pk_transfer** out) {
  return copy_many(dsts, srcs, count, stream, Timing::safe, out);
}

PK_EXPORT pk_status pk_gather(const pk_view* dst, const pk_view* src, const pk_view* rows,
                              pk_stream stream, pk_transfer** out) {
  return gather(dst, src, rows, stream, Timing::safe, out);
}

PK_EXPORT pk_status pk_scatter(const pk_view* dst, const pk_view* src, const pk_view* rows,
                               const pk_view* source_rows, pk_stream stream, pk_transfer** out) {
  return scatter(dst, src, rows, source_rows, stream, Timing::safe, out);
}

PK_EXPORT pk_status pk_compare(const pk_view* dst, const pk_view* src, const void* value,
                               uint32_t outcomes, pk_stream stream) {
  return guarded_retrying([&] {
    compare_view(read_argument(dst, "dst"), required(src, "src"),
                 &required(static_cast<const std::byte*>(value), "value"), outcomes, stream);
  });
}

PK_EXPORT pk_status pk_copy_async(const pk_view* dst, const pk_view* src, pk_stream stream,
                                  pk_transfer** out) {
  return with_transfer(out, [&](Transfer* left) {
    copy_pairs(Batch(&required(dst, "dst"), &required(src, "src"), 1), stream, Timing::async, left);
  });
}

PK_EXPORT pk_status pk_copy_many_async(const pk_view* dsts, const pk_view* srcs, size_t count,
                                       pk_stream stream, pk_transfer** out) {
  return copy_many(dsts, srcs, count, stream, Timing::async, out);
}

PK_EXPORT pk_status pk_gather_async(const pk_view* dst, const pk_view* src, const pk_view* rows,
                                    pk_stream stream, pk_transfer** out) {
  return gather(dst, src, rows, stream, Timing::async, out);
}

PK_EXPORT pk_status pk_scatter_async(const pk_view* dst, const pk_view* src, const pk_view* rows,
                                     const pk_view* source_rows, pk_stream stream,
                                     pk_transfer** out) {
  return scatter(dst, src, rows, source_rows, stream, Timing::async, out);
}

PK_EXPORT pk_status pk_transfer_query(pk_transfer* transfer) {
  return guarded_retrying([&]() -> pk_status {
    const auto& [fence, background] = static_cast<Transfer&>(required(transfer, "transfer"));
    return (background ? has_ended(*background) : fence.done()) ? PK_SUCCESS : PK_ERROR_NOT_READY;
  });
}

PK_EXPORT pk_status pk_transfer_wait(pk_transfer* transfer, pk_stream stream) {
  return guarded_retrying([&] {
    const auto& [fence, background] = static_cast<Transfer&>(required(transfer, "transfer"));
    if (background) return wait_for(*background);
    if (stream == PK_STREAM_ANY) return fence.wait();
    const StreamRef waiter = find_stream(stream, fence.device());
    waiter->require_no_capture("wait for a transfer");
    fence.precede(waiter->context(), waiter->handle());
  });
}

PK_EXPORT void pk_transfer_destroy(pk_transfer* transfer) { delete transfer; }
