#pragma once

#include <cstddef>

#include "copy/order/order.h"

namespace pk {

// As pk_memcpy or pk_memcpy_async.
void copy_memory(void* to, const void* from, size_t bytes, pk_stream stream, Pinned pinned,
                 Waits waits = {});

// The same between known ends. Returns whether work is left in the stream.
bool copy_bytes(const End& dst, const End& src, size_t bytes, const Order& order, Pinned pinned);

}  // namespace pk
