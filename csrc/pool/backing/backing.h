// What lies behind a pool's addresses: pages that can move, or whole segments. Nothing else takes a
// pool's memory from the backend or gives it back, and nothing else knows which of the two it is.
#pragma once

#include <memory>

#include "pool/books/books.h"

namespace pk {

// How a release of idle memory treats queued work.
enum class Pending : uint8_t { poll, wait };

struct Release {
  size_t bytes = kMaxBytes;  // about as many as are wanted
  Pending pending = Pending::poll;
  bool may_block = true;                 // in the backend, and in a fence over a whole context
  const PoolRequest* request = nullptr;  // memory that it could use as it is stays
};

// A backing whose memory can go while its addresses stay. All three are for a pool that is
// suspended, and so cannot grow.
class Evictable {
 public:
  // Waits until the pages are mapped in one place each.
  virtual void settle() = 0;
  // After that, gives all the pages back. Returns their bytes.
  virtual size_t evict() noexcept = 0;
  // Maps new ones where any are still needed, open to the same peers; all or nothing.
  virtual void repopulate() = 0;

 protected:
  ~Evictable() = default;
};

class Backing {
 public:
  virtual ~Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;

  // Held by the one thread that is changing the pool's memory or its limit. It is never held while
  // waiting for the device.
  Lock& lock() { return lock_; }

  // Makes a hole of `bytes`, and serves the request from it. With no request the hole stays idle.
  // nullptr if the limit forbids it. `with_slack` lets it take a little more than it must, where
  // that is quicker.
  void* grow(size_t bytes, const PoolRequest* request, bool with_slack);

  // Gives back memory of the clean lane, and the zones that are finished.
  virtual void release(const Release& release) = 0;
  virtual Evictable* evictable() = 0;  // nullptr if it is not
  virtual bool admits_peers() const = 0;
  // Opens present and future memory to another device, if it admits peers.
  virtual void admit_peer(int device) = 0;

 protected:
  // A pool may hold this share more than it needs, where that saves calls to the backend.
  static constexpr size_t kSlackPercent = 2;

  explicit Backing(Books& books) : books_(books) {}

  // ---- With the backing's lock ----
  // Makes sure that zones of the live context, and of the right page size, serve requests.
  void open_zones();
  virtual size_t page_bytes(SizeClass size_class) const = 0;  // with the books' lock too
  virtual std::unique_ptr<PoolZone> make_zone(SizeClass size_class, Context* context,
                                              size_t smallest_block) = 0;  // likewise
  // The rest of `grow`, for a rounded size that fits no hole.
  virtual void* extend(PoolZone& zone, size_t size, const PoolRequest* request,
                       bool with_slack) = 0;

  Books& books_;

 private:
  Lock lock_;
};

}  // namespace pk
