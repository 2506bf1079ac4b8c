// The backing that takes whole allocations, or *segments*, from the backend. Each is an extent of
// its own, and goes back only when all of it is idle and clean. In a direct pool each block is a
// segment.
//
// The backend picks the addresses, so each segment is claimed in the registry. The backend may give
// one that is still claimed: by a block that was lost in a reset, or that the program gave to
// cudaFree. extend() sees to both, so no two claims ever overlap.
//
// A segment is acquired under the backing's lock, and without the books'. An idle one is released
// under neither, since the driver may wait for the whole device then.
#include "pool/backing/segment_backing.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_memory.h"
#include "pool/books/registry.h"

namespace pk {
namespace {

class PrivateSegments final : public SegmentSource {
 public:
  virtual ~PrivateSegments() = default;

  void* acquire(pk_space space, Context* context, size_t bytes, const File* /*file*/) override {
    if (space == PK_PAGEABLE) return map_host(bytes, Sharing::copied);
    return space == PK_DEVICE ? context->allocate_device(bytes) : context->allocate_pinned(bytes);
  }
  void release(pk_space space, Context* context, void* base, size_t bytes) noexcept override {
    if (space == PK_PAGEABLE) return unmap_host(base, bytes);
    space == PK_DEVICE ? context->free_device(base, bytes) : context->free_pinned(base, bytes);
  }
  bool may_block(pk_space /*space*/) const override { return true; }
};

// Idle segments are not given back to make way for a larger one, since the driver would wait for
// the whole device. So once they outweigh both this and the live peak, new ones have room to grow
// into, which bounds a run of rising sizes at a few times the last.
bool outgrows_its_segments(const Counters& counters, size_t initial) {
  constexpr size_t kLittle = 256 * MiB;
  const size_t usual = std::max({kLittle, counters.recent_peak(), initial});
  return counters.reserved() - counters.used() > usual;
}

class SegmentBacking final : public Backing {
 public:
  explicit SegmentBacking(Books& books)
      : Backing(books),
        space_(books.setup().space),
        source_(books.setup().shared ? *books.setup().shared : immortal<PrivateSegments>()) {}

  void release(const Release& release) override;
  Evictable* evictable() override { return nullptr; }
  bool admits_peers() const override { return false; }
  void admit_peer(int /*device*/) override {
    fail(PK_ERROR_NOT_SUPPORTED,
         "This pool's blocks are the driver's own allocations; cudaDeviceEnablePeerAccess opens "
         "them.");
  }

 private:
  size_t page_bytes(SizeClass /*size_class*/) const override { return kHugePage; }
  std::unique_ptr<PoolZone> make_zone(SizeClass size_class, Context* context,
                                      size_t smallest_block) override {
    auto zone = std::make_unique<PoolZone>(books_, size_class, context, kHugePage, smallest_block);
    // An initial size is there to be cut.
    zone->keeps_extents_whole = size_class == kLarge && books_.setup().initial == 0;
    return zone;
  }
  void* extend(PoolZone& zone, size_t size, const PoolRequest* request, bool with_slack) override;

  size_t segment_bytes(const PoolZone& zone, size_t size, bool with_slack) const;
  void release_segments(size_t wanted);

  const pk_space space_;
  SegmentSource& source_;
};

// A registration of its own would lock 4 MiB for each block of 2.1 MiB. So once a pool holds enough
// that the spare room is a small share, such a block's registration has room for more of its size.
size_t SegmentBacking::segment_bytes(const PoolZone& zone, size_t size, bool with_slack) const {
  constexpr size_t kReservedPerSpare = 8;
  // Rounding this much up wastes 3%, and one survivor keeps all of it.
  constexpr size_t kMostSpare = 64 * MiB;
  if (books_.setup().direct()) return size;
  const Counters& counters = books_.locked_ledger().counters;
  const size_t least = round_up(size, kHugePage);
  if (with_slack && zone.home == kLarge &&
      outgrows_its_segments(counters, books_.setup().initial)) {
    const size_t ample = round_up(size + size / 2, kHugePage);
    return ample <= counters.room() ? ample : least;
  }
  if (!with_slack || space_ != PK_PINNED || least % size <= least / 100 * kSlackPercent)
    return least;
  // Large blocks cannot use room among small ones, so that goes by the small ones alone.
  const size_t held = zone.home == kSmall ? zone.extents.size() * kHugePage : counters.reserved();
  const size_t spare = std::min(held / kReservedPerSpare, kMostSpare);
  const size_t roomy = round_up(size + spare / size * size, kHugePage);
  return roomy <= counters.room() ? roomy : least;
}

void* SegmentBacking::extend(PoolZone& zone, size_t size, const PoolRequest* request,
                             bool with_slack) {
  auto ledger = books_.lock();
  const size_t segment = segment_bytes(zone, size, with_slack);
  if (segment > ledger->counters.room()) return nullptr;
  ledger.unlock();
  // A segment at the address of a block that was lost in a reset cannot be used. It stays in
  // `taken` while we ask again, so that the backend must give another address.
  const auto undo = [&](void* base) { source_.release(space_, zone.context, base, segment); };
  std::vector<std::unique_ptr<void, decltype(undo)>> taken;
  for (Claim earlier{&books_, 0}; earlier.owner != nullptr;) {
    if (taken.empty() || !earlier.owner->lock()->forget(earlier.address)) {
      taken.emplace_back(nullptr, undo)
          .reset(source_.acquire(space_, zone.context, segment, request ? request->file : nullptr));
    }
    earlier = claim_range(address_of(taken.back().get()), segment, books_);
  }
  const uintptr_t address = address_of(taken.back().get());
  ledger.lock();
  Heap& heap = ledger->heap();
  Range* whole = nullptr;
  try {
    whole = heap.make_idle(heap.add_extent(zone, address, segment), heap.clean(), 0);
  } catch (...) {
    unclaim_range(address);
    throw;
  }
  std::ignore = taken.back().release();
  ledger->counters.add_reserved(segment, 1);
  return request != nullptr ? ledger->activate(whole, size, *request) : whole->base();
}

// The backend may wait for the device to free a segment, so no lock is held then.
void SegmentBacking::release_segments(size_t wanted) {
  struct Segment {
    Context* context;
    uintptr_t address;
    size_t size;
  };
  std::vector<Segment> segments;
  {
    const auto ledger = books_.lock();
    if (ledger->gone()) return;
    Heap& heap = ledger->heap();
    std::vector<Range*> whole;
    for (const Bins& bins : heap.clean().bins) {
      bins.for_each(books_.setup().direct() ? 0 : kHugePage, [&](Range* range) {
        if (wanted > 0 && range->below == nullptr && range->above == nullptr) {
          whole.push_back(range);
          wanted -= std::min(wanted, range->size);
        }
        return wanted > 0;
      });
    }
    segments.reserve(whole.size());
    for (Range* range : whole) {
      segments.push_back({zone_of(*range).context, range->address, range->size});
      unclaim_range(range->address);
      ledger->counters.remove_reserved(range->size);
      heap.remove_extent(heap.carve(range, range->address, range->size));
    }
  }
  for (const auto& [context, address, size] : segments) {
    source_.release(space_, context, pointer_to(address), size);
  }
}

void SegmentBacking::release(const Release& release) {
  if (release.may_block || !books_.ordered() || !source_.may_block(space_)) {
    release_segments(release.bytes);
  }
  // Every free in a shared pool comes here, and must not wait for the backing's lock while another
  // thread pins gigabytes under it.
  if (books_.setup().shared) return;
  const Guard growing(lock());
  books_.take_finished_zones();
}

}  // namespace

std::unique_ptr<Backing> make_segment_backing(Books& books) {
  return std::make_unique<SegmentBacking>(books);
}

}  // namespace pk
