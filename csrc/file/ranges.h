// File ranges to and from any memory, as pk_read_many and pk_write_many say.
#pragma once

#include <cstddef>

#include "pykernels.h"

namespace pk {

void transfer_ranges(int descriptor, bool writes, const pk_file_range* ranges, size_t count,
                     pk_stream stream);

}  // namespace pk
