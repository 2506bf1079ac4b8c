// The driver's 2-D copy is fast only for wide pinned rows, so no others may reach it.
#include "copy/layout/plan.h"
#include "support/harness.h"

namespace pk {
namespace {

constexpr Element kByte{PK_UINT8, 1, false};

// A dense array on the device, and all but the last column of one on the host.
Layout less_one_column(Direction direction, int64_t rows, int64_t width) {
  const bool upload = direction == Direction::upload;
  Layout layout(nullptr, nullptr, kByte, kByte);
  layout.append({rows, upload ? width : width + 1, upload ? width + 1 : width});
  layout.append({width, 1, 1});
  return layout;
}

TEST(pageable_rows_and_short_pinned_ones_take_one_host_pass_and_a_plain_transfer) {
  constexpr int64_t kBytes = 1 << 28;
  for (const Direction direction : {Direction::upload, Direction::download}) {
    for (const auto& [host, width] : {std::pair<pk_space, int64_t>{PK_PAGEABLE, kBytes / 2},
                                      {PK_PAGEABLE, 3},
                                      {PK_PINNED, 3}}) {
      const test::Note note("space ", host, ", width ", width);
      const bool upload = direction == Direction::upload;
      const Layout layout = less_one_column(direction, kBytes / width, width);
      const Situation situation{upload ? PK_DEVICE : host, upload ? host : PK_DEVICE, false, false,
                                true};
      CHECK_EQ(strided_route(layout, situation), Route::staged);
      const Wire wire = plan_wire(layout, direction, true);
      CHECK(is_plain(wire.device) && !wire.kernel);
      CHECK_EQ(wire.bytes(), layout.count());
    }
  }
}

}  // namespace
}  // namespace pk
