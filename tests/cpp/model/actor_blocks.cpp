#include <algorithm>

#include "actor.h"
#include "stream/fence.h"

namespace pk::test::model {
namespace {

constexpr size_t kMostBlocks = 10;  // for each thread, roughly
constexpr size_t kSmallestBlock = 4;

bool is_default(pk_stream stream) { return stream == nullptr || stream == kPerThread; }

void* allocate_foreign(pk_space space, int device, size_t bytes) {
  if (space == PK_PAGEABLE) return new uint8_t[bytes];
  Context& context = backend().context(std::max(device, 0));
  return space == PK_DEVICE ? context.allocate_device(bytes) : context.allocate_pinned(bytes);
}

void free_foreign(const Block& block) {
  Context& context = backend().context(std::max(block.device, 0));
  if (block.space == PK_PAGEABLE) delete[] block.data;
  if (block.space == PK_DEVICE) context.free_device(block.data, block.bytes());
  if (block.space == PK_PINNED) context.free_pinned(block.data, block.bytes());
}

}  // namespace

std::string describe(const Block& block) {
  return show(block.bytes()) + " bytes at " + show(static_cast<void*>(block.data)) + ", space " +
         show(block.space) + ", origin " + show(block.origin);
}

// ---- Order ----

int Actor::device_of(pk_stream stream) const {
  int device = device_;
  if (stream != PK_STREAM_ANY) CHECK_OK(pk_stream_device(stream, &device));
  return device;
}

// For memory on another device, a default stream would be another stream.
bool Actor::can_name(pk_stream stream, const Block& block) const {
  return !is_default(stream) || block.device == -1 || block.device == device_;
}

pk_stream Actor::any_stream() {
  if (random_.one_in(4)) return random_.one_of<pk_stream>({nullptr, kPerThread, PK_STREAM_ANY});
  return random_.pick(mix_.streams);
}

// Most often the stream that the first block is in already.
pk_stream Actor::stream_for(const std::vector<Block*>& blocks) {
  pk_stream stream = blocks.front()->stream;
  if (stream == PK_STREAM_ANY || random_.one_in(3)) stream = any_stream();
  const auto named = [&](const Block* block) { return can_name(stream, *block); };
  return std::ranges::all_of(blocks, named) ? stream : random_.pick(mix_.streams);
}

// Moves the end of the block's chain to `stream`, in one of the ways that are open.
void Actor::order(Block& block, pk_stream stream) {
  if (block.stream == PK_STREAM_ANY || block.stream == stream) return;
  if (block.transfer && !is_default(stream) && random_.one_in(2)) {
    CHECK_OK(pk_transfer_wait(block.transfer.get(), stream));
  } else if (block.known && random_.one_in(2)) {
    CHECK_OK(pk_follow(block.data, block.bytes(), stream));
  } else if (stream == PK_STREAM_ANY) {
    CHECK_OK(pk_stream_synchronize(block.stream));
  } else {
    CHECK_OK(pk_stream_wait(stream, block.stream, -1));
  }
  note_work(block, stream, block.known);
}

// The library's copies need none of this.
void Actor::await_background(Block& block) {
  if (!std::exchange(block.in_background, false)) return;
  CHECK_OK(pk_follow(block.data, block.bytes(), block.stream));
}

void Actor::await(Block& block) {
  await_background(block);
  order(block, PK_STREAM_ANY);
}

// No stream is left with work on pageable memory.
void Actor::note_work(Block& block, pk_stream stream, bool known) {
  block.stream = block.space == PK_PAGEABLE ? PK_STREAM_ANY : stream;
  block.known = block.stream == PK_STREAM_ANY || (known && block.origin != Origin::foreign);
  block.transfer.reset();
}

// ---- Life ----

// These two give nullptr if a limit forbids it.
void* Actor::allocate_within_limit(ModelPool& pool, const Block& block) {
  void* data = nullptr;
  pk_status status = PK_ERROR_NOT_READY;
  if (random_.one_in(4)) status = pk_try_alloc(pool.handle, block.size, block.home, &data);
  if (status == PK_ERROR_NOT_READY) status = pk_alloc(pool.handle, block.size, block.home, &data);
  if (status == PK_ERROR_OUT_OF_MEMORY) {
    world_.totals.add(Totals::refusals);
    return nullptr;
  }
  CHECK_EQ(status == PK_SUCCESS ? "" : std::string(pk_last_error()), "");
  pool.allocations.fetch_add(1, std::memory_order_relaxed);
  return data;
}

void* Actor::allocate(Block& block, const Source& source) {
  const size_t bytes = block.size;
  const bool on_device = block.space == PK_DEVICE;
  if (source.origin == Origin::foreign) return allocate_foreign(block.space, block.device, bytes);
  if (source.origin == Origin::workspace) {
    return on_device && random_.one_in(2) ? allocate_in(nullptr, bytes, block.home)
                                          : workspace_.allocate(block.space, bytes, block.home);
  }
  if (source.origin == Origin::own_pool) {
    block.pool = source.pool->handle;
    return allocate_within_limit(*source.pool, block);
  }
  block.pool = pool_of(block.space, block.device);
  if (source.origin == Origin::default_pool) return allocate_in(block.pool, bytes, block.home);
  MemoryBuffer buffer{0, MemorySpace_Null, MathDomain_UnsignedChar, static_cast<uint32_t>(bytes)};
  CHECK_OK(on_device ? _Alloc(&buffer) : _AllocHost(&buffer));
  return reinterpret_cast<void*>(buffer.pointer);
}

void Actor::start(pk_stream stream) {
  Source source = random_.pick(mix_.sources);
  if (in_scope_ && device_of(stream) == device_ && !random_.one_in(4)) {
    source = {Origin::workspace, random_.one_in(4) ? PK_PINNED : PK_DEVICE};
  }
  const size_t most = mix_.scale.largest_contents >> random_.one_of({0, 0, 1, 3, 8});
  Block block;
  block.origin = source.origin;
  block.space = source.space;
  if (source.origin != Origin::flat && source.origin != Origin::foreign) block.home = stream;
  if (block.space == PK_DEVICE) block.device = device_of(block.home);
  const size_t bytes = std::max(kSmallestBlock, random_.up_to(most));
  const bool padded = source.pool != nullptr && source.pool->moves_pages() && random_.one_in(2);
  block.size = bytes + (padded ? random_.up_to(mix_.scale.most_padding) : 0);
  block.base = static_cast<uint8_t*>(allocate(block, source));
  if (block.base == nullptr) return;
  // Other owners of a page are likely to use its start too, even at another address.
  const std::vector<uint8_t*> starts = probes_of(block.base, block.size);
  block.data = std::min(random_.pick(starts), block.base + block.size - bytes);
  block.contents.resize(bytes);
  world_.totals.add(Totals::blocks);
  // Work of an earlier owner may be pending in the home stream, but never on host memory.
  if (block.space == PK_DEVICE) block.stream = block.home;
  if (block.origin != Origin::foreign && random_.one_in(2)) {
    block.tag = "thread " + show(index_) + ", " + describe(block);
    CHECK_OK(pk_set_tag(block.data, block.tag.c_str()));
  }
  if (block.origin != Origin::foreign && random_.one_in(10)) return free(block);  // never used
  fill(block, stream_for({&block}));
  live_.push_back(std::move(block));
}

// Nothing waits here, except in the flat ABI.
void Actor::free(Block& block) {
  block.freed = true;
  if (random_.one_in(block.origin == Origin::flat ? 2 : 100) && block.pool != nullptr) {
    const MemoryBuffer buffer{address(block.base), MemorySpace_Null, MathDomain_Null, 0};
    return CHECK_OK(_Free(&buffer));
  }
  std::vector<pk_stream> ways(8, block.stream);
  ways.push_back(PK_STREAM_UNKNOWN);
  if (block.known) ways.insert(ways.end(), {any_stream(), any_stream(), any_stream()});
  if (block.known || block.stream == block.home) ways.push_back(PK_STREAM_HOME);
  if (is_default(block.stream)) ways.push_back(PK_STREAM_ANY);
  CHECK_OK(pk_free(block.base, random_.pick(ways)));
  if (block.stream != PK_STREAM_ANY && random_.one_in(4) &&
      !Fence(backend().context(device_of(block.stream)), block.stream).done()) {
    world_.totals.add(Totals::busy_frees);  // a sample, since asking lets sim's work run
  }
}

void Actor::end(Block block) {
  if (!random_.one_in(8)) check(block);
  if (block.origin == Origin::foreign) {
    await(block);
    return free_foreign(block);
  }
  if (!block.freed) free(block);
  if (block.locked) CHECK_OK(pk_unlock(block.data));
  pk_release(block.hold);
}

void Actor::start_or_end_block() {
  random_.below(kMostBlocks) >= live_.size() ? start(any_stream()) : end(random_.take(live_));
}

// The stream goes with work pending, and its handle may soon be another stream's.
void Actor::use_brief_stream() {
  const AnyStream stream(
      random_.one_of({StreamKind::ours, StreamKind::registered, StreamKind::unregistered}),
      random_.pick(world_.devices));
  const size_t before = live_.size();
  start(stream);
  if (live_.size() == before) return;
  Block block = std::move(live_.back());
  live_.pop_back();
  end(std::move(block));
}

// A held block stays in use after its free.
void Actor::hold() {
  Block& block = random_.pick(live_);
  if (block.origin == Origin::foreign || block.freed) return;
  if (!block.held()) {
    block.locked = random_.one_in(3);
    const uint8_t* inside = block.data + random_.below(block.bytes());
    CHECK_OK(block.locked ? pk_lock(inside) : pk_hold(inside, &block.hold));
  }
  if (!random_.one_in(3)) free(block);
}

// The next owner has other default streams.
void Actor::pass_on(Block block) {
  if (is_default(block.stream)) order(block, random_.pick(mix_.streams));
  if (is_default(block.home)) block.home = PK_STREAM_ANY;
  world_.totals.add(Totals::hand_overs);
  const std::lock_guard lock(world_.mutex);
  world_.passed_on.push_back(std::move(block));
}

void Actor::trade() {
  if (random_.one_in(2)) {
    const std::lock_guard lock(world_.mutex);
    if (!world_.passed_on.empty()) live_.push_back(random_.take(world_.passed_on));
    return;
  }
  Block block = random_.take(live_);
  const bool scoped = block.origin == Origin::workspace && !block.freed;
  scoped ? live_.push_back(std::move(block)) : pass_on(std::move(block));
}

// Leaving frees the scope's blocks on their home streams.
void Actor::close_scope() {
  for (Block& block : live_) {
    if (block.origin != Origin::workspace || block.freed) continue;
    check(block);
    if (!block.known) order(block, block.home);
    block.freed = true;
  }
  in_scope_ = false;
  CHECK_OK(pk_workspace_leave(workspace_));
  std::erase_if(live_, [](const Block& block) { return block.freed && !block.held(); });
  world_.totals.add(Totals::scopes);
}

void Actor::open_or_close_scope() {
  if (in_scope_) close_scope();
  in_scope_ = !random_.one_in(4);
  if (in_scope_) CHECK_OK(pk_workspace_enter(workspace_));
}

}  // namespace pk::test::model
