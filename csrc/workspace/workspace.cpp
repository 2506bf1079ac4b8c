#include "workspace/workspace.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "pool/calls/defaults.h"
#include "stream/streams.h"
#include "workspace/footprints.h"
#include "workspace/lent_memory.h"

namespace pk {
namespace {

// Sizes above kMaxBytes are not rounded, so they cannot overflow; they are refused later.
size_t aligned(size_t bytes, pk_space space) {
  return bytes > kMaxBytes ? bytes : round_up(bytes, alignment_of(space));
}

[[noreturn]] void fail_for_no_scope() {
  fail(PK_ERROR_INVALID_VALUE, "The workspace has no open scope: it must be entered first.");
}

[[noreturn]] void fail_for_hold() {
  fail(PK_ERROR_INVALID_VALUE,
       "The workspace cannot rewind the caller's memory: a block of a scope that has ended is "
       "still exported, locked or in a graph.");
}

}  // namespace

Workspace::Workspace(const pk_workspace_options& options, int device) : device_(device) {
  if (options.keyed != 0) key_ = options.key;
  try {
    lend(sides_[0], options.device_memory, options.device_bytes);
    device_ = find_context(device_).device();
    lend(sides_[1], options.pinned_memory, options.pinned_bytes);
    for (Side& side : sides_) {
      const size_t asked = side.space == PK_DEVICE ? options.device_bytes : options.pinned_bytes;
      if (side.lent.begin != nullptr) continue;
      resize(side, std::max(asked, key_ ? footprint(*key_, side.space) : 0));
    }
  } catch (...) {
    drop_arenas();
    throw;
  }
}

void Workspace::lend(Side& side, void* memory, size_t bytes) {
  if (memory == nullptr) return;
  const size_t alignment = alignment_of(side.space);
  const size_t skipped = -address_of(memory) % alignment;
  if (bytes > kMaxBytes || address_of(memory) + bytes < bytes || bytes < skipped + alignment) {
    fail(PK_ERROR_INVALID_VALUE,
         "The %zu bytes at %p cannot be an arena, which is whole pieces of %zu aligned bytes.",
         bytes, memory, alignment);
  }
  side.lent = {static_cast<std::byte*>(memory) + skipped, (bytes - skipped) & ~(alignment - 1)};
  Hold block = hold_lent_memory(side.lent.begin, side.lent.bytes, side.space);
  if (side.space == PK_DEVICE) {
    if (device_ != -1 && device_ != block.device()) {
      fail(PK_ERROR_INVALID_VALUE,
           "The workspace is for device %d, but its memory is on device %d.", device_,
           block.device());
    }
    device_ = block.device();
  }
  side.arena =
      Arena::make(lock_, std::move(block), address_of(side.lent.begin), side.lent.bytes, true);
}

// With turn_, or in the constructor.
void Workspace::replace_arena(Side& side, size_t capacity) {
  PK_ASSERT(scopes_.empty());
  std::shared_ptr<Arena> arena;
  if (capacity != 0) {
    void* memory = allocate_block(&default_group(side.space, device_), capacity, PK_STREAM_ANY);
    const Hold block(memory);
    try {
      arena = Arena::make(lock_, Hold(memory), address_of(memory), capacity, false);
    } catch (...) {
      block.free_regardless(nullptr);
      throw;
    }
  }
  {
    const Guard guard(*lock_);
    std::swap(arena, side.arena);
    side.wanted = capacity;
    side.largest = std::max(side.largest, capacity);
  }
  if (arena) arena->abandon();
}

// The old arena goes first, so that its pages can serve the new one.
void Workspace::resize(Side& side, size_t capacity) {
  const size_t before = side.capacity();
  replace_arena(side, 0);
  try {
    replace_arena(side, aligned(capacity, side.space));
  } catch (const std::exception&) {
    try {
      replace_arena(side, before);
    } catch (const Error& error) {
      if (error.code() == PK_ERROR_INTERRUPTED) throw;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error is the cause
    }
    throw;
  }
}

void Workspace::drop_arenas() noexcept {
  for (Side& side : sides_) {
    if (const auto arena = std::exchange(side.arena, nullptr)) arena->abandon();
  }
}

void Workspace::close() {
  if (const Guard turn(turn_); !scopes_.empty()) {
    fail(PK_ERROR_INVALID_VALUE, "Cannot close a workspace while one of its scopes is open.");
  }
  // With no lock, or a fork would wait too. An arena on the caller's memory is never replaced.
  for (const Side& side : sides_) {
    if (side.lent.begin != nullptr && side.arena->alive()) side.arena->wait_for_users();
  }
  const Guard turn(turn_);
  drop_arenas();
}

pk_workspace_options Workspace::options_for_clone() {
  const Guard guard(*lock_);
  pk_workspace_options options{};
  options.device_bytes = sides_[0].capacity();
  options.pinned_bytes = sides_[1].capacity();
  options.key = key_.value_or(0);
  options.keyed = key_.has_value();
  return options;
}

void Workspace::fill(pk_workspace_stats& stats) {
  const Guard guard(*lock_);
  const auto& [device, pinned] = sides_;
  stats = {stats.struct_size, device.capacity(), device.offset(), device.spilled,
           pinned.capacity(), pinned.offset(),   pinned.spilled,  device_};
}

void Workspace::expand(size_t device_bytes, size_t pinned_bytes) {
  const Guard turn(turn_);
  const auto asked = [&](const Side& side) {
    return side.space == PK_DEVICE ? device_bytes : pinned_bytes;
  };
  for (const Side& side : sides_) {
    if (side.lent.begin != nullptr && asked(side) > side.capacity()) {
      fail(PK_ERROR_INVALID_VALUE, "The %s arena is the caller's memory, so it cannot grow.",
           space_name(side.space));
    }
  }
  for (Side& side : sides_) {
    if (asked(side) <= side.capacity()) continue;
    const size_t wanted = std::max(side.wanted, asked(side));
    if (scopes_.empty()) resize(side, asked(side));
    side.wanted = wanted;
  }
}

void Workspace::begin_cycle(Side& side) {
  const bool rewound = !side.arena || side.arena->rewind(0);
  if (side.lent.begin != nullptr) {
    if (!rewound) fail_for_hold();
    return;
  }
  const size_t wanted =
      std::max({side.wanted, side.largest, key_ ? footprint(*key_, side.space) : 0});
  if (rewound && wanted == side.capacity() && (!side.arena || side.arena->alive())) return;
  try {
    resize(side, wanted);
  } catch (const Error& error) {
    // This cycle may need less. If not, its spills will report the shortage.
    if (error.code() != PK_ERROR_OUT_OF_MEMORY) throw;
  }
}

// An arena hands out addresses without asking its pool, which must therefore stay on the device.
void Workspace::begin_device_cycle(std::array<OpenScope, 2>& awake) {
  using enum OpenScope::IfSuspended;
  auto& [of_arena, of_spills] = awake;
  Side& side = side_of(PK_DEVICE);
  const auto keep_arena_awake = [&] {
    if (!side.arena || of_arena.books() == &side.arena->books()) return;
    of_arena = OpenScope(side.arena->books(), refuse);
  };
  keep_arena_awake();  // first, so that a refusal leaves the arena as it was
  begin_cycle(side);
  keep_arena_awake();
  if (side.lent.begin != nullptr) return;
  // A suspended pool refuses spills by itself, and the cycle may need only pinned memory.
  Books& spills = default_pool(PK_DEVICE, device_).books();
  if (&spills != of_arena.books()) of_spills = OpenScope(spills, allow);
}

Workspace::ScopeId Workspace::enter() {
  const Guard turn(turn_);
  std::array<OpenScope, 2> awake;
  if (scopes_.empty()) {
    begin_device_cycle(awake);
    begin_cycle(side_of(PK_PINNED));
    owner_ = pthread_self();
  } else if (pthread_equal(owner_, pthread_self()) == 0) {
    fail(PK_ERROR_INVALID_VALUE,
         "Another thread has a scope of this workspace open. Attach to it, or use a clone.");
  }
  const Guard guard(*lock_);
  const auto mark = [](const Side& side) {
    return Mark{side.arena ? side.arena->slices() : 0, side.spills.size()};
  };
  scopes_.push_back({++scopes_so_far_, {mark(sides_[0]), mark(sides_[1])}});
  if (scopes_.size() == 1) {
    sides_[0].spilled = sides_[1].spilled = 0;
    std::swap(awake, awake_);
  }
  open_ = true;
  return scopes_so_far_;
}

// The caller has cleared `open_`, so no allocation can be made. Returns whether the arena was
// rewound.
bool Workspace::end_scope(Side& side, const Mark& mark) noexcept {
  const size_t needed = side.offset() + side.lacking;
  side.wanted = std::max(side.wanted, needed);
  try {
    if (key_) raise_footprint(*key_, side.space, needed);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a footprint is only a hint
  }
  for (; side.spills.size() > mark.spills; side.spills.pop_back()) {
    const Spill& spill = side.spills.back();
    spill.block.free_regardless(spill.stream.get());
    side.lacking -= spill.wanted;
  }
  return !side.arena || side.arena->rewind(mark.slices);
}

void Workspace::leave() {
  const Guard turn(turn_);
  if (scopes_.empty()) fail_for_no_scope();
  const Scope scope = scopes_.back();
  {
    const Guard guard(*lock_);
    open_ = false;
    scopes_.pop_back();
    ends_.store(ends() + 1, std::memory_order_relaxed);
  }
  bool stuck = false;
  for (size_t i = 0; i < sides_.size(); ++i) {
    stuck |= !end_scope(sides_[i], scope.marks[i]) && sides_[i].lent.begin != nullptr;
  }
  if (scopes_.empty()) {
    awake_ = {};
    if (stuck) fail_for_hold();
    return;
  }
  const Guard guard(*lock_);
  open_ = true;
}

Workspace::ScopeId Workspace::innermost() {
  const Guard guard(*lock_);
  if (scopes_.empty()) fail_for_no_scope();
  return scopes_.back().id;
}

bool Workspace::is_open(ScopeId scope) {
  const Guard guard(*lock_);
  return std::ranges::binary_search(scopes_, scope, {}, &Scope::id);
}

void* Workspace::allocate(pk_space space, size_t bytes, pk_stream stream, bool follow_stream,
                          bool only_if_ready) {
  Arena::Request request{bytes, nullptr, stream == PK_STREAM_ANY};
  ResolvedStream seen{nullptr, false};
  if (ordered_ || !(request.any || is_default_stream(stream))) {
    seen = resolve_stream(request.any ? nullptr : stream,
                          follow_stream || space == PK_PINNED ? -1 : device_);
  }
  if (ordered_) request.stream = seen.stream;
  const int device = follow_stream && ordered_ ? seen.stream->context().device() : device_;
  Side& side = side_of(space);
  if (!seen.capturing && device == device_) {
    const Guard guard(*lock_);
    void* pointer =
        open_ && side.arena && side.arena->fits(request) ? side.arena->take(request) : nullptr;
    if (pointer != nullptr) return pointer;
  }
  return only_if_ready ? nullptr : allocate_slowly(side, request, stream, device, seen.capturing);
}

[[gnu::noinline]] void* Workspace::allocate_slowly(Side& side, const Arena::Request& request,
                                                   pk_stream stream, int device, bool capturing) {
  // Other lookups may push the stream out of this thread's cache.
  const StreamRef keep = request.stream != nullptr ? request.stream->shared_from_this() : nullptr;
  const bool suits = !capturing && device == device_;
  for (std::shared_ptr<Arena> arena; !arena || arena->admit(request);) {
    const Guard turn(turn_);
    const Guard guard(*lock_);
    if (!open_) fail_for_no_scope();
    if (!suits || !side.arena || !side.arena->fits(request)) break;
    if (void* pointer = side.arena->take(request)) return pointer;
    arena = side.arena;
  }
  Hold block(allocate_block(&default_group(side.space, device), request.bytes, stream));
  const size_t size = aligned(request.bytes, side.space);
  const Guard turn(turn_);
  try {
    if (scopes_.empty()) fail_for_no_scope();
    side.spills.emplace_back();
  } catch (...) {
    block.free_regardless(keep.get());
    throw;
  }
  void* pointer = block->base();
  side.spills.back() = {std::move(block), keep, suits ? size : 0};
  side.lacking += side.spills.back().wanted;
  const Guard guard(*lock_);
  side.spilled += size;
  return pointer;
}

bool Workspace::try_free(const void* pointer, pk_stream stream) {
  try {
    const Guard guard(*lock_);
    return open_ && std::ranges::any_of(sides_, [&](const Side& side) {
             return side.arena && side.arena->try_free(pointer, stream);
           });
  } catch (const Error&) {
    return false;  // the slow path either copes with it, or meets it again
  }
}

}  // namespace pk
