// Structs that grow, seen from a library that is a release ahead of its caller, or one behind.
#include <array>
#include <cstring>

#include "base/growable.h"
#include "support/support.h"

namespace pk::test {
namespace {

struct Grown {
  size_t struct_size;
  int64_t first;
  int64_t second;  // since the second release
  int64_t third;   // new
};

}  // namespace
}  // namespace pk::test

template <>
inline constexpr std::array pk::kReleasedSizes<pk::test::Grown>{16, 24};

namespace pk::test {
namespace {

// A caller's struct of any size, and what lies after it.
struct Callers {
  explicit Callers(int64_t size) : words{size, 1, 2, 3, 4} {}
  Grown* get() { return reinterpret_cast<Grown*>(words.data()); }

  std::array<int64_t, 5> words;
};

TEST(fields_that_an_older_caller_lacks_read_as_zero) {
  for (const int64_t size : {16, 24, 32, 40}) {
    const Note note("size ", size);
    const Grown whole = read_struct(Callers(size).get(), "options");
    CHECK_EQ(whole.first, 1);
    CHECK_EQ(whole.second, size >= 24 ? 2 : 0);
    CHECK_EQ(whole.third, size >= 32 ? 3 : 0);
  }
}

TEST(nothing_is_written_past_the_callers_size_or_ours) {
  for (const int64_t size : {16, 24, 32, 40}) {
    const Note note("size ", size);
    Callers callers(size);
    fill_struct(callers.get(), "result",
                [](Grown& whole) { whole.first = whole.second = whole.third = -1; });
    const std::array<int64_t, 5> expected{size, -1, size >= 24 ? -1 : 2, size >= 32 ? -1 : 3, 4};
    CHECK(callers.words == expected);
  }
}

TEST(a_size_that_no_release_had_is_refused_with_nothing_written) {
  for (const int64_t size : {0, 8, 20, 31}) {
    const Note note("size ", size);
    Callers callers(size);
    pk_status code = PK_SUCCESS;
    try {
      fill_struct(callers.get(), "result", [](Grown& whole) { whole.first = -1; });
    } catch (const Error& error) {
      code = error.code();
    }
    CHECK_EQ(code, PK_ERROR_INVALID_VALUE);
    CHECK(callers.words == Callers(size).words);
  }
}

}  // namespace
}  // namespace pk::test
