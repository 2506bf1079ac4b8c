// The public structs that begin with struct_size. A caller's may be older than ours, and so
// shorter, or newer and longer. The library works on whole copies, and touches the caller's only
// through these functions.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "pykernels.h"

namespace pk {

// Each size that a release has given the struct. A field that is added must mean by zero what the
// library did without it.
template <class Struct>
inline constexpr auto kReleasedSizes = nullptr;
template <>
inline constexpr std::array kReleasedSizes<pk_device_info>{320};
template <>
inline constexpr std::array kReleasedSizes<pk_pool_options>{72};
template <>
inline constexpr std::array kReleasedSizes<pk_pool_stats>{104};
template <>
inline constexpr std::array kReleasedSizes<pk_pointer_info>{32};
template <>
inline constexpr std::array kReleasedSizes<pk_workspace_options>{56};
template <>
inline constexpr std::array kReleasedSizes<pk_workspace_stats>{64};
template <>
inline constexpr std::array kReleasedSizes<pk_view>{56};

// How many bytes the caller's struct has in common with ours. `name` is its name in messages.
template <class Struct>
size_t common_bytes(const Struct* theirs, const char* name) {
  size_t size = 0;
  std::memcpy(&size, theirs, sizeof size);
  if (size >= sizeof(Struct)) [[likely]] {
    return sizeof(Struct);
  }
  if (std::ranges::count(kReleasedSizes<Struct>, static_cast<int>(size)) == 0) {
    fail(PK_ERROR_INVALID_VALUE, "The %s's struct_size is %zu; set it to the struct's sizeof, %zu.",
         name, size, sizeof(Struct));
  }
  return size;
}

// Fields that the caller's lacks are zero.
template <class Struct>
Struct read_struct(const Struct* theirs, const char* name) {
  const size_t bytes = common_bytes(theirs, name);
  if (bytes == sizeof(Struct)) [[likely]] {
    return *theirs;
  }
  Struct whole{};
  std::memcpy(&whole, theirs, bytes);
  return whole;
}

// Calls fill(whole), and gives the caller the fields that it has. If that throws, it gets none.
template <class Struct, class Fill>
void fill_struct(Struct* theirs, const char* name, Fill fill) {
  const size_t bytes = common_bytes(theirs, name);
  Struct whole{};
  std::memcpy(&whole.struct_size, theirs, sizeof whole.struct_size);
  fill(whole);
  std::memcpy(theirs, &whole, bytes);
}

}  // namespace pk
