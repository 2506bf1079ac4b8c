// pk_copy_async and pk_copy_many_async, mostly with a pageable end.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <deque>
#include <optional>
#include <thread>

#include "support/array_support.h"
#include "support/workspace_support.h"

namespace pk::test {
namespace {

// NOLINTBEGIN(bugprone-throwing-static-initialization)
const Form kForm{kInt32, {20, 30}};
const Form kTurned = transposed(kInt32, 20, 30);
// NOLINTEND(bugprone-throwing-static-initialization)
constexpr size_t kBytes = 20 * 30 * sizeof(int32_t);

// Gives other threads time to do what they should not. No test fails if it is too short.
void linger() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

// A background copy that cannot start until it is released.
struct StalledCopy {
  StalledCopy(Memory to, Memory from) : dst(to, kForm), src(from, kTurned), stall(stream) {
    CHECK_OK(copy_async(dst, src, stream, transfer.out()));
  }
  ~StalledCopy() {
    stall.reset();
    transfer.wait();
  }

  void finish() {
    stall.reset();
    CHECK_OK(transfer.wait());
    dst.expect(src);
    dst.check();
  }

  // The copy is released only after `call` has had time to return without it.
  void check_awaited_by(const std::function<pk_status()>& call) {
    run_threads(2, [&](int index) {
      if (index == 0) {
        linger();
        stall.reset();
      } else {
        CHECK_OK(call());
        CHECK_OK(pk_transfer_query(transfer));
      }
    });
  }

  const OwnStream stream;
  const Array dst;
  const Array src;
  std::optional<Stall> stall;
  OwnTransfer transfer;
};

TEST(async_copies_go_in_every_direction) {
  const OwnStream own;
  for_each_direction([&](Memory to, Memory from) {
    const Array dst(to, kForm);
    const Array src(from, transposed(kInt16, 20, 30));
    for (pk_stream stream : std::array<pk_stream, 3>{nullptr, kPerThread, own}) {
      OwnTransfer transfer;
      src.scramble();
      dst.expect(src);
      CHECK_OK(copy_async(dst, src, stream, transfer.out()));
      CHECK_OK(transfer.wait());
      dst.check();
    }
  });
}

TEST(on_any_stream_an_async_copy_is_complete_on_return) {
  for_each_direction([](Memory to, Memory from) {
    const Array dst(to, kForm);
    const Array src(from, kTurned);
    OwnTransfer transfer;
    CHECK_OK(copy_async(dst, src, PK_STREAM_ANY, transfer.out()));
    CHECK(transfer == nullptr);
    dst.expect(src);
    dst.check();
  });
}

TEST(an_async_copy_returns_while_its_stream_is_stalled) {
  need_sim();
  for_each_direction([](Memory to, Memory from) {
    StalledCopy stalled(to, from);
    for (int poll = 0; poll < 5; ++poll)
      CHECK_STATUS(PK_ERROR_NOT_READY, pk_transfer_query(stalled.transfer));
    if (to != Memory::device) stalled.dst.check();
    stalled.finish();
    CHECK_OK(pk_transfer_query(stalled.transfer));
  });
}

TEST(a_background_batch_starts_after_the_earlier_work_of_its_stream) {
  need_sim();
  for_each_stream([](pk_stream stream) {
    for (const Memory from : {Memory::device, Memory::pinned}) {
      const Pairs pairs{{Array(Memory::heap, kForm), Array(Memory::heap, kForm)},
                        {Array(from, kForm), Array(from, kForm)}};
      std::optional<Stall> stall(stream);
      const Bytes written = queue_fill(pairs.srcs[1].view().data, kBytes, stream);
      OwnTransfer transfer;
      CHECK_OK(pairs.copy_async(stream, transfer.out()));
      CHECK_STATUS(PK_ERROR_NOT_READY, pk_transfer_query(transfer));
      stall.reset();
      CHECK_OK(transfer.wait());
      CHECK_BYTES(read_bytes(pairs.dsts[1].view().data, kBytes), written);
    }
  });
}

TEST(a_background_copy_follows_the_pending_work_of_its_ends_in_other_streams) {
  need_sim();
  const OwnStream producer;
  const OwnStream consumer;
  const Array first(Memory::device, kTurned);
  const Array second(Memory::device, kForm);
  const Array host(Memory::heap, kForm);
  OwnTransfer transfer;
  CHECK_OK(copy(second, first, producer));
  CHECK_OK(copy_async(host, second, consumer, transfer.out()));
  CHECK_OK(transfer.wait());
  host.expect(first);
  host.check();
}

TEST(stalled_copies_hold_up_neither_background_copies_nor_ordinary_ones) {
  need_sim();
  constexpr int kMoreThanAllThreads = 40;
  const OwnStream stream;
  const Array device(Memory::device, {kUInt8, {kLarge}});
  const Array host(Memory::heap, {kUInt8, {kLarge}});
  std::deque<StalledCopy> stalled;
  for (int i = 0; i < kMoreThanAllThreads; ++i) {
    stalled.emplace_back(i % 2 == 0 ? Memory::device : Memory::heap,
                         i % 2 == 0 ? Memory::heap : Memory::device);
  }
  OwnTransfer transfer;
  CHECK_OK(copy_async(device, host, stream, transfer.out()));
  CHECK_OK(transfer.wait());
  device.expect(host);
  device.check(stream);
  CHECK_OK(pk_stream_synchronize(stream));
  for (; !stalled.empty(); stalled.pop_back()) stalled.back().finish();
}

TEST(copies_that_only_read_the_same_source_do_not_wait_for_each_other) {
  need_sim();
  const OwnStream stream;
  const Array other(Memory::device, kForm);
  StalledCopy stalled(Memory::device, Memory::heap);
  OwnTransfer transfer;
  CHECK_OK(copy_async(other, stalled.src, stream, transfer.out()));
  CHECK_OK(transfer.wait());
  check_copy(other, stalled.src, stream);
  stalled.finish();
}

TEST(a_stream_never_waits_for_its_background_copy) {
  need_sim();
  const OwnStream stream;
  const Array device(Memory::device, kForm);
  const Buffer marker(Memory::device, kSmall);
  StalledCopy first(Memory::heap, Memory::heap);
  OwnTransfer second;
  CHECK_OK(copy_async(device, first.dst, stream, second.out()));
  const Bytes written = queue_fill(marker.data(), kSmall, stream);
  CHECK_EQ(pk_sim_stream_synchronize(stream), 0);
  CHECK_BYTES(peek(marker.data(), kSmall), written);
  CHECK_STATUS(PK_ERROR_NOT_READY, pk_transfer_query(second));
  first.finish();
  CHECK_OK(second.wait());
  device.expect(first.dst);
  device.check();
}

// Each link reads what the one before it wrote, and then its source is overwritten.
TEST(dependent_copies_on_different_streams_keep_their_order) {
  constexpr std::array kChain = {Memory::heap,     Memory::device, Memory::heap, Memory::pinned,
                                 Memory::pageable, Memory::device, Memory::heap, Memory::heap};
  const std::array<OwnStream, kChain.size()> streams;
  const Array spoiler(Memory::heap, kForm);
  std::vector<Array> arrays;
  arrays.reserve(kChain.size());
  for (const Memory memory : kChain)
    arrays.emplace_back(memory, arrays.size() % 2 ? kForm : kTurned);
  std::optional<Stall> stall;
  if (on_sim()) stall.emplace(streams[0]);
  for (size_t i = 0; i + 1 < arrays.size(); ++i) {
    CHECK_OK(copy_async(arrays[i + 1], arrays[i], streams[i]));
    CHECK_OK(copy_async(arrays[i], spoiler, streams.back()));
    arrays[i + 1].expect(arrays[i]);
    arrays[i].expect(spoiler);
  }
  stall.reset();
  CHECK_OK(pk_synchronize(-1));
  for (const Array& array : arrays) array.check();
}

TEST(our_other_calls_wait_for_a_background_copy) {
  need_sim();
  const OwnStream other;
  const Array out(Memory::pinned, kForm);
  const Array rows = indices(Memory::heap, random_rows(20, 20));
  void* const spare = out.view().data;
  const auto dst_of = [](StalledCopy& stalled) { return stalled.dst.view().data; };
  const std::vector<std::function<pk_status(StalledCopy&)>> calls = {
      [&](StalledCopy& s) { return pk_memcpy(spare, dst_of(s), kBytes, other); },
      [&](StalledCopy& s) { return pk_memcpy_async(spare, dst_of(s), kBytes, other); },
      [&](StalledCopy& s) { return pk_memcpy(dst_of(s), spare, 1, other); },
      [&](StalledCopy& s) { return pk_memcpy(s.src.view().data, spare, 1, other); },
      [&](StalledCopy& s) {
        return _AutoCopyRaw(address(spare), address(dst_of(s)), 1, 0, MathDomain_Int);
      },
      [&](StalledCopy& s) { return copy(out, s.dst, other); },
      [&](StalledCopy& s) { return Pairs{{out}, {s.dst}}.copy(other); },
      [&](StalledCopy& s) { return gather(out, s.dst, rows, other); },
      [&](StalledCopy& s) { return pk_follow(dst_of(s), kBytes, other); },
      [&](StalledCopy& s) { return pk_transfer_wait(s.transfer, other); },
      [](StalledCopy& s) { return pk_stream_synchronize(s.stream); },
      [](StalledCopy&) { return pk_synchronize(-1); },
      [](StalledCopy&) { return _ThreadSynchronize(); }};
  for (const auto& call : calls) {
    for (const auto& [to, from] :
         {std::pair{Memory::device, Memory::heap}, {Memory::heap, Memory::device}}) {
      const Note note("call ", &call - calls.data(), ", to ", name_of(to));
      StalledCopy stalled(to, from);
      stalled.check_awaited_by([&] { return call(stalled); });
      CHECK_OK(pk_stream_synchronize(other));
    }
  }
}

TEST(a_gather_waits_for_the_background_copy_of_its_indices) {
  need_sim();
  const OwnStream other;
  const Array src(Memory::heap, {kInt32, {256}});
  const Array dst(Memory::heap, {kInt32, {kBytes}});
  StalledCopy stalled(Memory::heap, Memory::device);
  stalled.check_awaited_by(
      [&] { return gather(dst, src, stalled.dst.part({kUInt8, {kBytes}}), other); });
  const Bytes rows = read_bytes(stalled.dst.view().data, kBytes);
  dst.expect_rows(src, {rows.begin(), rows.end()});
  dst.check();
}

// The copy to `memory` is held up from another device, so no wait for its own device can end it.
void check_copy_to_is_awaited(void* memory, const std::function<pk_status()>& call) {
  CHECK_OK(pk_set_device(1));
  StalledCopy first(Memory::heap, Memory::heap);
  CHECK_OK(pk_set_device(0));
  const int64_t count = kSmall;
  const pk_view dst = byte_view(memory, count);
  const pk_view src = byte_view(first.dst.view().data, count);
  const OwnStream stream;
  OwnTransfer second;
  CHECK_OK(pk_copy_async(&dst, &src, stream, second.out()));
  first.check_awaited_by([&] {
    CHECK_OK(call());
    return pk_transfer_query(second);
  });
}

TEST(a_flat_free_of_the_drivers_memory_waits_for_its_background_copy) {
  need_sim();
  void* foreign = pk_sim_alloc_device(0, kSmall);
  check_copy_to_is_awaited(foreign, [&] { return _FreeRaw(address(foreign), 0, 0, 0); });
}

TEST(sharing_a_block_waits_for_its_background_copy) {
  need_sim();
  void* block = nullptr;
  pk_share_handle handle{};
  CHECK_OK(pk_alloc_shareable(PK_DEVICE, 0, kSmall, PK_STREAM_ANY, &block));
  check_copy_to_is_awaited(block, [&] { return pk_share(block, &handle); });
  CHECK_OK(pk_free(block, nullptr));
}

TEST(leaving_a_scope_waits_for_background_copies_on_lent_memory) {
  need_sim();
  const Buffer lent(Memory::device, 2 * kSmall);
  const OwnWorkspace workspace(lending(PK_DEVICE, lent.data(), 2 * kSmall));
  CHECK_OK(pk_workspace_enter(workspace));
  check_copy_to_is_awaited(workspace.allocate(PK_DEVICE, kSmall),
                           [&] { return pk_workspace_leave(workspace); });
}

TEST(every_way_to_allocate_waits_for_a_copy_that_holds_the_last_memory) {
  need_sim();
  in_fresh_process({}, [] {
    constexpr size_t kMost = 3 * kPage;
    pk_sim_set_capacity(0, kMost + kPage);
    const std::vector<std::function<void()>> ways = {
        [] { CHECK_OK(allocation_status(nullptr, kMost, nullptr)); },
        [] {
          uintptr_t block = 0;
          CHECK_OK(_AllocRaw(&block, kMost, 0, MathDomain_UnsignedChar));
          CHECK_OK(_FreeRaw(block, 0, 0, 0));
        },
        [] {
          void* block = nullptr;
          CHECK_OK(pk_alloc_shareable(PK_DEVICE, 0, kMost, nullptr, &block));
          CHECK_OK(pk_free(block, nullptr));
        },
        [] { const OwnWorkspace workspace(workspace_options(kMost, 0)); },
        [] { CHECK_OK(pk_workspace_expand(OwnWorkspace(0), kMost, 0)); },
        [] {
          const OwnWorkspace workspace(0);
          workspace.scope([&] { workspace.allocate(PK_DEVICE, kMost); });
        }};
    for (const auto& way : ways) {
      const Note note("way ", &way - ways.data());
      uint8_t* block = allocate(PK_DEVICE, kMost);
      check_copy_to_is_awaited(block, [&] {
        CHECK_OK(pk_free(block, nullptr));
        way();
        return PK_SUCCESS;
      });
    }
  });
}

TEST(no_thread_waits_in_the_driver_for_a_stalled_stream) {
  need_sim();
  StalledCopy stalled(Memory::device, Memory::heap);
  const uint64_t some_polls_later = pk_sim_count(PK_SIM_CALLS) + 5;
  const auto blocked = [] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) > 0; };
  await([&] { return blocked() || pk_sim_count(PK_SIM_CALLS) >= some_polls_later; });
  CHECK(!blocked());
  stalled.finish();
}

TEST(a_poll_that_fails_does_not_start_a_copy_before_its_stream_is_ready) {
  need_sim();
  StalledCopy stalled(Memory::heap, Memory::device);
  const auto pending = [&] { return pk_transfer_query(stalled.transfer) == PK_ERROR_NOT_READY; };
  pk_sim_fail_call(1, kDriverError, 0);
  await([&] { return pk_sim_count(PK_SIM_BLOCKED_THREADS) > 0 || !pending(); });
  CHECK(pending());
  stalled.finish();
}

TEST(blocks_that_are_freed_meanwhile_are_not_reissued) {
  need_sim();
  const OwnStream stream;
  for (const pk_space space : kEverySpace) {
    const Note note("space ", space);
    const Bytes data = random_bytes(kSmall);
    Bytes result(kSmall);
    const int64_t count = kSmall;
    uint8_t* block = allocate(space, kSmall, stream);
    const std::array views = {byte_view(data.data(), count), byte_view(block, count),
                              byte_view(result.data(), count)};
    OwnTransfer transfer;
    {
      const Stall stall(stream);
      CHECK_OK(pk_copy_async(&views[1], views.data(), stream, nullptr));
      CHECK_OK(pk_copy_async(&views[2], &views[1], stream, transfer.out()));
      CHECK_OK(pk_free(block, stream));
      uint8_t* next = allocate(space, kSmall, stream);
      CHECK(next != block);
      CHECK_OK(pk_free(next, stream));
    }
    trim_pools();
    CHECK_OK(transfer.wait());
    CHECK_BYTES(result, data);
  }
}

TEST(the_stream_the_handle_and_the_views_may_go_meanwhile) {
  need_sim();
  const Array dst(Memory::device, kForm);
  const Array src(Memory::heap, kTurned);
  for (const bool ours : {true, false}) {
    std::optional<Stall> stall;
    src.scramble();
    {
      const OwnStream own;
      const ForeignStream foreign;
      pk_stream stream = ours ? pk_stream{own} : pk_stream{foreign};
      OwnTransfer transfer;
      stall.emplace(stream);
      CHECK_OK(copy_async(dst.part(kForm), src.part(kTurned), stream, transfer.out()));
    }
    stall.reset();
    dst.expect(src);
    dst.check();
  }
}

TEST(a_new_stream_does_not_inherit_the_copies_of_a_destroyed_one) {
  need_sim();
  const Array dst(Memory::device, kForm);
  const Array src(Memory::heap, kForm);
  OwnTransfer transfer;
  std::optional<OwnStream> stream(std::in_place);
  {
    const Stall stall(*stream);
    CHECK_OK(copy_async(dst, src, *stream, transfer.out()));
    stream.emplace();
    CHECK_OK(pk_stream_synchronize(*stream));
  }
  CHECK_OK(transfer.wait());
}

TEST(a_failure_is_told_by_every_query_and_wait_and_by_nothing_else) {
  need_sim();
  StalledCopy stalled(Memory::device, Memory::heap);
  pk_sim_fail_call(1, kDriverError, 1);
  stalled.stall.reset();
  CHECK_STATUS(kDriverError, stalled.transfer.wait());
  pk_sim_fail_call(0, 0, 0);
  CHECK_STATUS(kDriverError, pk_transfer_query(stalled.transfer));
  CHECK_STATUS(kDriverError, pk_transfer_wait(stalled.transfer, stalled.stream));
  CHECK_OK(pk_stream_synchronize(stalled.stream));
  stalled.dst.check();
  StalledCopy(Memory::device, Memory::heap).finish();
}

TEST(a_reset_ends_the_copies_that_wait_for_that_device) {
  need_sim();
  in_fresh_process({}, [] {
    {
      StalledCopy upload(Memory::device, Memory::heap);
      StalledCopy download(Memory::heap, Memory::device);
      CHECK_EQ(pk_sim_reset(0), 0);
      CHECK_STATUS(PK_ERROR_CONTEXT_LOST, upload.transfer.wait());
      CHECK_STATUS(PK_ERROR_CONTEXT_LOST, download.transfer.wait());
      download.dst.check();
    }
    StalledCopy(Memory::device, Memory::heap).finish();
  });
}

TEST(a_copy_that_is_pending_at_a_fork_goes_on_only_in_the_parent) {
  need_sim();
  if (kSanitized) SKIP("a sanitizer's own locks can be left held by a fork");
  StalledCopy stalled(Memory::pageable, Memory::device);
  const Array src(Memory::heap, kForm);
  in_forked_child([&] {
    CHECK_STATUS(PK_ERROR_FORKED, pk_transfer_query(stalled.transfer));
    CHECK_STATUS(PK_ERROR_FORKED, stalled.transfer.wait());
    stalled.dst.check();
    OwnTransfer transfer;
    CHECK_OK(copy_async(stalled.dst, src, nullptr, transfer.out()));
    CHECK_OK(transfer.wait());
    stalled.dst.expect(src);
    stalled.dst.check();
    CHECK_OK(pk_free(stalled.dst.block(), nullptr));
  });
  stalled.finish();
}

TEST(exit_waits_for_a_background_copy) {
  need_sim();
  in_fresh_process({}, [] {
    static std::array<uint8_t, kSmall> result{};
    static constexpr uint8_t kValue = 7;
    // Handlers run newest first, so this one comes after the library's.
    CHECK_EQ(std::atexit([] {
               if (std::ranges::count(result, kValue) != kSmall) std::_Exit(EXIT_FAILURE);
             }),
             0);
    const OwnStream stream;
    uint8_t* device = allocate(PK_DEVICE, kSmall);
    const uint64_t ticket = pk_sim_stall(stream);
    CHECK_OK(fill_bytes(device, kValue, kSmall, stream));
    const int64_t count = kSmall;
    const pk_view dst = byte_view(result.data(), count);
    const pk_view src = byte_view(device, count);
    CHECK_OK(pk_copy_async(&dst, &src, stream, nullptr));
    std::thread([ticket] {
      linger();
      pk_sim_release(ticket);
    }).detach();
    std::exit(EXIT_SUCCESS);
  });
}

TEST(idle_runners_come_to_use_no_cpu) {
  need_sim();
  StalledCopy(Memory::device, Memory::heap).finish();
  await([] {
    const uint64_t calls = pk_sim_count(PK_SIM_CALLS);
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return std::clock() - before < CLOCKS_PER_SEC / 1000 && pk_sim_count(PK_SIM_CALLS) == calls;
  });
}

TEST(many_threads_copy_in_the_background_at_once) {
  run_threads(8, [](int index) {
    const OwnStream stream;
    const int64_t rows = index % 4 == 0 ? 300 : 3;
    const Array in(Memory::heap, transposed(kInt16, rows, 301));
    const Array device(Memory::device, {kInt32, {rows, 301}});
    const Array out(Memory::pageable, {kInt64, {rows, 301}});
    for (int round = 0; round < 10; ++round) {
      OwnTransfer transfer;
      in.scramble();
      CHECK_OK(copy_async(device, in, stream));
      CHECK_OK(copy_async(out, device, stream, transfer.out()));
      out.expect(in);
      CHECK_OK(round % 2 == 0 ? transfer.wait() : pk_stream_synchronize(stream));
      out.check();
    }
  });
}

TEST(an_allocation_waits_for_memory_that_only_a_copy_holds) {
  pk_pool_options options{};
  options.struct_size = sizeof options;
  options.space = PK_DEVICE;
  options.limit = 8 * kMiB;
  pk_pool* pool = nullptr;
  CHECK_OK(pk_pool_create(&options, &pool));
  const int64_t bytes = 6 * kMiB;
  const Bytes data = random_bytes(bytes);
  const pk_view src = byte_view(data.data(), bytes);
  for (int round = 0; round < 4; ++round) {
    void* block = nullptr;
    CHECK_OK(pk_alloc(pool, bytes, nullptr, &block));
    const pk_view dst = byte_view(block, bytes);
    CHECK_OK(pk_copy_async(&dst, &src, nullptr, nullptr));
    CHECK_OK(pk_free(block, nullptr));
  }
  CHECK_OK(pk_synchronize(-1));
  CHECK_OK(pk_pool_destroy(pool));
}

TEST(pinned_ends_are_copied_while_the_current_device_is_unused) {
  need_sim();
  in_fresh_process({}, [] {
    CHECK_OK(pk_set_device(1));
    const Array dst(Memory::pinned, {kFloat32, {100}});
    const Array src(Memory::pinned, {kFloat64, {100}});
    run_threads(1, [&](int) { CHECK_OK(copy_async(dst, src, nullptr)); });
    dst.expect(src);
    dst.check();
  });
}

}  // namespace
}  // namespace pk::test
