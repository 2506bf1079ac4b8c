#pragma once

#include <cstddef>
#include <cstdint>

#include "copy/layout/element.h"

namespace pk {

// Copies `count` elements, first to last, between ends that do not overlap. Strides are in bytes,
// and nothing need be aligned. `item_bytes` is the size of a destination element. Bytes between
// the source's elements may be read; those between the destination's are never touched.
using RunFunction = void (*)(std::byte* dst, int64_t dst_stride, const std::byte* src,
                             int64_t src_stride, size_t count, size_t item_bytes);

}  // namespace pk
