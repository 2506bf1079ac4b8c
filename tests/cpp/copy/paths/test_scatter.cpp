// pk_scatter, and the async forms of copies by index.
#include <optional>

#include "support/array_support.h"
#include "support/convert_support.h"

namespace pk::test {
namespace {

// The indices are gone on return.
pk_status scatter(const Array& dst, const Array& src, const Extents& rows, const Extents& sources,
                  pk_stream stream = PK_STREAM_ANY, pk_transfer** async = nullptr,
                  Memory place = Memory::heap) {
  const Array to = indices(place, rows);
  const Array from = indices(place, sources.empty() ? rows : sources);
  const std::array views = {dst.view(), src.view(), to.view(), from.view()};
  return (async != nullptr ? pk_scatter_async : pk_scatter)(
      &views[0], &views[1], &views[2], sources.empty() ? nullptr : &views[3], stream, async);
}

void check_scatter(const Array& dst, const Array& src, const Extents& rows, const Extents& sources,
                   pk_stream stream = PK_STREAM_ANY) {
  dst.expect_rows(src, sources, rows);
  CHECK_OK(scatter(dst, src, rows, sources, stream));
  dst.check(stream);
}

// Random rows repeat.
void check_scatter(Memory to, const Form& dst, Memory from, const Form& src) {
  const Note note(src, " to ", dst);
  const Array target(to, dst);
  const Array source(from, src);
  check_scatter(target, source, random_rows(src.shape[0], dst.shape[0]), {});
  const size_t count = src.shape[0] + 3;
  check_scatter(target, source, random_rows(count, dst.shape[0]), random_rows(count, src.shape[0]));
}

TEST(rows_of_any_layout_are_scattered_in_every_direction) {
  with_and_without_kernels([] {
    for_each_direction([](Memory to, Memory from) {
      check_scatter(to, {kInt32, {50, 12}}, from, {kInt32, {20, 12}});
      check_scatter(to, {kInt32, {50}}, from, {kInt32, {20}});
      check_scatter(to, {kInt32, {1, 12}}, from, {kInt32, {20, 12}});
      check_scatter(to, {kInt32, {50, 12}}, from, {kInt32, {1, 12}});
      check_scatter(to, {kInt32, {50, 12}}, from, {kInt16, {20, 1}});
      check_scatter(to, {kInt32, {50, 33}}, from, transposed(kInt32, 20, 33));
      check_scatter(to, transposed(kInt32, 50, 33), from, {kInt32, {20, 33}});
      check_scatter(to, {record(5), {50, 3}, {-4, 1}}, from, {record(5), {20, 3}, {-7, 2}});
      check_scatter(to, {kFloat64, {50, 3, 4}, {}, 1}, from,
                    {swapped(kInt16), {20, 3, 4}, {1, 80, -20}});
    });
  });
}

TEST(with_indices_on_the_device_the_last_row_still_wins_and_bad_ones_write_nothing) {
  const Array src(Memory::device, {kInt32, {4, 8}});
  for (const Extents& sources : {Extents{}, Extents{3, 3, 0, 1}}) {
    const Array dst(Memory::device, {kInt64, {70, 8}});
    const auto run = [&](const Extents& rows, const Extents& picks) {
      return scatter(dst, src, rows, picks, PK_STREAM_ANY, nullptr, Memory::device);
    };
    CHECK_INVALID(run({0, 1, 2, 70}, sources));
    CHECK_INVALID(run({0, 1, 2, 3}, {0, 1, 2, 4}));
    dst.check();
    for (const Extents& rows : {Extents{69, 0, 32, 37}, Extents{5, 69, 5, -1}}) {
      dst.expect_rows(src, sources, rows);
      CHECK_OK(run(rows, sources));
      dst.check();
    }
  }
}

TEST(many_indices_on_the_host_are_sent_to_be_checked_with_the_same_outcome) {
  constexpr int64_t kRows = 9000;
  const OwnStream stream;
  const Array src(Memory::device, {kInt32, {kRows, 2}});
  Extents rows(kRows);
  for (int64_t i = 0; i < kRows; ++i) rows[static_cast<size_t>(i)] = i * 7 % kRows - i % 2 * kRows;
  with_and_without_kernels([&] {
    const Array dst(Memory::device, {kInt32, {kRows, 2}});
    Extents changed = rows;
    changed.back() = kRows;
    CHECK_INVALID(scatter(dst, src, changed, {}, stream));
    CHECK_INVALID(scatter(dst, src, rows, changed, stream));
    dst.check(stream);
    check_scatter(dst, src, rows, random_rows(kRows, kRows), stream);
    changed.back() = changed.front();
    check_scatter(dst, src, changed, {}, stream);
  });
}

TEST(a_source_is_broadcast_to_the_rows) {
  with_and_without_kernels([] {
    for_each_direction([](Memory to, Memory from) {
      for (const Extents& shape : {Extents{}, Extents{12}, Extents{1, 12}}) {
        check_scatter(Array(to, {kInt32, {50, 12}}), Array(from, {kInt16, shape}), {7, -1, 7, 0},
                      {});
      }
    });
  });
}

TEST(rows_that_share_bytes_are_written_in_order) {
  for_each_direction([](Memory to, Memory from) {
    for (const int64_t stride : {0, 5}) {
      check_scatter(Array(to, {kInt32, {50, 12}, {stride, 1}}), Array(from, {kInt32, {4, 12}}),
                    {3, 1, 2, 1}, {});
    }
  });
}

TEST(scattered_rows_are_cut_between_chunks) {
  with_and_without_kernels([] {
    for (const Memory host : {Memory::heap, Memory::pinned}) {
      for (const auto& [to, from] : {std::pair{Memory::device, host}, {host, Memory::device}}) {
        const Note note(name_of(from), " to ", name_of(to));
        check_scatter(to, {kInt64, {2500, 67}}, from, {kInt64, {1200, 67}});
        check_scatter(to, {kFloat64, {2500, 101}}, from, {kInt32, {1200, 101}});
        check_scatter(to, {record(200'008), {9}}, from, {record(200'008), {4}});
      }
    }
  });
}

TEST(a_few_rows_of_very_many_may_repeat_too) {
  check_scatter(Array(Memory::device, {kUInt8, {100'000}}), Array(Memory::heap, {kUInt8, {4}}),
                {99'999, 5, -1, 5}, {});
}

TEST(rows_are_scattered_within_one_array) {
  with_and_without_kernels([] {
    for (const Memory memory : kEveryMemory) {
      const Note note(name_of(memory));
      const Array array(memory, {kInt32, {300, 12}});
      check_scatter(array, array, random_rows(300, 300), {});
      check_scatter(array, array, random_rows(200, 300), random_rows(200, 300));
    }
  });
}

TEST(rows_are_scattered_on_and_to_another_device) {
  need_sim();
  const OwnStream first(0);
  const OwnStream second(1);
  for (pk_stream stream : std::array<pk_stream, 3>{nullptr, first, second}) {
    for (const int to : {0, 1}) {
      for (const int from : {0, 1}) {
        const Note note("device ", from, " to ", to, " on stream ", stream);
        check_scatter(Array(Memory::device, {kInt32, {50, 12}}, to),
                      Array(Memory::device, {kInt16, {20, 12}}, from), random_rows(30, 50),
                      random_rows(30, 20), stream);
      }
    }
  }
}

TEST(bad_indices_and_shapes_are_named_and_nothing_is_written) {
  const Array dst(Memory::device, {kInt32, {5, 4}});
  const Array src(Memory::heap, {kInt32, {3, 4}});
  const auto refused = [&](const Array& to, const Array& from, const Extents& rows,
                           const Extents& sources, const std::string& words) {
    CHECK_INVALID(scatter(to, from, rows, sources));
    CHECK(last_error_mentions(words));
  };
  refused(dst, src, {0, 1, 5}, {}, "position 2, is out of bounds for a destination of 5");
  refused(dst, src, {0, 1}, {0, -4}, "position 1, is out of bounds for a source of 3");
  refused(dst, src, {0, 1}, {0}, "2 rows but 1 source rows");
  refused(dst, src, {0, 1}, {}, "Cannot broadcast");
  refused(dst, src.part({kInt32, {4}}), {0}, {0}, "Cannot scatter");
  refused(dst.part({kInt32, {}}), src, {0}, {}, "Cannot scatter");
  refused(dst.part({kInt32, {0, 4}}), src, {0}, {0}, "destination of 0");
  const pk_view view = dst.view();
  CHECK_INVALID(pk_scatter(&view, &view, nullptr, nullptr, nullptr, nullptr));
  dst.check();
}

TEST(the_async_forms_return_behind_a_stalled_stream_and_keep_their_own_indices) {
  for_each_direction([](Memory to, Memory from) {
    const OwnStream stream;
    const Array src(from, {kInt32, {20, 12}});
    const Array scattered(to, {kInt32, {50, 12}});
    const Array gathered(to, {kInt32, {30, 12}});
    const Extents rows = random_rows(30, 50);
    const Extents sources = random_rows(30, 20);
    CHECK_OK(pk_warm_up(0));
    OwnTransfer first;
    OwnTransfer second;
    {
      std::optional<Stall> stall;
      if (on_sim()) stall.emplace(stream);
      CHECK_OK(scatter(scattered, src, rows, sources, stream, first.out()));
      const Array picks = indices(Memory::heap, sources);
      const std::array views = {gathered.view(), src.view(), picks.view()};
      CHECK_OK(pk_gather_async(&views[0], &views[1], &views[2], stream, second.out()));
    }
    CHECK_OK(pk_stream_synchronize(stream));
    scattered.expect_rows(src, sources, rows);
    gathered.expect_rows(src, sources);
    scattered.check(stream);
    gathered.check(stream);
  });
}

}  // namespace
}  // namespace pk::test
