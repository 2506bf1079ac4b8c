// Many background copies: how they are found, and whose turn it is.
#include <deque>
#include <random>

#include "copy/order/schedule.h"
#include "support/array_support.h"

namespace pk::test {
namespace {

using Index = SpanIndex<int>;

TEST(the_index_finds_the_newest_overlapping_span_as_a_search_of_all_does) {
  std::mt19937 random(7);
  Index index;
  std::deque<Index::Entry> entries;
  std::vector<Index::Entry*> present;
  int owner = 0;
  for (uint64_t number = 1; number < 3000; ++number) {
    const uintptr_t begin = random() % 1000;
    entries.push_back(
        {begin, begin + 1 + random() % (number % 10 == 0 ? 300 : 10), number, &owner});
    index.insert(*present.emplace_back(&entries.back()));
    if (random() % 3 != 0) {
      std::swap(present[random() % present.size()], present.back());
      index.erase(*present.back());
      present.pop_back();
    }
    const uintptr_t at = random() % 1000;
    const size_t bytes = 1 + random() % 20;
    const uint64_t before = random() % (2 * number);
    const Index::Entry* expected = nullptr;
    for (const Index::Entry* entry : present) {
      if (entry->begin >= at + bytes || entry->end <= at || entry->number >= before) continue;
      if (expected == nullptr || entry->number > expected->number) expected = entry;
    }
    CHECK(index.newest({pointer_to(at), bytes}, before, nullptr, [](int) { return true; }) ==
          expected);
  }
}

TEST(a_search_among_many_spans_at_one_address_looks_at_few) {
  Index index;
  std::deque<Index::Entry> entries;
  int looks = 0;
  for (uint64_t number = 1; number <= 10'000; ++number) {
    index.insert(entries.emplace_back(Index::Entry{8, 16, number, &looks}));
  }
  const auto count_it = [](int& count) { return ++count != 0; };
  CHECK_EQ(index.newest({pointer_to(8), 8}, 5000, nullptr, count_it)->number, 4999);
  CHECK(looks < 100);
}

struct Fixture {
  BackgroundRef add(uint64_t origin, size_t to, size_t from) {
    const pk_view dst = byte_view(&memory[to], one);
    const pk_view src = byte_view(&memory[from], one);
    auto copy = std::make_shared<BackgroundCopy>(Batch(&dst, &src, 1), std::vector<Fence>(),
                                                 Origin{nullptr, origin, false});
    schedule.add(copy);
    return copy;
  }
  BackgroundRef next() {
    bool stalled = false;
    return schedule.start_next(stalled);
  }

  const int64_t one = 1;
  Bytes memory = Bytes(200);
  Schedule schedule;
};

TEST(one_streams_backlog_leaves_a_turn_and_a_runner_to_another) {
  Fixture at;
  for (size_t i = 1; i <= 64; ++i) at.add(1, i, 0);
  for (size_t i = 0; i < Schedule::kMostRunning; ++i) CHECK(at.next());
  CHECK(!at.next());
  const BackgroundRef small = at.add(2, 100, 0);
  CHECK(at.next() == small);
}

TEST(a_copy_starts_once_every_earlier_one_that_it_conflicts_with_has_ended) {
  Fixture at;
  const std::array readers = {at.add(1, 1, 0), at.add(1, 2, 0)};
  const BackgroundRef writer = at.add(2, 0, 3);
  CHECK(at.next() == readers[0] && at.next() == readers[1]);
  at.schedule.finish(*readers[1]);
  CHECK(!at.next());
  at.schedule.finish(*readers[0]);
  CHECK(at.next() == writer);
}

TEST(registered_memory_beside_pageable_memory_follows_our_copies_of_it) {
  need_sim();
  constexpr int64_t kBytes = 4 * kKiB;
  alignas(4 * kBytes) static std::array<uint8_t, 2 * kBytes> host;
  uint8_t* pinned = host.data() + kBytes;
  CHECK_EQ(pk_sim_pin(pinned, kBytes), 0);
  const Buffer source(Memory::device, kBytes);
  const Buffer target(Memory::device, 2 * kBytes);
  const OwnStream first;
  const OwnStream second;
  const std::array srcs = {byte_view(host.data(), kBytes), byte_view(pinned, kBytes)};
  const std::array dsts = {byte_view(target.data(), kBytes),
                           byte_view(target.data() + kBytes, kBytes)};
  const pk_view from = byte_view(source.data(), kBytes);
  OwnTransfer download;
  CHECK_OK(pk_copy_async(&srcs[1], &from, first, download.out()));
  CHECK_OK(pk_copy_many(dsts.data(), srcs.data(), 2, second, nullptr));
  CHECK_BYTES(read_bytes(target.data() + kBytes, kBytes, second), source.initial());
  CHECK_EQ(pk_sim_unpin(pinned), 0);
}

}  // namespace
}  // namespace pk::test
