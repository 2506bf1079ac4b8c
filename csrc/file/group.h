// Moves the bytes of file ranges whose memory is all on one device, or all on the host.
#pragma once

#include <vector>

#include "copy/order/end.h"
#include "file/float_cast.h"
#include "file/open_file.h"

namespace pk {

// The ranges' memory, in order, is exactly that of the ends, in order. Ranges that are cast count
// the bytes of their memory. If they are only checked, they have none, and there are no ends.
struct Group {
  std::vector<End> ends;
  std::vector<pk_file_range> ranges;
};

// Starts at once, and is complete on return. `cast` may be null.
void transfer_group(OpenFile& file, const Group& group, FloatCast* cast);

}  // namespace pk
