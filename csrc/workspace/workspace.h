// A workspace: scopes over two arenas, one for each *side*, device and pinned; see pk_workspace.
//
// Scopes nest, and the end of each frees what was allocated in it. A *cycle* lasts from the start
// of the outermost scope to its end. A request that the arena cannot serve *spills*: it gets a
// block of the default pool, which ends with the scope too. The room that was lacking is
// remembered, and the arena grows by it when the next cycle begins.
//
// An arena is replaced only between cycles, and one on the caller's memory never. Only the thread
// that began a cycle opens scopes in it, but any thread may allocate. The pools that serve the
// device side cannot be suspended during a cycle.
//
// `turn_` is held by the one thread that opens or ends a scope, changes an arena or notes a spill,
// and pools are called under it. `lock_` is all that a warm allocation takes, and no pool is called
// under it. The arenas share `lock_`, since one with a held slice outlives its workspace.
#pragma once

#include <pthread.h>

#include <array>
#include <optional>

#include "pool/lifetime/open_scope.h"
#include "workspace/arena.h"

namespace pk {

class Workspace {
 public:
  using ScopeId = uint64_t;

  Workspace(const pk_workspace_options& options, int device);
  ~Workspace() { drop_arenas(); }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  int device() const { return device_; }
  pk_workspace_options options_for_clone();
  void fill(pk_workspace_stats& stats);
  void expand(size_t device_bytes, size_t pinned_bytes);
  void close();
  // The memory of the caller's that an arena lies on, if any.
  Span lent(pk_space space) const { return sides_[space == PK_PINNED ? 1 : 0].lent; }

  ScopeId enter();
  void leave();
  ScopeId innermost();  // throws if there is none
  bool is_open(ScopeId scope);
  // Rises whenever a scope ends.
  uint64_t ends() const { return ends_.load(std::memory_order_relaxed); }

  // As allocate_block. With `follow_stream`, device memory is that of the stream's device.
  void* allocate(pk_space space, size_t bytes, pk_stream stream, bool follow_stream,
                 bool only_if_ready);
  // As pk_free, in the common case. False in any other, and for other memory.
  bool try_free(const void* pointer, pk_stream stream);

 private:
  struct Spill {
    Hold block;
    StreamRef stream;
    size_t wanted;  // the room that it lacked
  };
  struct Side {
    pk_space space;
    Span lent{};
    std::shared_ptr<Arena> arena{};
    std::vector<Spill> spills{};
    size_t wanted = 0;   // the capacity for the next cycle
    size_t largest = 0;  // capacity so far, to which it returns after a shortage
    size_t lacking = 0;  // over the live spills
    size_t spilled = 0;

    size_t capacity() const { return arena ? arena->capacity() : 0; }
    size_t offset() const { return arena ? arena->offset() : 0; }
  };
  struct Mark {
    size_t slices;
    size_t spills;
  };
  struct Scope {
    ScopeId id;
    std::array<Mark, 2> marks;
  };

  Side& side_of(pk_space space) { return sides_[space == PK_PINNED ? 1 : 0]; }
  void lend(Side& side, void* memory, size_t bytes);
  void replace_arena(Side& side, size_t capacity);
  void resize(Side& side, size_t capacity);
  void begin_cycle(Side& side);
  void begin_device_cycle(std::array<OpenScope, 2>& awake);
  bool end_scope(Side& side, const Mark& mark) noexcept;
  void drop_arenas() noexcept;
  void* allocate_slowly(Side& side, const Arena::Request& request, pk_stream stream, int device,
                        bool capturing);

  const std::shared_ptr<Lock> lock_ = std::make_shared<Lock>();
  const bool ordered_ = !backend().host_only();
  std::optional<uint64_t> key_;
  int device_;

  bool open_ = false;  // there is a scope, and it is not being ended
  std::array<Side, 2> sides_{{{PK_DEVICE}, {PK_PINNED}}};

  Lock turn_;
  std::vector<Scope> scopes_;       // changed with both locks
  std::array<OpenScope, 2> awake_;  // during a cycle: the device arena's pool, and that of spills
  ScopeId scopes_so_far_ = 0;
  std::atomic<uint64_t> ends_{0};
  pthread_t owner_{};
};

}  // namespace pk

struct pk_workspace : pk::Workspace {
  using Workspace::Workspace;

  std::shared_ptr<pk_workspace> self;  // the caller's reference; attachments have their own
};
