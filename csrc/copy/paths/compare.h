// Compares an array on a device with a value, so that only the answers cross the link.
#pragma once

#include <cstdint>

#include "pykernels.h"

namespace pk {

// As pk_compare.
void compare_view(const pk_view& dst, const pk_view& src, const void* value, uint32_t outcomes,
                  pk_stream stream);

}  // namespace pk
