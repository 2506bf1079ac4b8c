#include "share/shared_segments.h"

#include <pthread.h>

#include <map>

#include "base/bytes.h"
#include "base/host_memory.h"
#include "base/lock.h"

namespace pk {
namespace {

struct Segments {
  Lock lock;
  std::map<Token, SharedSegment> by_token;
  std::map<const void*, Token> tokens;
};

constinit std::atomic<bool> any_on_gpu{false};

// A forked child cannot use the GPU, and its files would keep the memory from going back.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    if (!any_on_gpu) return;
    for (auto& [token, segment] : immortal<Segments>().by_token) {
      if (segment.space == PK_DEVICE) segment.file = File();
    }
  });
}

void forget(const void* base) noexcept {
  auto& segments = immortal<Segments>();
  decltype(segments.by_token)::node_type closed_without_the_lock;
  const Guard guard(segments.lock);
  if (const auto found = segments.tokens.extract(base)) {
    closed_without_the_lock = segments.by_token.extract(found.mapped());
  }
}

class SharedSegments final : public SegmentSource {
 public:
  virtual ~SharedSegments() = default;

  void* acquire(pk_space space, Context* context, size_t bytes, const File* file) override;
  void release(pk_space space, Context* context, void* base, size_t bytes) noexcept override;
  bool may_block(pk_space space) const override { return space != PK_DEVICE; }
};

void* SharedSegments::acquire(pk_space space, Context* context, size_t bytes, const File* file) {
  auto& segments = immortal<Segments>();
  const Token token = random_token();
  SharedSegment segment{nullptr, bytes, space, {}, file != nullptr ? file->duplicate() : File()};
  if (space == PK_DEVICE) {
    segment.device = backend().identity(context->device());
    any_on_gpu = !backend().host_only();
  }
  void* base = segment.base = space == PK_PAGEABLE
                                  ? map_shared_host(segment.file, bytes)
                                  : context->map_shared(space, segment.file, bytes);
  try {
    const Guard guard(segments.lock);
    segments.tokens.emplace(base, token);
    segments.by_token.emplace(token, std::move(segment));
  } catch (...) {
    release(space, context, base, bytes);
    throw;
  }
  return base;
}

void SharedSegments::release(pk_space space, Context* context, void* base, size_t bytes) noexcept {
  forget(base);
  if (space == PK_PAGEABLE) return unmap_host(base, bytes);
  space == PK_DEVICE ? context->unmap_shared(base, bytes) : context->free_pinned(base, bytes);
}

}  // namespace

SegmentSource& shared_segments() { return immortal<SharedSegments>(); }

Token token_of(const void* base) {
  auto& segments = immortal<Segments>();
  const Guard guard(segments.lock);
  return segments.tokens.at(base);
}

std::optional<SharedSegment> find_shared(const Token& token) {
  auto& segments = immortal<Segments>();
  const Guard guard(segments.lock);
  const auto found = segments.by_token.find(token);
  if (found == segments.by_token.end()) return std::nullopt;
  const auto& [base, bytes, space, device, file] = found->second;
  return SharedSegment{base, bytes, space, device, file.duplicate()};
}

}  // namespace pk
