// What pk_memcpy and pk_memcpy_async move, and what they refuse.
#include <algorithm>
#include <cstring>

#include "support/support.h"

namespace pk::test {
namespace {

constexpr std::array kCopies = {pk_memcpy, pk_memcpy_async};

TEST(both_forms_copy_in_every_direction_and_touch_nothing_else) {
  const OwnStream stream;
  for_each_direction([&](Memory to, Memory from) {
    const Buffer dst(to, kLarge + 10);
    const Buffer src(from, kLarge + 10);
    Bytes expected = dst.initial();
    size_t shift = 0;
    for (const size_t bytes : {kLarge, kSmall, size_t{1}}) {
      for (const auto copy : kCopies) {
        ++shift;
        CHECK_OK(copy(dst.data() + 3, src.data() + shift, bytes, stream));
        CHECK_OK(pk_stream_synchronize(stream));
        std::memcpy(&expected[3], &src.initial()[shift], bytes);
        CHECK_BYTES(dst.read(), expected);
      }
    }
    CHECK_BYTES(src.read(), src.initial());
  });
}

TEST(zero_bytes_need_no_pointers) {
  for (const auto copy : kCopies) CHECK_OK(copy(nullptr, nullptr, 0, nullptr));
}

TEST(null_ends_and_overflowing_sizes_change_nothing) {
  for_each_direction([](Memory to, Memory from) {
    const Buffer dst(to, kSmall);
    const Buffer src(from, kSmall);
    for (const auto copy : kCopies) {
      CHECK_INVALID(copy(nullptr, src.data(), kSmall, nullptr));
      CHECK_INVALID(copy(dst.data(), nullptr, kSmall, nullptr));
      CHECK_INVALID(copy(dst.data(), src.data(), SIZE_MAX, nullptr));
      CHECK_INVALID(copy(dst.data(), src.data(), SIZE_MAX / 2, nullptr));
    }
    CHECK_BYTES(dst.read(), dst.initial());
  });
}

TEST(a_copy_one_byte_past_either_block_changes_nothing) {
  for_each_direction([](Memory to, Memory from) {
    const Buffer dst(to, kSmall);
    const Buffer src(from, kSmall);
    for (const auto copy : kCopies) {
      if (to != Memory::heap) CHECK_INVALID(copy(dst.data() + 1, src.data(), kSmall, nullptr));
      if (from != Memory::heap) CHECK_INVALID(copy(dst.data(), src.data() + 1, kSmall, nullptr));
    }
    CHECK_BYTES(dst.read(), dst.initial());
  });
}

TEST(a_freed_block_cannot_be_copied) {
  Bytes host(kSmall);
  uint8_t* block = allocate(PK_DEVICE, kSmall);
  CHECK_OK(pk_free(block, nullptr));
  CHECK_INVALID(pk_memcpy(block, host.data(), kSmall, nullptr));
  CHECK_INVALID(pk_memcpy(host.data(), block, kSmall, nullptr));
}

TEST(the_streams_meant_for_frees_are_refused) {
  const Buffer dst(Memory::device, kSmall);
  const Bytes src(kSmall);
  for (pk_stream stream : {PK_STREAM_HOME, PK_STREAM_UNKNOWN}) {
    CHECK_INVALID(pk_memcpy(dst.data(), src.data(), kSmall, stream));
  }
  CHECK_BYTES(dst.read(), dst.initial());
}

void check_overlap(Memory memory, size_t bytes, std::initializer_list<size_t> distances) {
  const Buffer buffer(memory, bytes + std::max(distances) + 2);
  Bytes expected = buffer.initial();
  for (const size_t distance : distances) {
    for (const bool upward : {true, false}) {
      const Note note(name_of(memory), ", ", bytes, " bytes, ", distance, upward ? " up" : " down");
      const size_t to = 1 + (upward ? distance : 0);
      const size_t from = 1 + (upward ? 0 : distance);
      CHECK_OK(pk_memcpy(buffer.data() + to, buffer.data() + from, bytes, nullptr));
      std::memmove(&expected[to], &expected[from], bytes);
      CHECK_BYTES(buffer.read(), expected);
    }
  }
}

TEST(overlapping_ends_give_memmoves_result) {
  for (const Memory memory : kEveryMemory) {
    for (const size_t bytes : {kSmall, kLarge}) {
      check_overlap(memory, bytes, {0, 1, 64, bytes / 2, bytes - 1, bytes});
    }
  }
}

TEST(an_overlap_larger_than_any_bounce_buffer_gives_memmoves_result) {
  check_overlap(Memory::device, 65 * kMiB + 1, {4099});
}

TEST(a_host_range_that_is_partly_pinned_or_pinned_twice_is_copied) {
  need_sim();
  for (const size_t bytes : {kSmall, kLarge}) {
    for (const unsigned pinned_halves : {0b01U, 0b10U, 0b11U}) {
      for (const auto copy : kCopies) {
        const Note note(bytes, " bytes, halves ", pinned_halves);
        const Buffer host(Memory::heap, 2 * bytes);
        const Buffer up(Memory::device, 2 * bytes);
        const Buffer down(Memory::device, 2 * bytes);
        if (pinned_halves & 0b01U) CHECK_EQ(pk_sim_pin(host.data(), bytes), 0);
        if (pinned_halves & 0b10U) CHECK_EQ(pk_sim_pin(host.data() + bytes, bytes), 0);
        const pk_status upload = copy(up.data(), host.data(), 2 * bytes, nullptr);
        const pk_status download = copy(host.data(), down.data(), 2 * bytes, nullptr);
        pk_sim_drain();
        pk_sim_unpin(host.data());
        pk_sim_unpin(host.data() + bytes);
        CHECK_EQ(upload, PK_SUCCESS);
        CHECK_EQ(download, PK_SUCCESS);
        CHECK_BYTES(up.read(), host.initial());
        CHECK_BYTES(host.read(), down.initial());
      }
    }
  }
}

TEST(a_copy_past_the_end_of_foreign_device_memory_changes_nothing) {
  need_sim();
  for (const size_t bytes : {kSmall, kLarge}) {
    void* foreign = pk_sim_alloc_device(0, bytes);
    const Bytes before = peek(foreign, bytes);
    const Buffer host(Memory::heap, bytes + 1);
    CHECK_INVALID(pk_memcpy(foreign, host.data(), bytes + 1, nullptr));
    CHECK_INVALID(pk_memcpy(host.data(), foreign, bytes + 1, nullptr));
    CHECK_BYTES(read_bytes(foreign, bytes), before);
    CHECK_BYTES(host.read(), host.initial());
    CHECK_EQ(pk_sim_free(foreign), 0);
  }
}

}  // namespace
}  // namespace pk::test
