// pk_gather.
#include "support/array_support.h"
#include "support/convert_support.h"

namespace pk::test {
namespace {

void check_gather(const Array& dst, const Array& src, const Extents& rows,
                  pk_stream stream = PK_STREAM_ANY) {
  dst.expect_rows(src, rows);
  CHECK_OK(gather(dst, src, indices(Memory::heap, rows), stream));
  dst.check(stream);
}

void check_gather(Memory to, const Form& dst, Memory from, const Form& src) {
  const Note note(src, " to ", dst);
  check_gather(Array(to, dst), Array(from, src),
               random_rows(static_cast<size_t>(dst.shape[0]), src.shape[0]));
}

TEST(rows_of_any_layout_are_gathered_in_every_direction) {
  with_and_without_kernels([] {
    for_each_direction([](Memory to, Memory from) {
      check_gather(to, {kInt32, {50, 12}}, from, {kInt32, {20, 12}});
      check_gather(to, {kInt32, {50}}, from, {kInt32, {20}});
      check_gather(to, {kInt32, {1, 12}}, from, {kInt32, {20, 12}});
      check_gather(to, {kInt32, {50, 12}}, from, {kInt32, {1, 12}});
      check_gather(to, {kInt32, {50, 12}}, from, {kInt16, {20, 1}});
      check_gather(to, {kInt32, {50, 33}}, from, transposed(kInt32, 20, 33));
      check_gather(to, transposed(kInt32, 50, 33), from, {kInt32, {20, 33}});
      check_gather(to, {record(5), {50, 3}, {-4, 1}}, from, {record(5), {20, 3}, {-7, 2}});
      check_gather(to, {kFloat64, {50, 3, 4}, {}, 1}, from,
                   {swapped(kInt16), {20, 3, 4}, {1, 80, -20}});
      check_gather(to, {kInt32, {50, 12}, {5, 1}}, from, {kInt32, {20, 12}});
    });
  });
}

TEST(gathered_rows_are_cut_between_chunks) {
  with_and_without_kernels([] {
    for (const Memory host : {Memory::heap, Memory::pinned}) {
      for (const auto& [to, from] : {std::pair{Memory::device, host}, {host, Memory::device}}) {
        const Note note(name_of(from), " to ", name_of(to));
        check_gather(to, {kInt64, {1500, 67}}, from, {kInt64, {700, 67}});
        check_gather(to, {kFloat64, {1500, 101}}, from, {kInt32, {700, 101}});
        check_gather(to, {record(200'008), {5}}, from, {record(200'008), {3}});
      }
    }
  });
}

TEST(rows_are_gathered_from_the_destination_itself) {
  with_and_without_kernels([] {
    for (const Memory memory : kEveryMemory) {
      const Note note(name_of(memory));
      const Array array(memory, {kInt32, {300, 12}});
      check_gather(array, array, random_rows(300, 300));
    }
  });
}

TEST(rows_are_gathered_on_and_from_another_device) {
  need_sim();
  const OwnStream first(0);
  const OwnStream second(1);
  for (pk_stream stream : std::array<pk_stream, 3>{nullptr, first, second}) {
    for (const int to : {0, 1}) {
      for (const int from : {0, 1}) {
        const Note note("device ", from, " to ", to, " on stream ", stream);
        check_gather(Array(Memory::device, {kInt32, {50, 12}}, to),
                     Array(Memory::device, {kInt16, {20, 12}}, from), random_rows(50, 20), stream);
      }
    }
  }
}

TEST(indices_may_have_any_integer_type_and_lie_in_any_memory) {
  const Array src(Memory::device, {kInt32, {100, 3}});
  const Extents rows = {99, 0, 7, 7, 42};
  for (const Memory memory : kEveryMemory) {
    for (const Element element : every_element()) {
      const Note note(name_of(memory), ", dtype ", element.dtype);
      const Array dst(Memory::device, {kInt32, {5, 3}});
      const Array picks = indices(memory, rows, element);
      if (visit_dtype(element.dtype, []<class T>(T) { return std::is_integral_v<T>; })) {
        dst.expect_rows(src, {42, 7, 7, 0, 99});
        CHECK_OK(gather(dst, src, picks.part({element, {5}, {-1}})));
      } else {
        CHECK_INVALID(gather(dst, src, picks));
      }
      dst.check();
    }
  }
}

TEST(indices_on_the_device_are_checked_there_and_never_cross_the_link) {
  need_sim();
  const Array src(Memory::device, {kInt32, {100, 8}});
  for (const Element element : {Element{PK_INT8, 1, false}, swapped(kInt16), kInt32, kInt64}) {
    const Array dst(Memory::device, {kFloat32, {4, 8}});
    const Array rows = indices(Memory::device, {99, -100, -1, 7}, element);
    const uint64_t copies = pk_sim_count(PK_SIM_COPIES);
    CHECK_OK(gather(dst, src, rows));
    CHECK(pk_sim_count(PK_SIM_COPIES) == copies);
    dst.expect_rows(src, {99, 0, 99, 7});
    dst.check();
  }
}

TEST(indices_are_read_after_the_kernel_that_writes_them) {
  need_sim();
  for (const Memory memory : {Memory::pinned, Memory::device}) {
    const OwnStream stream;
    const Array src(Memory::device, {kInt32, {256, 3}});
    const Array dst(Memory::device, {kInt32, {2, 3}});
    const Array rows = indices(memory, {0, 0}, kUInt8);
    const Bytes written = queue_fill(rows.view().data, 2, stream);
    CHECK_OK(gather(dst, src, rows, stream));
    dst.expect_rows(src, {written[0], written[1]});
    dst.check(stream);
  }
}

TEST(an_index_out_of_bounds_is_named_and_nothing_is_written) {
  for_each_direction([](Memory to, Memory from) {
    const Array dst(to, {kInt32, {3, 4}});
    const Array src(from, {kInt32, {20, 4}});
    for (const int64_t bad : Extents{20, -21, INT64_MAX, INT64_MIN}) {
      CHECK_INVALID(gather(dst, src, indices(from, {0, 1, bad})));
      CHECK(last_error_mentions("Index " + show(bad)) && last_error_mentions("position 2"));
    }
    CHECK_INVALID(gather(dst, src, indices(from, {0, 1, -1}, {PK_UINT64, 8, false})));
    CHECK(last_error_mentions(show(UINT64_MAX)));
    dst.check();
    check_gather(dst, src, {19, -20, -1});
  });
}

TEST(shapes_that_do_not_fit_and_missing_views_are_refused) {
  const Array dst(Memory::device, {kInt32, {2, 4}});
  const Array src(Memory::heap, {kInt32, {20, 4}});
  const Array rows = indices(Memory::heap, {0, 0});
  for (const Extents& shape : {Extents{}, Extents{20}, Extents{20, 3}, Extents{0, 4}})
    CHECK_INVALID(gather(dst, src.part({kInt32, shape}), rows));
  for (const Extents& shape : {Extents{}, Extents{1}, Extents{0}, Extents{2, 1}})
    CHECK_INVALID(gather(dst, src, rows.part({kInt64, shape})));
  const pk_view to = dst.view();
  const pk_view from = src.view();
  const pk_view picks = rows.view();
  CHECK_INVALID(pk_gather(nullptr, &from, &picks, nullptr, nullptr));
  CHECK_INVALID(pk_gather(&to, nullptr, &picks, nullptr, nullptr));
  CHECK_INVALID(pk_gather(&to, &from, nullptr, nullptr, nullptr));
  CHECK_OK(gather(dst.part({kInt32, {0, 4}}), src, rows.part({kInt64, {0}})));
  dst.check();
}

TEST(indices_on_their_way_to_another_device_are_not_reused) {
  need_sim();
  const OwnStream on_first(0);
  const Array table(Memory::device, {kInt32, {8, 3}}, 1);
  for (const pk_stream stream : {pk_stream{on_first}, kPerThread}) {
    const Array first(Memory::device, {kInt32, {4, 3}}, 1);
    const Array second(Memory::device, {kInt32, {4, 3}}, 1);
    const Extents rising{1, 2, 3, 4};
    const Extents level{7, 7, 7, 7};
    CHECK_OK(gather(first, table, indices(Memory::heap, rising), stream));
    CHECK_OK(gather(second, table, indices(Memory::heap, level), stream));
    first.expect_rows(table, rising);
    second.expect_rows(table, level);
    pk_sim_drain();
    first.check();
    second.check();
  }
}

}  // namespace
}  // namespace pk::test
