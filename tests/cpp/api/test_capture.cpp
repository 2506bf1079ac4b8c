// Nothing the library does spoils a graph capture: a call is captured, or refused.
#include "support/support.h"

namespace pk::test {
namespace {

// A graph's blocks are held for as long as it may live, so these tests get a process each.
void for_each_capturable_stream(const std::function<void(pk_stream)>& body) {
  need_sim();
  in_fresh_process({}, [&] {
    for_each_stream([&](pk_stream stream) {
      if (stream != nullptr) body(stream);
    });
  });
}

TEST(device_copies_and_async_pinned_copies_are_captured_and_not_run) {
  for_each_capturable_stream([](pk_stream stream) {
    const Buffer in(Memory::pinned, kSmall);
    const Buffer first(Memory::device, kSmall);
    const Buffer second(Memory::device, kSmall);
    const Buffer third(Memory::device, kSmall);
    const Buffer out(Memory::pinned, kSmall);
    capture(stream, [&] {
      CHECK_OK(pk_memcpy_async(first.data(), in.data(), kSmall, stream));
      CHECK_OK(pk_memcpy(second.data(), first.data(), kSmall, stream));
      CHECK_OK(copy_views(third.data(), second.data(), kSmall, stream));
      CHECK_OK(pk_memcpy_async(out.data(), third.data(), kSmall, stream));
    });
    pk_sim_drain();
    CHECK_BYTES(out.read(), out.initial());
    for (int launch = 0; launch < 2; ++launch) {
      randomize({in.data(), kSmall});
      replay(stream);
      CHECK_BYTES(out.read(), in.read());
    }
  });
}

TEST(a_captured_overlapping_copy_keeps_all_it_needs) {
  for_each_capturable_stream([](pk_stream stream) {
    const Buffer buffer(Memory::device, kSmall);
    capture(stream,
            [&] { CHECK_OK(pk_memcpy(buffer.data(), buffer.data() + 1, kSmall - 1, stream)); });
    trim_pools();
    replay(stream);
    CHECK_BYTES(peek(buffer.data(), kSmall - 1), ByteSpan(buffer.initial()).subspan(1));
  });
}

TEST(the_blocks_of_a_captured_copy_outlive_their_free) {
  for_each_capturable_stream([](pk_stream stream) {
    const Buffer dst(Memory::device, kSmall);
    uint8_t* src = allocate(PK_DEVICE, kSmall);
    const Bytes written = queue_fill(src, kSmall, stream);
    capture(stream, [&] { CHECK_OK(pk_memcpy(dst.data(), src, kSmall, stream)); });
    CHECK_OK(pk_free(src, stream));
    trim_pools();
    const Buffer next_owner(Memory::device, kSmall);
    replay(stream);
    CHECK_BYTES(dst.read(), written);
  });
}

TEST(copies_that_need_the_host_are_refused) {
  need_sim();
  for_each_direction([](Memory to, Memory from) {
    if (to == Memory::device && from == Memory::device) return;
    const Buffer dst(to, kLarge);
    const Buffer src(from, kLarge);
    for_each_stream([&](pk_stream stream) {
      if (stream == nullptr) return;
      capture(stream, [&] {
        for (const size_t bytes : {kSmall, kLarge}) {
          CHECK_STATUS(PK_ERROR_CAPTURING, pk_memcpy(dst.data(), src.data(), bytes, stream));
          CHECK_STATUS(PK_ERROR_CAPTURING, copy_views(dst.data(), src.data(), bytes, stream));
        }
      });
      replay(stream);
    });
    CHECK_BYTES(dst.read(), dst.initial());
  });
}

TEST(waits_across_the_edge_of_a_capture_are_refused) {
  for_each_capturable_stream([](pk_stream stream) {
    const OwnStream outside;
    capture(stream, [&] {
      CHECK_STATUS(PK_ERROR_CAPTURING, pk_stream_synchronize(stream));
      CHECK_STATUS(PK_ERROR_CAPTURING, pk_stream_wait(stream, outside, -1));
      CHECK_STATUS(PK_ERROR_CAPTURING, pk_stream_wait(outside, stream, -1));
    });
  });
}

TEST(the_legacy_stream_is_refused_while_a_blocking_stream_captures) {
  need_sim();
  const ForeignStream stream(Blocking::yes);
  for_each_direction([&](Memory to, Memory from) {
    const Buffer dst(to, kSmall);
    const Buffer src(from, kSmall);
    capture(stream, [&] {
      CHECK_STATUS(PK_ERROR_CAPTURING, _AutoCopyRaw(address(dst.data()), address(src.data()),
                                                    kSmall, 0, MathDomain_Int8));
      CHECK_STATUS(PK_ERROR_CAPTURING, pk_stream_synchronize(nullptr));
    });
    CHECK_BYTES(dst.read(), dst.initial());
  });
}

TEST(other_streams_copy_as_usual_during_a_capture) {
  need_sim();
  const ForeignStream capturing(Blocking::yes);
  const OwnStream stream;
  const Buffer device(Memory::device, kLarge);
  capture(capturing, [&] {
    for (const size_t bytes : {kSmall, kLarge}) {
      const Bytes data = random_bytes(bytes);
      CHECK_OK(pk_memcpy(device.data(), data.data(), bytes, stream));
      CHECK_BYTES(read_bytes(device.data(), bytes, stream), data);
    }
  });
}

TEST(allocating_and_freeing_leave_a_capture_intact) {
  for_each_capturable_stream([](pk_stream stream) {
    trim_pools();
    capture(stream, [&] {
      for (const pk_space space : kEverySpace) {
        CHECK_OK(pk_free(allocate(space, kSmall, stream), stream));
        CHECK_OK(pk_free(allocate(space, kSmall, nullptr), nullptr));
      }
    });
    trim_pools();
  });
}

TEST(a_foreign_stream_may_die_after_a_free_during_its_capture) {
  need_sim();
  in_fresh_process({}, [] {
    uint8_t* block = allocate(PK_DEVICE, kSmall);
    {
      const ForeignStream stream;
      capture(stream, [&] { CHECK_OK(pk_free(block, stream)); });
    }
    CHECK_OK(pk_pool_trim(pool_of(PK_DEVICE)));
  });
}

}  // namespace
}  // namespace pk::test
