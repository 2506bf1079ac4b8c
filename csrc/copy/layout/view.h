// From the views of a caller, who may pass anything, to layouts. A caller's pk_view may be shorter
// than ours, so elsewhere only the first release's fields may be read from it.
#pragma once

#include "copy/layout/layout.h"
#include "pykernels.h"

namespace pk {

// Checks both views, broadcasts `src` to `dst` as numpy.copyto does, and simplifies. Throws an
// Error for anything wrong. In the result, spans and addresses cannot overflow, and count() times
// the size of either element fits an int64_t. Empty arrays may have null data.
Layout make_layout(const pk_view& dst, const pk_view& src);

// The ends of a copy whose rows go by index.
enum class Indexed : uint8_t { dst, src, both };

struct RowPairing {
  Layout layout;  // its indices are left to the caller, as is simplifying it then
  Span dst, src;  // of the whole arrays
  bool dst_overlaps_itself;
};

// As make_layout, for `count` rows of each indexed end.
RowPairing pair_rows(const pk_view& dst, const pk_view& src, int64_t count, Indexed indexed);

// The length of a view of row indices, which is checked.
int64_t count_indices(const pk_view& rows, const char* role);

}  // namespace pk
