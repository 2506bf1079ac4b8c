#include "heap/moves.h"

#include <algorithm>
#include <tuple>

namespace pk {
namespace {

Block* usable(Block* block, const Lane* own) {
  const bool idle = block != nullptr && block->state == Block::State::idle;
  return idle && (block->lane == own || !block->lane->stream) ? block : nullptr;
}

size_t size_of(const Block* block) { return block != nullptr ? block->size : 0; }

// Between sites of equal cost the lowest wins, so that vacated addresses get used again.
auto rank(const MovePlan& site) { return std::tuple(site.fill.size, site.fill.address); }

// A `snug` site has no whole page to spare in the idle blocks beside it.
std::optional<MovePlan> choose_site(const Arena& arena, size_t size, const Lane* own, bool snug) {
  std::optional<MovePlan> best;
  const auto consider = [&](const MovePlan& site) {
    if (!best || rank(site) < rank(*best)) best = site;
  };
  const auto lacking = [&](const Block* flank) {
    return round_up(size - std::min(size - 1, size_of(flank)), arena.page_bytes);
  };
  for (Block* gap = arena.gaps; gap != nullptr; gap = gap->next) {
    Block* below = usable(gap->below, own);
    Block* above = usable(gap->above, own);
    const size_t span = size_of(below) + gap->size + size_of(above);
    if (span < size) continue;
    if (!snug || span - size < arena.page_bytes)
      consider({{gap, gap->address, gap->size}, below, above, {}});
    if (const size_t fill = lacking(below); fill <= gap->size) {
      consider({{gap, gap->address, fill}, below, nullptr, {}});
    }
    if (const size_t fill = lacking(above); fill <= gap->size) {
      consider({{gap, gap->end() - fill, fill}, nullptr, above, {}});
    }
  }
  return best;
}

void add_donors(MovePlan& site, size_t bytes, const Lane& clean, const Lane* own) {
  const Arena& arena = *site.fill.block->arena;
  const auto take = [&](Block* block) {
    PageRun run = whole_pages(block);
    if (bytes == 0 || run.size == 0 || block == site.below || block == site.above) return bytes > 0;
    // A hole that gives only a part gives the end that widens a gap, if either does.
    const bool gap_below = block->below != nullptr && block->below->state == Block::State::gap;
    if (run.size > bytes && !gap_below) run.address += run.size - bytes;
    run.size = std::min(run.size, bytes);
    bytes -= run.size;
    site.moved += run.size;
    site.donors.push_back(run);
    return bytes > 0;
  };
  if (own != nullptr) own->bins[arena.shelf].for_each(arena.page_bytes, take);
  clean.bins[arena.shelf].for_each(arena.page_bytes, take);
}

}  // namespace

PageRun whole_pages(Block* block) {
  const size_t page = block->arena->page_bytes;
  const uintptr_t origin = block->arena->extent_at(block->address).first->address;
  const uintptr_t begin = origin + round_up(block->address - origin, page);
  const uintptr_t end = origin + round_down(block->end() - origin, page);
  return {block, begin, end > begin ? end - begin : 0};
}

std::optional<MovePlan> plan_moves(const Arena& arena, size_t size, size_t slack, const Lane& clean,
                                   const Lane* own) {
  slack = round_down(slack, arena.page_bytes);
  std::optional<MovePlan> plan;
  for (const bool snug : {false, true}) {
    plan = choose_site(arena, size, own, snug);
    if (!plan) break;
    const size_t wanted = plan->fill.size - std::min(plan->fill.size, slack);
    add_donors(*plan, wanted, clean, own);
    if (plan->moved == wanted) break;
  }
  return plan;
}

}  // namespace pk
