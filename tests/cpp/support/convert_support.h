// The reference that runs are compared with.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "copy/layout/element.h"
#include "kernels/cast.h"

namespace pk::test {

inline std::vector<Element> every_element() {
  std::vector<Element> elements;
  for (int32_t dtype = 0; dtype <= PK_COMPLEX128; ++dtype) {
    const size_t bytes = dtype_bytes(dtype);
    if (bytes > 0) elements.push_back({static_cast<pk_dtype>(dtype), bytes, false});
    if (bytes > 1) elements.push_back({static_cast<pk_dtype>(dtype), bytes, true});
  }
  return elements;
}

inline void swap_if_needed(std::byte* item, Element element) {
  const bool is_complex = element.dtype == PK_COMPLEX64 || element.dtype == PK_COMPLEX128;
  const size_t part = element.bytes / (is_complex ? 2 : 1);
  for (size_t at = 0; element.swapped && at < element.bytes; at += part) {
    std::reverse(item + at, item + at + part);
  }
}

inline void cast_one(std::byte* dst, Element to, const std::byte* src, Element from) {
  if (to.dtype == PK_OPAQUE) {
    std::memcpy(dst, src, to.bytes);
    return;
  }
  std::byte item[sizeof(Complex<double>)];
  std::memcpy(item, src, from.bytes);
  swap_if_needed(item, from);
  visit_dtype(from.dtype, [&](auto value) {
    std::memcpy(&value, item, sizeof(value));
    return visit_dtype(to.dtype, [&](auto result) {
      result = cast<decltype(result)>(value);
      return std::memcpy(dst, &result, sizeof(result));
    });
  });
  swap_if_needed(dst, to);
}

}  // namespace pk::test
