// A source of blocks in one space, on one device: its books, the backing that gives them memory,
// and the reclaimer that recovers it from streams.
#pragma once

#include <memory>

#include "pool/backing/backing.h"
#include "pool/backing/backup.h"
#include "pool/books/books.h"
#include "pool/lifetime/reclaimer.h"

namespace pk {

class Pool : public std::enable_shared_from_this<Pool> {
 public:
  Pool(const PoolSetup& setup, const PoolTuning& tuning);

  Books& books() { return books_; }
  Backing& backing() { return *backing_; }
  Reclaimer& reclaimer() { return reclaimer_; }

  const PoolSetup& setup() const { return books_.setup(); }
  pk_space space() const { return setup().space; }
  int device() const { return setup().device; }
  bool ordered() const { return books_.ordered(); }
  bool closed() const { return books_.closed(); }

  PoolTuning tuning() { return books_.lock()->counters.tuning(); }
  void tune(PoolTuning tuning);
  void allow_peer(int device);
  void take_initial();

  // Recovers freed memory from streams, and gives idle memory back.
  void release(const Release& release);
  void trim();
  // Gives back the memory that is idle now; without `may_block`, only what is sure to go at once.
  // It reports no failure, since a later call will finish the job.
  void tidy(bool may_block) noexcept;
  // Refuses further requests, and returns whether it was open. Once its last block has gone, the
  // next trim or tidy takes the pool apart.
  bool close();
  bool gone() { return books_.lock()->gone(); }

  // Gives a suspended pool the copy of its contents, and returns the one that it had. A trim drops
  // the bytes of freed blocks from it, and close() drops all of it.
  std::unique_ptr<Backup> exchange_backup(std::unique_ptr<Backup> backup);

 private:
  Books books_;
  std::unique_ptr<Backing> backing_;
  Reclaimer reclaimer_{books_};
  std::unique_ptr<Backup> backup_;  // under the backing's lock
};

using PoolRef = std::shared_ptr<Pool>;

}  // namespace pk
