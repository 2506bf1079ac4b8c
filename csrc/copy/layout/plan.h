// The route of a strided or converting copy. Pure: it touches no memory and no device.
#pragma once

#include <cstdint>
#include <optional>

#include "copy/layout/layout.h"
#include "copy/layout/route.h"

namespace pk {

struct Situation {
  pk_space dst;
  pk_space src;
  bool one_device;  // if both ends are on devices
  bool queued;      // pinned ends may be left to the stream
  bool kernels;
};

// For a simplified layout that is not empty.
Route strided_route(const Layout& layout, const Situation& situation);

// A copy between host and device, cut in two at the link. Each side's packed end is null.
struct Wire {
  Direction direction;
  Layout host;
  Layout device;
  Layout repeats;  // only dimensions: along these an upload's kernel writes each element again
  bool kernel;     // whether the device's side needs one; if not, the driver copies it

  size_t item_bytes() const {
    return direction == Direction::upload ? host.to.bytes : host.from.bytes;
  }
  size_t bytes() const { return host.count() * item_bytes(); }

  // That side, with `packed` standing for the bytes on the link from `offset` on.
  Layout host_side(std::byte* packed, size_t offset) const;
  Layout device_side(std::byte* packed, size_t offset) const;
};

// Sends the fewest bytes, in the order of the host's memory. For small copies that would save less
// than a kernel costs, so there, for wide rows, and without kernels, the host does all that it can.
Wire plan_wire(Layout layout, Direction direction, bool kernels);

// A wire whose host side is plain, if there is one.
std::optional<Wire> plan_bounce(Layout layout, Direction direction);

// Below this many bytes, a copy is small.
inline constexpr size_t kSmallCopy = size_t{256} << 10;

}  // namespace pk
