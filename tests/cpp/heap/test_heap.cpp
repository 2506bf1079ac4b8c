// Placement alone, on addresses that have no memory and no pool.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/lock.h"
#include "heap/moves.h"
#include "support/harness.h"

namespace pk::test {
namespace {

constexpr uintptr_t kBase = 1 * GiB;
constexpr size_t kPage = 2 * MiB;

// Sixteen pages of addresses, whose first eight are mapped and cut into ranges of a page.
struct Fixture {
  Fixture() {
    heap.make_gap(heap.add_extent(zone, kBase, 16 * kPage));
    for (size_t i = 0; i < pages.size(); ++i) {
      heap.prepare(2);
      pages[i] = heap.carve(zone.gaps, kBase + i * kPage, kPage);
    }
  }
  void free(size_t page) { heap.make_idle(pages.at(page), heap.clean(), 0); }
  Range* find(size_t size) { return heap.find(kLarge, size, nullptr, SIZE_MAX); }

  Heap heap;
  Zone zone{kLarge, kPage};
  std::array<Range*, 8> pages{};
};

TEST(neighbours_merge_and_the_smallest_hole_that_fits_is_found) {
  Fixture at;
  for (const size_t page : {0, 2, 1, 4, 5}) at.free(page);
  CHECK_EQ(at.heap.idle_ranges(), 2);
  CHECK_EQ(at.find(kPage)->address, kBase + 4 * kPage);
  CHECK_EQ(at.find(3 * kPage)->address, kBase);
  CHECK(at.find(3 * kPage + 1) == nullptr);
}

TEST(a_request_that_fits_no_hole_gets_the_idle_pages_before_new_ones) {
  Fixture at;
  for (const size_t page : {1, 3, 7}) at.free(page);
  const auto plan = plan_moves(at.zone, 4 * kPage, 0, at.heap.clean(), nullptr);
  CHECK(plan && plan->below == at.pages[7]);
  CHECK_EQ(plan->fill.address, kBase + 8 * kPage);
  CHECK_EQ(plan->fill.size, 3 * kPage);
  CHECK_EQ(plan->moved, 2 * kPage);
}

TEST(a_large_block_of_moved_pages_gets_room_at_both_ends) {
  Fixture at;
  constexpr uintptr_t kWide = 2 * kBase;
  at.heap.make_gap(at.heap.add_extent(at.zone, kWide, 32 * kPage));
  const auto site = [&] {
    return plan_moves(at.zone, 8 * kPage, 0, at.heap.clean(), nullptr)->fill.address;
  };
  CHECK_EQ(site(), kBase + 8 * kPage);  // of new pages
  for (const size_t page : {0, 1, 3, 4, 5}) at.free(page);
  CHECK_EQ(site(), kWide + 12 * kPage);
  at.free(7);
  CHECK_EQ(site(), kBase + 8 * kPage);  // where a flank saves a page
}

bool aborts(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    close(STDERR_FILENO);
    body();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

TEST(a_test_build_stops_at_a_broken_invariant) {
  Fixture at;
  at.free(3);
  CHECK(!aborts([&] { at.free(5); }));
  CHECK(aborts([&] { at.free(3); }));
  CHECK(aborts([&] { Lock().unlock(); }));
}

}  // namespace
}  // namespace pk::test
