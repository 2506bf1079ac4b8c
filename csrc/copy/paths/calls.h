// The calls that take views: they check them, find their place among other work, and copy.
#pragma once

#include "copy/order/background.h"
#include "pykernels.h"
#include "stream/fence.h"

namespace pk {

// What a call has left to do: one of the two, or nothing.
struct Transfer {
  Fence fence;
  BackgroundRef background;
};

enum class Timing : uint8_t { safe, async };

// `left` may be null.
void copy_view(const pk_view& dst, const pk_view& src, pk_stream stream, Transfer* left);
void copy_pairs(Batch batch, pk_stream stream, Timing timing, Transfer* left);
// dst[dst_rows] = src[src_rows], where one of the two may be null.
void copy_rows(const pk_view& dst, const pk_view* dst_rows, const pk_view& src,
               const pk_view* src_rows, pk_stream stream, Timing timing, Transfer* left);

}  // namespace pk
