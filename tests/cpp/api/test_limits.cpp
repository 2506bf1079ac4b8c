// The limits of docs/reference/limits.md, at each and just past it. For text, see test_parsers.cpp.
#include "copy/layout/view.h"
#include "support/pool_support.h"

namespace pk::test {
namespace {

TEST(a_view_has_up_to_64_dimensions) {
  const std::vector<int64_t> shape(PK_MAX_DIMS, 1);
  uint8_t from = 7;
  uint8_t to = 0;
  pk_view dst = byte_view(&to, shape[0]);
  const pk_view src = byte_view(&from, shape[0]);
  dst.ndim = PK_MAX_DIMS + 1;
  CHECK_INVALID(pk_copy(&dst, &src, PK_STREAM_ANY, nullptr));
  CHECK(last_error_mentions("64") && to == 0);
  dst.ndim = PK_MAX_DIMS;
  CHECK_OK(pk_copy(&dst, &src, PK_STREAM_ANY, nullptr));
  CHECK_EQ(to, 7);
}

TEST(a_batch_of_too_many_pairs_is_refused_before_any_is_read) {
  if (kSanitized) SKIP("room for so many pairs is slow under a sanitizer");
  const pk_view bad{};
  CHECK_INVALID(pk_copy_many(&bad, &bad, PK_MAX_BATCH, nullptr, nullptr));
  CHECK(last_error_mentions("Pair 0"));
  CHECK_INVALID(pk_copy_many(&bad, &bad, PK_MAX_BATCH + 1, nullptr, nullptr));
  CHECK(last_error_mentions(show(PK_MAX_BATCH)));
}

TEST(a_gather_of_too_many_rows_is_refused_before_any_is_read) {
  constexpr int64_t kMost = int64_t{1} << 36;
  const uint8_t only_index = 0;
  const int64_t repeat = 0;
  int64_t count = kMost;
  pk_view rows = byte_view(&only_index, count);
  rows.strides = &repeat;
  CHECK_EQ(count_indices(rows, "rows"), kMost);
  ++count;
  CHECK_INVALID(pk_gather(&rows, &rows, &rows, nullptr, nullptr));
  CHECK(last_error_mentions(show(kMost)));
}

TEST(a_tag_has_up_to_1024_bytes) {
  const OwnPool pool;
  const uint8_t* block = pool.allocate(1);
  const std::string longest(PK_MAX_TAG_BYTES, 'x');
  CHECK_OK(pk_set_tag(block, longest.c_str()));
  CHECK_INVALID(pk_set_tag(block, (longest + "y").c_str()));
  CHECK(last_error_mentions("1024"));
  CHECK_EQ(blocks_of(pool)[0].tag_text, longest);
}

}  // namespace
}  // namespace pk::test
