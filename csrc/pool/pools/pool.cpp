#include "pool/pools/pool.h"

#include <algorithm>

#include "base/error.h"
#include "pool/backing/paged_backing.h"
#include "pool/backing/segment_backing.h"
#include "pool/pools/out_of_memory.h"
#include "stream/streams.h"

namespace pk {
namespace {

std::unique_ptr<Backing> make_backing(Books& books) {
  const PoolSetup& setup = books.setup();
  const bool paged = !setup.direct() && setup.space != PK_PINNED &&
                     (setup.space == PK_PAGEABLE || find_context(setup.device).pages() != nullptr);
  return paged ? make_paged_backing(books) : make_segment_backing(books);
}

}  // namespace

Pool::Pool(const PoolSetup& setup, const PoolTuning& tuning)
    : books_(this, setup), backing_(make_backing(books_)) {
  tune(tuning);
}

void Pool::tune(PoolTuning tuning) {
  if (setup().no_growth) {
    const size_t most = round_up(setup().initial, setup().page_bytes(setup().initial));
    tuning.limit = tuning.limit != 0 ? std::min(tuning.limit, most) : most;
  }
  std::unique_lock growing(backing_->lock());
  books_.lock()->counters.tune(tuning);
  growing.unlock();
  if (books_.lock()->counters.over_limit()) trim();
}

void Pool::allow_peer(int peer) {
  constexpr pk_status kPeerAccessUnsupported = 217;
  // A context takes much memory, so for a device that has none, ours answers for the way back.
  const bool unstarted = peer >= 0 && peer < backend().device_count() && !backend().in_use(peer);
  if (!unstarted) peer = find_context(peer).device();
  if (space() != PK_DEVICE || peer == device()) return;
  if (!(unstarted ? find_context(device()).can_reach(peer)
                  : find_context(peer).can_reach(device()))) {
    fail(kPeerAccessUnsupported, "Device %d cannot reach the memory of device %d.", peer, device());
  }
  backing_->admit_peer(peer);
}

void Pool::take_initial() {
  if (setup().initial == 0) return;
  const size_t limit = tuning().limit;
  const size_t page = setup().page_bytes(limit);
  size_t bytes = round_up(setup().initial, page);
  if (limit != 0) bytes = std::min(bytes, round_down(limit, page));
  try {
    if (bytes != 0) backing_->grow(bytes, nullptr, false);
  } catch (const Error& error) {
    if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
    fail_out_of_memory(books_, bytes, error.what());
  }
}

void Pool::release(const Release& release) {
  if (release.may_block && release.pending == Pending::poll) reclaimer_.fence(false);
  reclaimer_.poll(nullptr, release.may_block, [] { return false; });
  if (release.pending == Pending::wait) reclaimer_.wait(release.may_block);
  backing_->release(release);
}

void Pool::tidy(bool may_block) noexcept {
  try {
    release({.may_block = may_block});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

void Pool::trim() {
  release({.pending = Pending::wait});
  if (const Guard growing(backing_->lock()); backup_) backup_->keep_only(Hold::all_in(books_));
  books_.lock()->counters.restart_recent_peak();
}

std::unique_ptr<Backup> Pool::exchange_backup(std::unique_ptr<Backup> backup) {
  const Guard growing(backing_->lock());
  return closed() ? std::move(backup) : std::exchange(backup_, std::move(backup));
}

bool Pool::close() {
  std::unique_ptr<Backup> freed_without_the_locks;
  const Guard growing(backing_->lock());
  freed_without_the_locks = std::move(backup_);
  return books_.close();
}

}  // namespace pk
