// libpykernels, which is loaded at the first copy or pinning worth taking.
#pragma once

#include "pykernels.h"

namespace pk::preload {

struct Engine {
  decltype(&pk_memcpy_with) copy_bytes;
  decltype(&pk_copy) copy_views;
  decltype(&pk_transfer_wait) transfer_wait;
  decltype(&pk_transfer_destroy) transfer_destroy;
  decltype(&pk_populate) populate;
  decltype(&pk_thread_count) thread_count;
  decltype(&pk_get_pointer_info) pointer_info;
  decltype(&pk_last_error) last_error;
};

// nullptr if it cannot be loaded or started, and the report then says why.
const Engine* engine();

// Whether code at this address is libpykernels' own, whichever copy of it.
bool is_in_engine(const void* address);

}  // namespace pk::preload
