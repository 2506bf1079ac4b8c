// File ranges to and from any memory, as pk_read_many, pk_read_cast and pk_write_many say.
#pragma once

#include <cstddef>

#include "file/float_cast.h"
#include "pykernels.h"

namespace pk {

// `cast` may be null, and always is for a write.
void transfer_ranges(int descriptor, bool writes, const pk_file_range* ranges, size_t count,
                     pk_stream stream, FloatCast* cast);

}  // namespace pk
