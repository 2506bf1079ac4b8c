// What the adapter needs from torch's own libraries, found at run time.
#pragma once

#include <array>
#include <string>

#include "pykernels.h"

namespace pk::torch {

// Looks for torch's symbols in a handle from dlopen, and in the libraries that it needs. Whatever
// is missing has a fallback. Not for use while another thread is in the adapter.
void bind(void* library);

// Throws c10::OutOfMemoryError, or else std::runtime_error.
[[noreturn]] void throw_out_of_memory(const std::string& message);

// This thread's current stream, if it is one of those that torch makes and never destroys. NULL
// for the default stream, for an ExternalStream, and if torch cannot be asked.
pk_stream current_lasting_stream(int device);

// The maps in which torch keeps cuBLAS's and cuBLASLt's workspaces; NULL if torch cannot be asked.
std::array<void*, 2> blas_workspace_maps();

}  // namespace pk::torch
