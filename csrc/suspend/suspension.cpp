// Suspending a pool gives its device pages back and keeps its addresses; resuming maps new pages
// there. Each is all or nothing, across the pools of a group.
//
// A suspension closes each pool's SuspensionGate, waits for our copies and for every device, and
// saves the live blocks to the host. All of that can fail, and then the gates open again. Only
// afterwards are the pages evicted, which cannot fail. A resume opens the gates last. If it fails
// before that, it evicts what it has mapped and keeps the saved bytes, so it can be tried again.
//
// Both wait for the device, so neither holds a lock for long. A Turn keeps other suspensions and
// resumes of the same pools out, and a hold on each block keeps its pages while they are copied.
// The gate opens and closes under the backing's lock too, so no growth is under way when it closes.
#include "suspend/suspension.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/interrupt.h"
#include "copy/order/background.h"
#include "pool/lifetime/open_scope.h"
#include "pool/pools/all_pools.h"
#include "stream/streams.h"
#include "suspend/contents.h"

namespace pk {
namespace {

template <class Ready>
void nap_until(Ready ready) {
  while (!ready()) {
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

// The right to change these pools' states. It is no lock, since its owner waits for the device.
class Turn {
 public:
  explicit Turn(const PoolGroup& group) : members_(group.members) {
    nap_until([&] { return try_to_take(); });
  }
  ~Turn() {
    auto& turns = immortal<Turns>();
    const Guard guard(turns.lock);
    std::erase(turns.taken, this);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  struct Turns {
    Lock lock;
    std::vector<const Turn*> taken;
  };

  bool try_to_take() {
    auto& turns = immortal<Turns>();
    const Guard guard(turns.lock);
    for (const Turn* other : turns.taken) {
      const auto& theirs = other->members_;
      if (std::ranges::find_first_of(members_, theirs) == members_.end()) continue;
      if (other->generation_ != generation_) {
        fail(PK_ERROR_FORKED, "The pool was being suspended or resumed at the fork.");
      }
      if (other->thread_ != thread_) return false;
      fail(PK_ERROR_SUSPENDED, "This thread is suspending or resuming the pool already.");
    }
    turns.taken.push_back(this);
    return true;
  }

  const std::vector<PoolRef> members_;
  const std::thread::id thread_ = std::this_thread::get_id();
  const uint32_t generation_ = fork_generation();
};

// One device's share of a change.
struct Member {
  Pool& pool;
  std::vector<Hold> blocks;  // so that a free and a trim take no page from under the copy
  std::unique_ptr<Backup> backup;

  Evictable& pages() const { return *pool.backing().evictable(); }
};

bool is_suspended(Pool& pool) { return pool.books().lock()->gate.suspended; }

void set_suspended(Pool& pool, bool suspended) {
  const Guard growing(pool.backing().lock());
  pool.books().lock()->gate.suspended = suspended;
}

// Checks for open scopes and closes the gate under one lock, so that none opens in between.
void begin_suspension(Pool& pool) {
  const Guard growing(pool.backing().lock());
  const auto ledger = pool.books().lock();
  if (pool.closed()) fail(PK_ERROR_INVALID_VALUE, "The pool has been destroyed.");
  if (ledger->gate.scopes != 0) {
    fail(PK_ERROR_SUSPENDED,
         "The pool cannot be suspended while a use_pool scope, or a workspace that draws on it, is "
         "open on any thread. Leave that scope first.");
  }
  ledger->gate.suspended = true;
}

std::vector<Member> members_that_are(const PoolGroup& group, bool suspended) {
  std::vector<Member> members;
  for (const PoolRef& pool : group.members) {
    if (is_suspended(*pool) == suspended) members.push_back({*pool, {}, {}});
  }
  return members;
}

void require_suspendable(Pool& pool) {
  const char* why = nullptr;
  if (pool.space() != PK_DEVICE) {
    why = "it holds no device memory";
  } else if (pool.setup().direct()) {
    why = "it is direct, so its addresses are the driver's";
  } else if (pool.backing().evictable() == nullptr) {
    why = "its device has no virtual memory management";
  }
  if (why != nullptr) fail(PK_ERROR_NOT_SUPPORTED, "This pool cannot be suspended: %s.", why);
  find_stream(nullptr, pool.device())->require_no_capture("suspend a pool");
}

void wait_for_users(const std::vector<Member>& members) {
  for (const Member& member : members) {
    nap_until([&] {
      const bool in_use = member.pool.books().lock()->gate.has_accesses();
      if (in_use && in_interrupt_check()) {
        fail(PK_ERROR_NOT_READY,
             "The pool is in use, perhaps by the call that this signal handler interrupted. "
             "Suspend it once the handler has returned.");
      }
      return !in_use;
    });
  }
  // Other devices may be its peers.
  for (Context* context : contexts_in_use()) synchronize_context(*context);
}

}  // namespace

size_t suspend_pool(const PoolGroup& group, bool keep) {
  const Turn turn(group);
  std::vector<Member> members = members_that_are(group, false);
  if (members.empty()) return 0;
  for (const Member& member : members) {
    require_suspendable(member.pool);
    await_background_of_device(member.pool.device());  // they may yet need blocks to work in
  }
  try {
    for (const Member& member : members) begin_suspension(member.pool);
    wait_for_users(members);
    for (Member& member : members) {
      member.pool.reclaimer().wait(true);  // settle() needs the rounds of moved pages to end
      member.pages().settle();
      if (!keep) continue;
      member.blocks = Hold::all_in(member.pool.books());
      member.backup = std::make_unique<Backup>(member.blocks);
    }
    for (const Member& member : members) {
      if (keep) save_contents(member.blocks, *member.backup);
    }
  } catch (...) {
    for (const Member& member : members) set_suspended(member.pool, false);
    throw;
  }
  size_t released = 0;
  for (Member& member : members) {
    released += member.pages().evict();
    member.pool.exchange_backup(std::move(member.backup));
  }
  return released;
}

void resume_pool(const PoolGroup& group) {
  const Turn turn(group);
  std::vector<Member> members = members_that_are(group, true);
  try {
    for (Member& member : members) {
      find_stream(nullptr, member.pool.device())->require_no_capture("resume a pool");
      // No page comes back for a freed block, unless the pool was given a size to keep.
      if (member.pool.setup().initial == 0) member.pool.release({.pending = Pending::wait});
      member.blocks = Hold::all_in(member.pool.books());
      member.backup = member.pool.exchange_backup(nullptr);
      if (member.pool.closed())
        fail(PK_ERROR_SUSPENDED, "The pool was closed before it was resumed.");
      member.pages().repopulate();
    }
    for (const Member& member : members) {
      member.backup ? restore_contents(member.blocks, *member.backup)
                    : zero_contents(member.blocks);
    }
  } catch (...) {
    size_t needed = 0;
    for (Member& member : members) {
      member.pages().evict();
      if (member.backup) member.pool.exchange_backup(std::move(member.backup));
      needed += member.pool.books().lock()->counters.reserved();
    }
    try {
      throw;
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
      fail(error.code(), {.device = members.front().pool.device()},
           "Out of memory: resuming the pool needs %s on device %d. It stays suspended and whole; "
           "free some memory, or empty other libraries' caches, and try again. %s",
           describe_bytes(needed).c_str(), members.front().pool.device(), error.what());
    }
  }
  for (const Member& member : members) set_suspended(member.pool, false);
}

void destroy_keeping_contents(const PoolGroupRef& group) {
  const auto has_contents = [](const PoolRef& pool) {
    return is_suspended(*pool) && backend().usable() && !Hold::all_in(pool->books()).empty();
  };
  if (!group->permanent && std::ranges::any_of(group->members, has_contents)) resume_pool(*group);
  destroy_pool(group);
}

void begin_use(PoolGroup& group) {
  std::vector<OpenScope> scopes;
  scopes.reserve(group.members.size());
  for (const PoolRef& pool : group.members) {
    scopes.emplace_back(pool->books(), OpenScope::IfSuspended::refuse);
  }
  for (OpenScope& scope : scopes) scope.detach();
  ++group.uses;
}

void end_use(PoolGroup& group) {
  size_t uses = group.uses;
  do {
    if (uses == 0) fail(PK_ERROR_INVALID_VALUE, "The pool has no pk_pool_begin_use to undo.");
  } while (!group.uses.compare_exchange_weak(uses, uses - 1));
  for (const PoolRef& pool : group.members) --pool->books().lock()->gate.scopes;
}

bool is_suspended(const PoolGroup& group) {
  return std::ranges::any_of(group.members,
                             [](const PoolRef& pool) { return is_suspended(*pool); });
}

}  // namespace pk
