#include "pool/backing/backing.h"

#include <algorithm>

#include "base/error.h"
#include "stream/streams.h"

namespace pk {

void Backing::open_zones() {
  PK_ASSERT(lock_.held());
  if (books_.closed()) fail(PK_ERROR_INVALID_VALUE, "The pool has been destroyed.");
  const PoolSetup& setup = books_.setup();
  Context* context = nullptr;
  if (setup.space != PK_PAGEABLE) {
    const PoolZone* zone = books_.serving(kSmall);
    context = zone && zone->context->alive() ? zone->context : &find_context(setup.device);
  }

  const auto ledger = books_.lock();
  for (const SizeClass size_class : {kSmall, kLarge}) {
    const auto suits = [&](const auto& zone) {
      return zone && zone->context == context && zone->page_bytes == page_bytes(size_class) &&
             zone->home == size_class;
    };
    if (suits(books_.serving(size_class))) continue;
    const auto found = std::ranges::find_if(books_.zones(), suits);
    const bool only_large = size_class == kLarge && setup.initial == 0 && !setup.direct();
    const size_t smallest_block = only_large ? kLargeBlock : setup.alignment();
    ledger->serve_from(found != books_.zones().end()
                           ? **found
                           : ledger->add_zone(make_zone(size_class, context, smallest_block)));
  }
}

void* Backing::grow(size_t bytes, const PoolRequest* request, bool with_slack) {
  const Guard growing(lock_);
  open_zones();
  auto ledger = books_.lock();
  ledger->gate.require_awake();
  const size_t size = request != nullptr ? ledger->rounded(bytes) : bytes;
  if (request != nullptr) {
    if (Lane* own = ledger->own_lane(*request)) ledger->heap().absorb_neighbours(*own);
    void* pointer = ledger->take(*request, with_slack ? Bins::kFewCandidates : SIZE_MAX);
    if (pointer != nullptr) return pointer;
  }
  if (ledger->counters.over_limit()) return nullptr;
  ledger.unlock();
  return extend(*books_.serving(size_class_of(size)), size, request, with_slack);
}

}  // namespace pk
