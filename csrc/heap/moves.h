// Where a request that fits no hole should go, and which idle pages should follow it there. Pure.
#pragma once

#include <optional>
#include <vector>

#include "heap/heap.h"

namespace pk {

// Whole pages within one block.
struct PageRun {
  Block* block;
  uintptr_t address;
  size_t size;
};

// The whole pages of an idle block; there may be none.
PageRun whole_pages(Block* block);

struct MovePlan {
  PageRun fill;  // addresses to map
  Block* below;  // idle blocks on either side that complete the request, if any
  Block* above;
  std::vector<PageRun> donors;  // from the smallest holes
  size_t moved = 0;             // their bytes; the rest of the fill must be new
};

// Uses idle memory that is clean or `own`, and maps as few pages as it can. It takes more than
// `slack` bytes of new pages only if no whole idle page is left. Nothing if no gap is large enough.
std::optional<MovePlan> plan_moves(const Arena& arena, size_t size, size_t slack, const Lane& clean,
                                   const Lane* own);

}  // namespace pk
