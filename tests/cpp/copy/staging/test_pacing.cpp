// How staged copies are cut and filled.
#include "copy/staging/pacing.h"
#include "support/support.h"

namespace pk::test {
namespace {

TEST(chunks_fit_a_slot_and_begin_at_whole_pieces) {
  for (const Direction direction : {Direction::upload, Direction::download}) {
    for (size_t total = 1; total < 8 * GiB; total = 3 * total + 1) {
      const Note note(total, " bytes");
      size_t offset = 0;
      while (offset < total) {
        CHECK_EQ(offset % kPieceBytes, 0);
        const size_t bytes = chunk_bytes(direction, offset, total);
        CHECK(bytes > 0 && bytes <= kSlotBytes);
        offset += bytes;
      }
      CHECK_EQ(offset, total);
    }
  }
}

TEST(only_the_middle_of_a_large_copy_on_many_threads_rests) {
  CHECK(rests(512 * MiB, GiB, 16));
  CHECK(!rests(512 * MiB, GiB, 8));
  CHECK(!rests(0, GiB, 16) && !rests(GiB - kSlotBytes, GiB, 16));
  CHECK(!rests(8 * MiB, 16 * MiB, 16));
}

TEST(an_upload_gives_up_threads_only_in_its_middle) {
  CHECK_EQ(threads_for_upload(9, 512 * MiB, GiB, 16), 10);
  CHECK_EQ(threads_for_upload(16, 512 * MiB, GiB, 16), 16);
  for (const size_t offset : {kRestingMargin, GiB - kRestingMargin}) {
    CHECK_EQ(threads_for_upload(9, offset, GiB, 16), 16);
  }
}

TEST(slots_are_filled_through_the_cache_only_when_the_link_lags) {
  for (const bool can_demote : {false, true}) {
    CHECK_EQ(store_behind(1, kSlotBytes, can_demote), Store::streaming);
    CHECK_EQ(store_behind(8, 8 * kSlotBytes, can_demote), Store::cached);
    CHECK_EQ(store_behind(4, 4 * MiB, can_demote), can_demote ? Store::cached : Store::streaming);
  }
}

}  // namespace
}  // namespace pk::test
