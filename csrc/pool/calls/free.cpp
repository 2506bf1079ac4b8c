#include "pool/calls/free.h"

#include "base/error.h"
#include "pool/books/registry.h"
#include "pool/lifetime/hold.h"
#include "pool/pools/all_pools.h"
#include "stream/streams.h"

namespace pk {
namespace {

bool try_free_on(Books& books, void* pointer, pk_stream handle) {
  if (!books.ordered()) return books.try_free(pointer, nullptr, 0, nullptr);
  if (handle == PK_STREAM_UNKNOWN) return false;
  try {
    if (handle != PK_STREAM_HOME) {
      const auto [stream, capturing] =
          resolve_stream(handle == PK_STREAM_ANY ? nullptr : handle, books.setup().device);
      return !capturing && books.try_free(pointer, stream, stream->stamp(), nullptr);
    }
    StreamRef home;
    return books.try_free_at_home(pointer, home) ||
           (home && home->durable() && !home->capturing() &&
            books.try_free(pointer, home.get(), home->stamp(), nullptr));
  } catch (const Error&) {
    return false;  // the slow path either copes with it, as with a lost stream, or meets it again
  }
}

[[gnu::noinline]] void free_slowly(Books& books, void* pointer, pk_stream handle) {
  const Hold block = Hold::for_free(books, pointer);
  StreamRef after;
  if (block.has_streams()) {
    if (handle == PK_STREAM_HOME && block->lane != nullptr && block->lane->stream->durable()) {
      after = block->lane->stream;
    } else if (handle == PK_STREAM_HOME || handle == PK_STREAM_UNKNOWN) {
      block.record_anywhere();
    } else {
      after = find_stream_or_legacy(handle, block.device());
    }
  }
  // The fence that this free waits for also covers the streams that the driver fails to mark.
  handle == PK_STREAM_UNKNOWN ? block.free_regardless(nullptr) : block.free(after);
}

}  // namespace

void free_block(void* pointer, pk_stream stream) {
  Books* books = owner_of(pointer);
  if (books == nullptr) {
    fail(PK_ERROR_INVALID_VALUE, "Cannot free %p: it is not a live block of pykernels.", pointer);
  }
  const bool at_once = books->keeps_nothing() || (books->setup().direct() && !books->ordered());
  // Taken while the block is live, since a closed pool may go with it.
  const PoolRef to_tidy = at_once ? books->pool().weak_from_this().lock() : nullptr;
  if (!try_free_on(*books, pointer, stream)) free_slowly(*books, pointer, stream);
  if (to_tidy) [[unlikely]] {
    tidy_pool(to_tidy, false);
  }
}

void wait_and_free(void* pointer) {
  Books* books = owner_of(pointer);
  if (books == nullptr) return backend().free_foreign(pointer);
  const bool at_once = books->closed() || books->setup().direct();
  const PoolRef to_tidy = at_once ? books->pool().weak_from_this().lock() : nullptr;
  Context* idle = nullptr;
  if (const Hold block = Hold::for_free(*books, pointer); block.has_streams()) {
    idle = block.context();
    if (block.space() == PK_DEVICE) {
      idle->synchronize_if_busy();
    } else {
      for (Context* context : contexts_in_use()) context->synchronize_if_busy();
    }
  }
  if (!books->try_free(pointer, nullptr, 0, idle)) Hold::for_free(*books, pointer).free(nullptr);
  if (to_tidy) tidy_pool(to_tidy, true);
}

}  // namespace pk
