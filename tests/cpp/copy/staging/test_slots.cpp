// Where chunks go in the staging slots.
#include <vector>

#include "copy/staging/pacing.h"
#include "copy/staging/staging.h"
#include "support/support.h"

namespace pk::test {
namespace {

// Notes each chunk's memory, and moves nothing.
struct Rooms final : Payload {
  explicit Rooms(size_t piece_size = kPieceBytes) : piece(piece_size) {}

  size_t piece_bytes() const override { return piece; }
  void on_host(std::byte*, size_t, size_t, Store) noexcept override {}
  void on_device(const Slot& slot, size_t offset, size_t bytes) override {
    CHECK_EQ(offset % kPieceBytes, 0);
    seen.push_back({slot.host, bytes});
  }

  void copy(Direction direction, size_t bytes) {
    CHECK_OK(pk_set_device(0));
    CHECK_EQ(stage(backend().context(0), direction, *this, bytes, 1), bytes);
  }

  size_t piece;
  std::vector<Span> seen;
};

TEST(downloads_write_a_slots_bytes_again_only_after_nearly_all_the_others) {
  need_sim();
  for (const size_t bytes : {MiB + 5, 4 * MiB, 16 * MiB, 37 * MiB + 12345, 64 * MiB}) {
    const Note note(bytes, " bytes");
    Rooms rooms;
    for (size_t done = 0; done < 200 * MiB; done += bytes) rooms.copy(Direction::download, bytes);
    for (auto room = rooms.seen.begin(); room != rooms.seen.end(); ++room) {
      size_t since = 0;
      for (auto next = room + 1; next != rooms.seen.end() && since < 36 * MiB; ++next) {
        CHECK(!overlap(room->begin, room->bytes, next->begin, next->bytes));
        since += next->bytes;
      }
    }
  }
}

TEST(a_slots_remainder_is_passed_over_if_it_holds_no_whole_piece) {
  need_sim();
  Rooms().copy(Direction::download, MiB);
  Rooms rooms(4 * MiB);
  rooms.copy(Direction::download, 4 * MiB);
  rooms.copy(Direction::download, 4 * MiB);
  CHECK_EQ(rooms.seen.size(), 2);
  for (const Span& room : rooms.seen) CHECK_EQ(room.bytes, 4 * MiB);
}

TEST(an_uploads_chunks_begin_their_slots_whatever_downloads_have_used) {
  need_sim();
  Rooms().copy(Direction::download, 7 * MiB);
  Rooms rooms;
  rooms.copy(Direction::upload, 64 * MiB);
  for (const Span& room : rooms.seen) {
    CHECK_EQ(address_of(room.begin) % kSlotBytes, address_of(rooms.seen[0].begin) % kSlotBytes);
  }
}

}  // namespace
}  // namespace pk::test
