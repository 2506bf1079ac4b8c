// Queues layouts as work for a device. Both ends are its memory or pinned, and do not overlap.
#pragma once

#include <cstddef>

#include "backend/backend.h"
#include "copy/layout/layout.h"
#include "kernels/launch.h"

namespace pk {

// Needs kernels, and a destination that does not overlap itself.
void queue_kernels(Context& context, Layout layout, StreamHandle stream);

// Needs kernels. `job` has all but what describes the indices, which are the source of a layout of
// one dimension and at most kMostItems.
void queue_row_check(Context& context, kernels::RowCheck job, const Layout& indices,
                     StreamHandle stream);

// Whether the kernel for comparisons can read the layout's source.
bool is_comparable(const Layout& layout);
// Needs kernels and such a layout. `job` has all but the walk and the encoding.
void queue_comparison(Context& context, kernels::Comparison job, const Layout& layout,
                      StreamHandle stream);

// By the driver's copies alone, in iteration order, for ends of one type. It takes a call for each
// plane of rows, or even each row.
void queue_rows(Context& context, Layout layout, StreamHandle stream);

// For Route::fill; the source is read now. False if it needs a kernel and there are none.
bool queue_fill(Context& context, const Layout& layout, StreamHandle stream);

// Whether this many small copies should go through a SegmentQueue. If so, the kernels are loaded.
bool segments_pay(Context& context, size_t copies);

// Many plain copies in few kernels.
class SegmentQueue {
 public:
  SegmentQueue(Context& context, StreamHandle stream) : context_(context), stream_(stream) {}

  void add(void* dst, const void* src, size_t bytes);
  void flush();

 private:
  Context& context_;
  StreamHandle stream_;
  kernels::Segments segments_{};
};

}  // namespace pk
