#include "pool/free.h"

#include "base/error.h"
#include "pool/hold.h"
#include "pool/registry.h"
#include "stream/streams.h"

namespace pk {
namespace {

// No queued work can touch a block whose context has ended.
bool has_streams(const Hold& block) { return block.pool().ordered() && block.context()->alive(); }

bool try_free_on(Pool& pool, void* pointer, pk_stream handle) {
  if (!pool.ordered()) return pool.try_free(pointer, nullptr, 0, nullptr);
  if (handle == PK_STREAM_UNKNOWN) return false;
  try {
    if (handle != PK_STREAM_HOME) {
      const auto [stream, capturing] =
          peek_stream(handle == PK_STREAM_ANY ? nullptr : handle, pool.device());
      return !capturing && pool.try_free(pointer, stream, stream->stamp(), nullptr);
    }
    StreamRef home;
    return pool.try_free_at_home(pointer, home) ||
           (home && home->durable() && !home->capturing() &&
            pool.try_free(pointer, home.get(), home->stamp(), nullptr));
  } catch (const Error&) {
    return false;  // the slow way either copes with it, as with a lost stream, or meets it again
  }
}

void free_slowly(Pool& pool, void* pointer, pk_stream handle) {
  const Hold block = Hold::for_free(pool, pointer);
  StreamRef after;
  if (has_streams(block)) {
    if (handle == PK_STREAM_HOME && block->lane != nullptr && block->lane->stream->durable()) {
      after = block->lane->stream;
    } else if (handle == PK_STREAM_HOME || handle == PK_STREAM_UNKNOWN) {
      block.record_anywhere();
    } else {
      after = find_stream_or_legacy(handle, block.device());
    }
  }
  block.free(after);
}

}  // namespace

void free_block(void* pointer, pk_stream stream) {
  Pool* pool = owner_of(pointer);
  if (pool == nullptr) {
    fail(PK_ERROR_INVALID_VALUE, "Cannot free %p: it is not a live block of pykernels.", pointer);
  }
  if (!try_free_on(*pool, pointer, stream)) free_slowly(*pool, pointer, stream);
  if (pool->keeps_nothing() || (pool->direct() && !pool->ordered())) [[unlikely]] {
    pool->tidy(false);
  }
}

void wait_and_free(void* pointer) {
  Pool* pool = owner_of(pointer);
  if (pool == nullptr) return backend().free_foreign(pointer);
  Context* idle = nullptr;
  if (const Hold block = Hold::for_free(*pool, pointer); has_streams(block)) {
    idle = block.context();
    if (block.space() == PK_DEVICE) {
      idle->synchronize_if_busy();
    } else {
      for (Context* context : contexts_in_use()) context->synchronize_if_busy();
    }
  }
  if (!pool->try_free(pointer, nullptr, 0, idle)) Hold::for_free(*pool, pointer).free(nullptr);
  if (pool->closed() || pool->direct()) pool->tidy(true);
}

}  // namespace pk
