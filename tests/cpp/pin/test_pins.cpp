// pk_pin, pk_unpin and pk_populate.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "support/support.h"

namespace pk::test {
namespace {

struct Mapping {
  explicit Mapping(size_t bytes, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1)
      : data(static_cast<uint8_t*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0))),
        bytes(bytes) {}
  ~Mapping() { munmap(data, bytes); }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  size_t resident() const {
    Bytes pages(bytes / getpagesize());
    CHECK(mincore(data, bytes, pages.data()) == 0);
    return std::ranges::count_if(pages, [](uint8_t page) { return (page & 1U) != 0; }) *
           getpagesize();
  }

  uint8_t* data;
  size_t bytes;
};

bool is_pinned(const void* pointer) { return info_of(pointer).space == PK_PINNED; }

void check_round_trip(uint8_t* host, size_t bytes) {
  const Bytes before(host, host + bytes);
  const Buffer device(Memory::device, bytes);
  CHECK_OK(pk_memcpy(device.data(), host, bytes, nullptr));
  std::fill_n(host, bytes, 0);
  CHECK_OK(pk_memcpy(host, device.data(), bytes, nullptr));
  CHECK_BYTES(ByteSpan(host, bytes), before);
}

TEST(a_pin_keeps_the_bytes_and_lasts_until_each_pin_within_it_is_undone) {
  const Buffer host(Memory::heap, kLarge);
  CHECK_OK(pk_pin(host.data(), kLarge));
  CHECK_OK(pk_pin(host.data(), kLarge));
  CHECK_OK(pk_pin(host.data() + 5, kSmall));
  CHECK_BYTES(host.read(), host.initial());
  for (uint8_t* pointer : {host.data(), host.data(), host.data() + 5}) {
    CHECK(on_cpu() || is_pinned(host.data() + kLarge - 1));
    check_round_trip(host.data(), kLarge);
    CHECK_OK(pk_unpin(pointer));
  }
  CHECK(!is_pinned(host.data()));
  CHECK_INVALID(pk_unpin(host.data()));
}

TEST(arrays_that_share_a_page_are_pinned_apart_and_can_be_copied_together) {
  const Buffer host(Memory::heap, kLarge);
  CHECK_OK(pk_pin(host.data(), kSmall));
  CHECK_OK(pk_pin(host.data() + kSmall, kSmall));
  for (const size_t bytes : {2 * kSmall, kLarge}) check_round_trip(host.data(), bytes);
  CHECK_OK(pk_unpin(host.data()));
  CHECK(on_cpu() || is_pinned(host.data() + kSmall));
  check_round_trip(host.data() + kSmall, kSmall);
  CHECK_OK(pk_unpin(host.data() + kSmall));
}

TEST(a_bad_pin_changes_nothing) {
  const Mapping host(kMiB);
  const Buffer device(Memory::device, kSmall);
  CHECK_INVALID(pk_pin(nullptr, 1));
  CHECK_INVALID(pk_pin(host.data, 0));
  CHECK_INVALID(pk_pin(host.data, SIZE_MAX));
  CHECK_INVALID(pk_pin(device.data(), kSmall));
  CHECK_INVALID(pk_unpin(nullptr));
  CHECK_OK(pk_pin(host.data + 100, 100));
  for (const size_t offset : {0, 50, 150}) CHECK_INVALID(pk_pin(host.data + offset, 149));
  CHECK(last_error_mentions("only in part"));
  CHECK_INVALID(pk_unpin(host.data + 101));
  CHECK_OK(pk_unpin(host.data + 100));
  mprotect(host.data + kMiB / 2, kMiB / 4, PROT_NONE);
  CHECK_INVALID(pk_pin(host.data, kMiB));
  CHECK(!is_pinned(host.data));
}

TEST(memory_that_is_pinned_by_other_means_stays_so) {
  need_gpu();
  const Buffer block(Memory::pinned, kSmall);
  CHECK_OK(pk_pin(block.data(), kSmall));
  CHECK_OK(pk_unpin(block.data()));
  CHECK(is_pinned(block.data()));
  if (!on_sim()) return;
  const Mapping host(kMiB);
  CHECK(pk_sim_pin(host.data + 100, 100) == 0);
  CHECK_INVALID(pk_pin(host.data, 300));
  CHECK_INVALID(pk_pin(host.data + 100, 101));
  CHECK_OK(pk_pin(host.data + 100, 100));
  CHECK_OK(pk_unpin(host.data + 100));
  CHECK(pk_sim_unpin(host.data + 100) == 0);
}

TEST(a_pinned_block_of_the_pageable_pool_outlives_its_free) {
  uint8_t* block = allocate(PK_PAGEABLE, kLarge);
  CHECK_OK(pk_pin(block, kLarge));
  check_round_trip(block, kLarge);
  CHECK_OK(pk_free(block, nullptr));
  CHECK(allocate(PK_PAGEABLE, kLarge) != block);
  CHECK_OK(pk_unpin(block));
}

TEST(an_unpin_follows_copies_in_the_stream_and_in_the_background) {
  const Buffer device(Memory::device, kLarge, on_sim() ? 1 : 0);
  const OwnStream stream(on_sim() ? 1 : 0);
  const Buffer other(Memory::heap, kLarge);
  for (const Buffer* source : {&device, &other}) {
    Bytes host(kLarge);
    CHECK_OK(pk_pin(host.data(), kLarge));
    pk_transfer* transfer = nullptr;
    CHECK_OK(source == &device
                 ? pk_memcpy_async(host.data(), source->data(), kLarge, stream)
                 : copy_views(host.data(), source->data(), kLarge, stream, &transfer));
    CHECK_OK(pk_unpin(host.data()));
    CHECK_BYTES(host, source->initial());
    pk_transfer_destroy(transfer);
  }
}

TEST(threads_may_pin_and_unpin_one_array) {
  Bytes host(kSmall);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int round = 0; round < 30; ++round) {
        CHECK_OK(pk_pin(host.data(), kSmall));
        CHECK(on_cpu() || is_pinned(host.data()));
        CHECK_OK(pk_unpin(host.data()));
      }
    });
  }
  threads.clear();
  CHECK(!is_pinned(host.data()));
}

TEST(a_machine_that_refuses_a_pin_says_so_and_still_copies) {
  need_sim();
  const Mapping host(kMiB);
  pk_sim_set_traits(PK_SIM_NO_REGISTERING);
  CHECK_STATUS(PK_ERROR_NOT_SUPPORTED, pk_pin(host.data, kMiB));
  CHECK_INVALID(pk_unpin(host.data));
  check_round_trip(host.data, kMiB);
  pk_sim_set_traits(0);
  fail_each_call(
      false, [&] { return pk_pin(host.data, kMiB); },
      [&](pk_status status) {
        CHECK(is_pinned(host.data) == (status == PK_SUCCESS));
        CHECK((pk_unpin(host.data) == PK_SUCCESS) == (status == PK_SUCCESS));
      });
}

TEST(after_a_reset_memory_can_be_pinned_anew_and_both_pins_undone) {
  need_sim();
  Bytes host(kSmall);
  CHECK_OK(pk_pin(host.data(), kSmall));
  CHECK(pk_sim_reset(0) == 0);
  CHECK_OK(pk_pin(host.data(), kSmall));
  CHECK_OK(pk_unpin(host.data()));
  CHECK(is_pinned(host.data()));
  CHECK_OK(pk_unpin(host.data()));
  CHECK(!is_pinned(host.data()));
}

TEST(an_unpin_is_refused_while_a_blocking_stream_captures) {
  need_sim();
  Bytes host(kSmall);
  const ForeignStream stream(Blocking::yes);
  CHECK_OK(pk_pin(host.data(), kSmall));
  capture(stream, [&] { CHECK_STATUS(PK_ERROR_CAPTURING, pk_unpin(host.data())); });
  CHECK_OK(pk_unpin(host.data()));
}

void populate_each_kind() {
  for (const auto& [sharing, flags] : {std::pair<int, uint32_t>{MAP_PRIVATE, 0},
                                       {MAP_SHARED, 0},
                                       {MAP_SHARED, PK_POPULATE_NEW_SHARED}}) {
    const Mapping host(34 * kMiB, sharing | MAP_ANONYMOUS);
    host.data[5 * kMiB] = 7;
    int acted = 0;
    CHECK_OK(pk_populate(host.data, host.bytes - 2, flags, &acted));
    CHECK(acted == 1 && host.resident() == host.bytes);
    CHECK(host.data[5 * kMiB] == 7);
    CHECK(std::count(host.data, host.data + host.bytes, 0) == 34 * kMiB - 1);
  }
}

TEST(populating_gives_the_range_its_pages_and_keeps_its_bytes) {
  in_fresh_process({kFourThreads}, populate_each_kind);
}

TEST(populating_leaves_files_and_ranges_that_are_not_all_writable_alone) {
  FILE* file = std::tmpfile();
  CHECK(ftruncate(fileno(file), 16 * kMiB) == 0);
  const Mapping of_file(16 * kMiB, MAP_PRIVATE, fileno(file));
  const Mapping partly(16 * kMiB);
  mprotect(partly.data + 15 * kMiB, kMiB, PROT_READ);
  for (const Mapping* host : {&of_file, &partly}) {
    int acted = 1;
    CHECK_OK(pk_populate(host->data, host->bytes, 0, &acted));
    CHECK(acted == 0 && host->resident() == 0);
  }
  CHECK_INVALID(pk_populate(nullptr, 1, 0, nullptr));
  CHECK_INVALID(pk_populate(partly.data, 1, 2, nullptr));
  std::fclose(file);
}

}  // namespace
}  // namespace pk::test
