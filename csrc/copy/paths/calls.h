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
void gather_rows(const pk_view& dst, const pk_view& src, const pk_view& rows, pk_stream stream,
                 Transfer* left);

}  // namespace pk
