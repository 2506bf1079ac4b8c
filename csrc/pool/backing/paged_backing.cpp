// The backing that reserves addresses and maps pages into them. It grows by a *move*:
//
//  1. plan_move picks a gap, which is addresses with nothing mapped. The part to map is the *fill*.
//     Idle ranges on either side of it that complete the request are its *flanks*. Whole idle pages
//     from other holes, the *donors*, are mapped there first, and new pages only after them.
//  2. PagedZone::map maps them, while other threads go on allocating and freeing.
//  3. extend joins the fill and the flanks into one hole, and cuts the block from it.
//
// A move never waits for the device. Queued work may still use a donor at its old address, so that
// address stays mapped as a *vacated* range, and becomes a gap once its epoch and round are passed.
// No page of a zone goes back to the driver while the zone has a vacated range. Live blocks never
// move, and a move that fails is undone.
//
// The backing's lock is held over each change, and guards the page tables and the vacated ranges.
// The books' lock is taken for the steps on the heap, and let go to map and unmap. Meanwhile the
// ranges in question are `busy`, so no allocation or free can take them or merge with them.
#include "pool/backing/paged_backing.h"

#include <algorithm>

#include "backend/host_pages.h"
#include "base/error.h"
#include "heap/moves.h"
#include "pool/backing/addresses.h"
#include "pool/backing/paged_zone.h"
#include "stream/rounds.h"

namespace pk {
namespace {

// A request this large first asks what is available, rather than drain the device and then fail.
constexpr size_t kCheckedFrom = 1 * GiB;

PagedZone& paged(PoolZone& zone) { return static_cast<PagedZone&>(zone); }

bool passed(const Range& range) {
  return !range.lane->stream || range.lane->stream->passed() >= range.epoch;
}

// Keeps the request's lane from being pruned while the books' lock is let go.
class LaneUse {
 public:
  LaneUse(Books& books, const PoolRequest* request) : books_(books) {
    const auto ledger = books.lock();
    lane_ = request != nullptr ? ledger->own_lane(*request) : nullptr;
    if (lane_ != nullptr) ++lane_->references;
  }
  ~LaneUse() {
    const auto guard = books_.lock();
    if (lane_ != nullptr) --lane_->references;
  }
  LaneUse(const LaneUse&) = delete;
  LaneUse& operator=(const LaneUse&) = delete;

  Lane* lane() const { return lane_; }

 private:
  Books& books_;
  Lane* lane_;
};

// The busy ranges of one move.
struct Move {
  Range* fill = nullptr;
  RangeQueue<> flanks;
  RangeQueue<> donors;
  size_t moved = 0;  // bytes; the rest of the fill is new
  Epoch epoch = 0;   // the latest among the flanks and donors
  Round round = 0;   // likewise
};

class PagedBacking final : public Backing, public Evictable {
 public:
  explicit PagedBacking(Books& books) : Backing(books) {}

  void release(const Release& release) override;
  bool admits_peers() const override { return true; }
  void admit_peer(int device) override;

  Evictable* evictable() override { return this; }
  void settle() override;
  size_t evict() noexcept override;
  void repopulate() override;

 private:
  size_t page_bytes(SizeClass size_class) const override {
    return size_class == kLarge ? books_.setup().page_bytes(books_.limit()) : kHugePage;
  }
  std::unique_ptr<PoolZone> make_zone(SizeClass size_class, Context* context,
                                      size_t smallest_block) override;
  void* extend(PoolZone& zone, size_t size, const PoolRequest* request, bool with_slack) override;

  void require_available(PagedZone& zone, size_t size);
  void reserve_addresses(PagedZone& zone, size_t size);
  bool plan_move(Move& move, PagedZone& zone, size_t size, Lane* own, bool with_slack);
  void undo_move(Move& move);
  void unmap_vacated(PagedZone& zone);
  void wait_for_vacated();
  void release_pages(PagedZone& zone, size_t& wanted);
  void release_addresses(PagedZone& zone);

  uint64_t peers_ = 0;
};

std::unique_ptr<PoolZone> PagedBacking::make_zone(SizeClass size_class, Context* context,
                                                  size_t smallest_block) {
  Pages* pages = books_.setup().dry() ? &dry_pages() : (context ? context->pages() : &host_pages());
  if (pages == nullptr) {
    fail(PK_ERROR_CONTEXT_LOST, "The device has had no virtual memory management since its reset.");
  }
  return std::make_unique<PagedZone>(books_, size_class, context, page_bytes(size_class),
                                     smallest_block, *pages);
}

void PagedBacking::require_available(PagedZone& zone, size_t size) {
  if (size < kCheckedFrom) return;
  auto ledger = books_.lock();
  const size_t lacking =
      size - std::min(size, ledger->counters.reserved() - ledger->counters.used());
  ledger.unlock();
  if (lacking >= kCheckedFrom && lacking > zone.pages.available()) {
    fail(PK_ERROR_OUT_OF_MEMORY, "There is not that much memory free.");
  }
}

void PagedBacking::reserve_addresses(PagedZone& zone, size_t size) {
  size = round_up(size, zone.page_bytes);
  size_t wanted = next_reservation(books_.setup(), zone, size, books_.limit());
  void* base = nullptr;
  while (base == nullptr) {
    try {
      base = zone.pages.reserve(wanted);
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY || wanted == size) throw;
      wanted = std::max(size, round_down(wanted / 8, zone.page_bytes));
    }
  }
  try {
    const auto ledger = books_.lock();
    ledger->heap().make_gap(ledger->heap().add_extent(zone, address_of(base), wanted));
  } catch (...) {
    zone.pages.unreserve(base, wanted);
    throw;
  }
  count_reserved_addresses(static_cast<ptrdiff_t>(wanted));
}

// Returns false if the limit forbids it.
bool PagedBacking::plan_move(Move& move, PagedZone& zone, size_t size, Lane* own, bool with_slack) {
  auto ledger = books_.lock();
  Heap& heap = ledger->heap();
  std::optional<MovePlan> site;
  for (;;) {
    const size_t peak = std::max(ledger->counters.recent_peak(), ledger->counters.used() + size);
    const size_t allowed = with_slack ? peak + peak / 100 * kSlackPercent : 0;
    const size_t slack =
        std::min(ledger->counters.room(), allowed - std::min(allowed, ledger->counters.reserved()));
    site = plan_moves(zone, size, slack, heap.clean(), own);
    if (site) break;
    ledger.unlock();
    reserve_addresses(zone, size);
    ledger.lock();
  }
  if (site->fill.size - site->moved > ledger->counters.room()) return false;

  move.moved = site->moved;
  heap.prepare(2 * site->donors.size() + 2);
  const auto claim = [&](RangeQueue<>& queue, const PageRun& run) {
    move.epoch = std::max(move.epoch, run.range->epoch);
    move.round = std::max<Round>(move.round, run.range->round);
    queue.push(heap.carve(run.range, run.address, run.size));
  };
  for (Range* flank : {site->below, site->above}) {
    if (flank != nullptr) claim(move.flanks, {flank, flank->address, flank->size});
  }
  for (const PageRun& run : site->donors) claim(move.donors, run);
  move.fill = heap.carve(site->fill.range, site->fill.address, site->fill.size);
  return true;
}

void PagedBacking::undo_move(Move& move) {
  const auto ledger = books_.lock();
  ledger->heap().make_gap(move.fill);
  move.flanks.take_all(move.donors);
  while (!move.flanks.empty()) {
    Range* range = move.flanks.pop();
    ledger->heap().make_idle(range, *range->lane, range->epoch);
  }
}

void* PagedBacking::extend(PoolZone& served, size_t size, const PoolRequest* request,
                           bool with_slack) {
  PagedZone& zone = paged(served);
  require_available(zone, size);
  unmap_vacated(zone);
  const LaneUse own(books_, request);
  Move move;
  if (!plan_move(move, zone, size, own.lane(), with_slack)) return nullptr;
  try {
    zone.map(*move.fill, move.donors, peers_);
  } catch (...) {
    undo_move(move);
    throw;
  }
  const auto ledger = books_.lock();
  Heap& heap = ledger->heap();
  UnfencedAddresses& unfenced = ledger->unfenced_addresses();
  while (!move.donors.empty()) {
    Range* donor = move.donors.pop();
    donor->state = Range::State::vacated;
    ++donor->lane->references;
    if (donor->round > fenced_round()) unfenced.bytes += donor->size;
    zone.vacated.push(donor);
  }
  const size_t fresh = move.fill->size - move.moved;
  unfenced.grew_past |= fresh != 0 && unfenced.bytes != 0;
  ledger->counters.add_reserved(fresh, fresh / zone.page_bytes, move.moved / zone.page_bytes);
  // The new owner comes after every pending free on these pages, since all were in its own stream.
  Lane& lane = own.lane() != nullptr ? *own.lane() : heap.clean();
  while (!move.flanks.empty()) heap.make_idle(move.flanks.pop(), lane, move.epoch);
  move.fill->round = move.round;
  Range* joined = heap.make_idle(move.fill, lane, move.epoch);
  return request != nullptr ? ledger->activate(joined, size, *request) : joined->base();
}

// Addresses that pages have left are neither unmapped nor reissued until their work is complete.
void PagedBacking::unmap_vacated(PagedZone& zone) {
  PK_ASSERT(lock().held());
  const Lane* stuck = nullptr;
  for (const Range* range = zone.vacated.front(); range != nullptr; range = range->next) {
    if (passed(*range) || range->lane == stuck) continue;
    range->lane->stream->poll(range->epoch);
    if (!passed(*range)) stuck = range->lane;
  }
  RangeQueue<> all;
  all.take_all(zone.vacated);
  while (!all.empty()) {
    Range* range = all.pop();
    if (!passed(*range) || range->round > passed_round()) {
      zone.vacated.push(range);
      continue;
    }
    zone.pages.unmap(range->base(), range->size);
    const auto ledger = books_.lock();
    --range->lane->references;
    ledger->heap().make_gap(range);
  }
}

void PagedBacking::wait_for_vacated() {
  std::vector<std::pair<StreamRef, Epoch>> streams;
  for (const Guard growing(lock()); const auto& zone : books_.zones()) {
    for (const Range* range = paged(*zone).vacated.front(); range; range = range->next) {
      if (!passed(*range)) streams.emplace_back(range->lane->stream, range->epoch);
    }
  }
  for (const auto& [stream, epoch] : streams) stream->wait(epoch);
}

void PagedBacking::release_pages(PagedZone& zone, size_t& wanted) {
  unmap_vacated(zone);
  if (!zone.vacated.empty()) return;  // an idle page may still be mapped there too
  RangeQueue<> taken;
  {
    const auto ledger = books_.lock();
    Heap& heap = ledger->heap();
    std::vector<PageRun> runs;
    const auto take = [&](Range* range) {
      if (wanted == 0 || range->zone != &zone) return wanted > 0;
      PageRun run = whole_pages(range);
      run.size = std::min(run.size, round_up(wanted, zone.page_bytes));
      wanted -= std::min(wanted, run.size);
      if (run.size > 0) runs.push_back(run);
      return true;
    };
    heap.clean().bins[zone.size_class].for_each(zone.page_bytes, take);
    heap.prepare(2 * runs.size());
    for (const PageRun& run : runs) taken.push(heap.carve(run.range, run.address, run.size));
  }
  while (!taken.empty()) {
    Range* range = taken.pop();
    zone.release(*range);
    const auto ledger = books_.lock();
    ledger->counters.remove_reserved(range->size);
    ledger->heap().make_gap(range);
  }
}

void PagedBacking::release_addresses(PagedZone& zone) {
  for (auto next = zone.extents.begin(); next != zone.extents.end();) {
    const auto [origin, extent] = *next++;
    {
      const auto ledger = books_.lock();
      if (extent.first->state != Range::State::gap || extent.first->above != nullptr) continue;
      ledger->heap().remove_extent(ledger->heap().carve(extent.first, origin, extent.size));
    }
    zone.unreserve(origin, extent.size);
  }
}

void PagedBacking::release(const Release& release) {
  if (release.pending == Pending::wait) wait_for_vacated();
  const Guard growing(lock());
  // If it is addresses that are lacking, even the pages that the request could use are in the way.
  const bool scarce = addresses_are_scarce(books_.setup());
  const PoolZone* needed = nullptr;
  if (release.request != nullptr && !scarce) {
    needed = books_.serving(size_class_of(books_.lock()->rounded(release.request->bytes)));
  }
  size_t wanted = scarce ? kMaxBytes : release.bytes;
  for (const auto& zone : books_.zones()) {
    if (zone.get() != needed) release_pages(paged(*zone), wanted);
    if (scarce) release_addresses(paged(*zone));
  }
  for (const auto& zone : books_.take_finished_zones()) {
    for (const auto& [origin, extent] : zone->extents) paged(*zone).unreserve(origin, extent.size);
  }
}

void PagedBacking::settle() {
  for (bool settled = false; !settled;) {
    wait_for_vacated();
    const Guard growing(lock());
    settled = true;
    for (const auto& zone : books_.zones()) {
      unmap_vacated(paged(*zone));
      settled &= paged(*zone).vacated.empty();
    }
  }
}

size_t PagedBacking::evict() noexcept {
  const Guard growing(lock());
  size_t bytes = 0;
  for (const auto& zone : books_.zones()) bytes += paged(*zone).evict();
  books_.lock()->counters.set_evicted(true);
  return bytes;
}

void PagedBacking::repopulate() {
  const Guard growing(lock());
  try {
    for (const auto& zone : books_.zones()) {
      if (zone->context->alive()) paged(*zone).repopulate(peers_);
    }
  } catch (...) {
    for (const auto& zone : books_.zones()) paged(*zone).evict();
    throw;
  }
  books_.lock()->counters.set_evicted(false);
}

void PagedBacking::admit_peer(int device) {
  const Guard growing(lock());
  open_zones();
  const uint64_t peers = peers_ | (uint64_t{1} << device);
  if (peers == peers_) return;
  for (const auto& zone : books_.zones()) {
    if (zone->context->alive()) paged(*zone).open_to(peers);
  }
  peers_ = peers;
}

}  // namespace

std::unique_ptr<Backing> make_paged_backing(Books& books) {
  return std::make_unique<PagedBacking>(books);
}

}  // namespace pk
