// Where a request that fits no hole should go, and which idle pages should follow it there. Pure.
#pragma once

#include <optional>
#include <vector>

#include "heap/heap.h"

namespace pk {

// Whole pages within one range.
struct PageRun {
  Range* range;
  uintptr_t address;
  size_t size;
};

// The whole pages of an idle range; there may be none.
PageRun whole_pages(Range* range);

struct MovePlan {
  PageRun fill;  // addresses to map
  Range* below;  // idle ranges on either side that complete the request, if any
  Range* above;
  std::vector<PageRun> donors;  // from the smallest holes
  size_t moved = 0;             // their bytes; the rest of the fill must be new
};

// Uses idle memory that is clean or `own`, and maps as few pages as it can. It takes more than
// `slack` bytes of new pages only if no whole idle page is left. Nothing if no gap is large enough.
std::optional<MovePlan> plan_moves(const Zone& zone, size_t size, size_t slack, const Lane& clean,
                                   const Lane* own);

}  // namespace pk
