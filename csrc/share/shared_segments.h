// The segments of shareable pools. Each is one block, mapped from a file that other processes can
// be given.
#pragma once

#include <optional>

#include "backend/backend.h"
#include "base/mailbox.h"

namespace pk {

struct SharedSegment {
  void* base;
  size_t bytes;
  pk_space space;
  DeviceIdentity device;
  File file;
};

// Maps `file`, or new memory if that is null. `context` is null for pageable memory.
void* acquire_shared(pk_space space, Context* context, size_t bytes, const File* file);
void release_shared(pk_space space, Context* context, void* base, size_t bytes) noexcept;

// A segment's name, which no later one at its address has.
Token token_of(const void* base);
std::optional<SharedSegment> find_shared(const Token& token);

}  // namespace pk
