// Moves the bytes of file ranges whose memory is all on one device, or all on the host.
#pragma once

#include <vector>

#include "copy/order/end.h"
#include "file/open_file.h"

namespace pk {

// The ranges' memory, in order, is exactly that of the ends, in order.
struct Group {
  std::vector<End> ends;
  std::vector<pk_file_range> ranges;
};

// Starts at once, and is complete on return.
void transfer_group(OpenFile& file, const Group& group);

}  // namespace pk
