#include <algorithm>
#include <cstring>

#include "actor.h"

namespace pk::test::model {
namespace {

constexpr size_t kStagedFrom = 2 * kMiB;
// Sim runs a kernel one thread at a time. This is enough for the ways that need one.
constexpr size_t kMostStridedBytes = 384 * kKiB;

}  // namespace

// The larger of two, since a copy is no larger than its smaller end.
Block& Actor::pick_to_copy() {
  Block& one = random_.pick(live_);
  Block& other = random_.pick(live_);
  return one.bytes() > other.bytes() ? one : other;
}

void Actor::count_copy(pk_space to, pk_space from, size_t bytes) {
  world_.totals.add(Totals::copies);
  const auto [lower, higher] = std::minmax(to, from);
  if (lower == PK_DEVICE && higher == PK_PAGEABLE && bytes >= kStagedFrom) {
    world_.totals.add(Totals::large_transfers);
  }
}

// ---- Writing and checking whole blocks ----

// Between the block and memory on the stream's device. Where it can, it most often stands for a
// kernel of the caller's, which the library does not see.
void Actor::queue_copy(Block& block, void* dst, const void* src, size_t bytes, pk_stream stream) {
  order(block, stream);
  const int device = device_of(stream);
  const bool by_peer = block.space == PK_DEVICE && block.device != device;
  const bool reachable = !by_peer || (on_sim() && block.pool == world_.pools.front().handle);
  if (!reachable || block.freed || stream == PK_STREAM_ANY || random_.one_in(4)) {
    CHECK_OK(pk_memcpy_async(dst, src, bytes, stream));
    return note_work(block, stream, true);
  }
  await_background(block);
  // The free's ways that name no stream cover only the block's own device.
  const bool declared = block.origin != Origin::foreign && (by_peer || random_.one_in(4));
  if (declared) CHECK_OK(pk_record_stream(block.data, stream));
  if (on_sim()) {
    CHECK_OK(pk_sim_copy(dst, src, bytes, stream));
  } else {
    backend().context(device).copy_async(dst, src, bytes, stream);
  }
  note_work(block, stream, declared);
}

// Only for a new block, which the host may write at once if it is the host's.
void Actor::fill(Block& block, pk_stream stream) {
  const Buffer& noise = world_.noise[device_of(stream)];
  const size_t from = random_.up_to(noise.initial().size() - block.bytes());
  std::memcpy(block.contents.data(), &noise.initial()[from], block.bytes());
  if (block.space == PK_PAGEABLE || (block.space == PK_PINNED && random_.one_in(2))) {
    std::memcpy(block.data, block.contents.data(), block.bytes());
  } else {
    queue_copy(block, block.data, noise.data() + from, block.bytes(), stream);
  }
}

void Actor::log(Block& block, pk_stream stream) {
  constexpr size_t kAlwaysWhole = 64 * kKiB;
  const int device = device_of(stream);
  Log& log = logs_[device];
  const auto read = [&](size_t from, size_t bytes) {
    if (log.expected.size() + bytes > kLargestContents) check_log(device);
    queue_copy(block, log.data + log.expected.size(), block.data + from, bytes, stream);
    log.expected.insert(log.expected.end(), &block.contents[from], &block.contents[from] + bytes);
    log.entries.push_back({bytes, describe(block) + ", from byte " + show(from)});
  };
  if (stream != PK_STREAM_ANY && random_.one_in(8)) world_.delay(stream, device, random_);
  if (block.bytes() <= kAlwaysWhole || random_.one_in(4)) return read(0, block.bytes());
  for (const uint8_t* probe : probes_of(block.data, block.bytes())) {
    const auto from = static_cast<size_t>(probe - block.data);
    read(from, std::min(kKiB, block.bytes() - from));
  }
}

void Actor::check_log(int device) {
  Log& log = logs_[device];
  CHECK_OK(pk_synchronize(device));
  const Bytes seen = read_bytes(log.data, log.expected.size());
  size_t at = 0;
  for (const auto& [bytes, what] : log.entries) {
    const Note note(what);
    CHECK_BYTES(ByteSpan(seen).subspan(at, bytes), ByteSpan(log.expected).subspan(at, bytes));
    at += bytes;
  }
  world_.totals.add(Totals::bytes_checked, at);
  log.expected.clear();
  log.entries.clear();
}

void Actor::check(Block& block) {
  if (block.space == PK_DEVICE || (block.space == PK_PINNED && !random_.one_in(4))) {
    return log(block, stream_for({&block}));
  }
  await(block);
  const Note note(describe(block));
  CHECK_BYTES(ByteSpan(block.data, block.bytes()), block.contents);
  world_.totals.add(Totals::bytes_checked, block.bytes());
}

void Actor::queue_read() { check(random_.pick(live_)); }

void Actor::read_now() {
  Block& block = pick_to_copy();
  pk_stream stream = stream_for({&block});
  order(block, stream);
  const Note note(describe(block));
  CHECK_BYTES(read_bytes(block.data, block.bytes(), stream), block.contents);
  world_.totals.add(Totals::bytes_checked, block.bytes());
  count_copy(PK_PAGEABLE, block.space, block.bytes());
}

// The source is spoiled as soon as it is the caller's again.
void Actor::upload() {
  Block& block = pick_to_copy();
  pk_stream stream = stream_for({&block});
  order(block, stream);
  randomize(block.contents);
  Bytes source = block.contents;
  CHECK_OK(pk_memcpy(block.data, source.data(), source.size(), stream));
  std::memset(source.data(), 0, source.size());
  note_work(block, stream, true);
  count_copy(block.space, PK_PAGEABLE, block.bytes());
}

// ---- Copies between blocks ----

struct Actor::Piece {
  struct End {
    Block* block;
    size_t offset;                   // of the first row
    std::array<int64_t, 2> strides;  // the first may be negative

    uint8_t* data() const { return block->data + offset; }
    uint8_t* model_row(int64_t row) const { return &block->contents[offset] + row * strides[0]; }
  };

  pk_view view(const End& end) const {
    return {sizeof(pk_view), end.data(), shape.data(), end.strides.data(), 2, PK_UINT8, 0, 0};
  }
  size_t width() const { return static_cast<size_t>(shape[1]); }

  std::array<int64_t, 2> shape;
  End dst;
  End src;
};

Actor::Piece Actor::random_piece(Block& dst, Block& src, size_t most_rows) {
  const size_t room = std::min(dst.bytes(), src.bytes());
  const size_t rows = random_.one_in(2) ? 1 : 1 + random_.below(std::min(room, most_rows));
  const size_t widest = rows == 1 ? room : std::min(room, kMostStridedBytes) / rows;
  const size_t width = random_.one_in(3) ? widest : 1 + random_.below(widest);
  const auto end_in = [&](Block& block) {
    const size_t pitch =
        width + (random_.one_in(3) ? 0 : random_.up_to(block.bytes() / rows - width));
    const size_t reach = (rows - 1) * pitch;
    const size_t lowest = random_.up_to(block.bytes() - reach - width);
    const auto step = static_cast<int64_t>(pitch);
    return random_.one_in(4) ? Piece::End{&block, lowest + reach, {-step, 1}}
                             : Piece::End{&block, lowest, {step, 1}};
  };
  return {{static_cast<int64_t>(rows), static_cast<int64_t>(width)}, end_in(dst), end_in(src)};
}

// As if the source were read first.
void Actor::apply(const Piece& piece) {
  const auto& [shape, dst, src] = piece;
  const size_t width = piece.width();
  Bytes rows(shape[0] * width);
  for (int64_t row = 0; row < shape[0]; ++row) {
    std::memcpy(&rows[row * width], src.model_row(row), width);
  }
  for (int64_t row = 0; row < shape[0]; ++row) {
    std::memcpy(dst.model_row(row), &rows[row * width], width);
  }
  count_copy(dst.block->space, src.block->space, rows.size());
  if (dst.block->device + src.block->device == 1) world_.totals.add(Totals::peer_copies);
}

// These calls follow only their stream.
void Actor::copy_bytes() {
  Block& dst = pick_to_copy();
  Block& src = pick_to_copy();
  const Piece piece = random_piece(dst, src, 1);
  pk_stream stream = stream_for({&dst, &src});
  order(dst, stream);
  order(src, stream);
  if (stream == nullptr && random_.one_in(2)) {
    const auto size = static_cast<uint32_t>(piece.width());
    MemoryBuffer to{address(piece.dst.data()), MemorySpace_Null, MathDomain_UnsignedChar, size};
    const MemoryBuffer from{address(piece.src.data()), MemorySpace_Null, to.mathDomain, size};
    CHECK_OK(_AutoCopy(&to, &from));
  } else {
    const auto copy = random_.one_in(2) ? pk_memcpy : pk_memcpy_async;
    CHECK_OK(copy(piece.dst.data(), piece.src.data(), piece.width(), stream));
  }
  apply(piece);
  note_work(dst, stream, true);
  note_work(src, stream, true);
}

// These calls also follow whatever work the library knows of.
void Actor::copy_pieces(const std::vector<Piece>& pieces, bool async) {
  std::vector<Block*> blocks;
  std::vector<pk_view> dsts;
  std::vector<pk_view> srcs;
  for (const Piece& piece : pieces) {
    blocks.insert(blocks.end(), {piece.dst.block, piece.src.block});
    dsts.push_back(piece.view(piece.dst));
    srcs.push_back(piece.view(piece.src));
  }
  pk_stream stream = stream_for(blocks);
  for (Block* block : blocks) {
    if (!block->known) order(*block, stream);
  }
  pk_transfer* handle = nullptr;
  pk_transfer** out = random_.one_in(4) ? nullptr : &handle;
  if (pieces.size() == 1) {
    CHECK_OK((async ? pk_copy_async : pk_copy)(dsts.data(), srcs.data(), stream, out));
  } else {
    const auto copy = async ? pk_copy_many_async : pk_copy_many;
    CHECK_OK(copy(dsts.data(), srcs.data(), pieces.size(), stream, out));
    world_.totals.add(Totals::batches);
  }
  std::shared_ptr<pk_transfer> transfer(handle, pk_transfer_destroy);
  for (const Piece& piece : pieces) apply(piece);

  // On cpu, all memory is pageable.
  const auto pageable = [](const Block* block) { return block->space == PK_PAGEABLE || on_cpu(); };
  const bool in_background = async && std::ranges::any_of(blocks, pageable);
  for (Block* block : blocks) {
    if (in_background) {
      block->in_background = true;  // the copy follows the chain, but its stream need not
    } else {
      note_work(*block, stream, true);
      if (handle != nullptr) block->transfer = transfer;
    }
  }
  if (in_background) world_.totals.add(Totals::background_copies);
  if (in_background && handle != nullptr) background_.push_back(std::move(transfer));
}

void Actor::copy_array() {
  Block& dst = pick_to_copy();
  copy_pieces({random_piece(dst, pick_to_copy(), 64)}, false);
}

void Actor::copy_array_async() {
  Block& dst = pick_to_copy();
  copy_pieces({random_piece(dst, pick_to_copy(), 64)}, true);
}

// No block is written twice, or both read and written.
void Actor::copy_batch() {
  std::vector<Block*> sources;
  for (Block& block : live_) sources.push_back(&block);
  std::vector<Block*> targets;
  while (sources.size() > 1 && (targets.size() < 2 || random_.one_in(2))) {
    targets.push_back(random_.take(sources));
  }
  std::vector<Piece> pieces;
  for (Block* dst : targets) pieces.push_back(random_piece(*dst, *random_.pick(sources), 16));
  if (!pieces.empty()) copy_pieces(pieces, random_.one_in(2));
}

}  // namespace pk::test::model
