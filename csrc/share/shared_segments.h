// The segments of shareable pools. Each is one block, mapped from a file that other processes can
// be given.
#pragma once

#include <optional>

#include "backend/backend.h"
#include "base/mailbox.h"
#include "pool/backing/segment_backing.h"

namespace pk {

struct SharedSegment {
  void* base;
  size_t bytes;
  pk_space space;
  DeviceIdentity device;
  File file;
};

SegmentSource& shared_segments();

// A segment's name, which no later one at its address has.
Token token_of(const void* base);
std::optional<SharedSegment> find_shared(const Token& token);

}  // namespace pk
