#include "share/share_handle.h"

#include <bit>
#include <cstddef>
#include <span>

#include "base/error.h"

namespace pk {
namespace {

// The version is that of the mailbox's question and answer too.
struct Fields {
  std::array<char, 7> mark{'P', 'K', 'S', 'H', 'A', 'R', 'E'};
  uint8_t version = 1;
  SharedName name{};
  std::array<uint8_t, 16> unused{};
  uint64_t checksum = 0;
};

// FNV-1a, of the bytes before the checksum.
uint64_t checksum_of(const Fields& fields) {
  uint64_t sum = 0xcbf29ce484222325;
  for (const std::byte byte :
       std::as_bytes(std::span(&fields, 1)).first(offsetof(Fields, checksum))) {
    sum = (sum ^ std::to_integer<uint64_t>(byte)) * 0x100000001b3;
  }
  return sum;
}

}  // namespace

pk_share_handle encode_handle(const SharedName& name) {
  Fields fields{.name = name};
  fields.checksum = checksum_of(fields);
  return std::bit_cast<pk_share_handle>(fields);
}

SharedName decode_handle(const pk_share_handle& handle) {
  const auto fields = std::bit_cast<Fields>(handle);
  if (fields.mark != Fields().mark) {
    fail(PK_ERROR_INVALID_VALUE, "These bytes are not a handle from pk_share.");
  }
  if (fields.version != Fields().version) {
    fail(PK_ERROR_INVALID_VALUE, "The handle has version %d, and this pykernels reads only %d.",
         fields.version, Fields().version);
  }
  if (fields.checksum != checksum_of(fields)) {
    fail(PK_ERROR_INVALID_VALUE, "The handle is damaged: all %zu of its bytes must arrive intact.",
         sizeof handle);
  }
  return fields.name;
}

}  // namespace pk
