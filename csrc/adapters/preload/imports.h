// Changes what a loaded library's calls of other libraries' functions lead to.
#pragma once

#include <atomic>

namespace pk::preload {

class Library;

// Points the library's imports of `name` at `stand_in`, once `real` holds what they led to. The
// library must stay loaded, and no other thread may be changing its imports.
void redirect_import(const Library& library, const char* name, void* stand_in,
                     std::atomic<void*>& real);

// UCX rewrites the machine code of the driver's functions that it finds, to see every free. Given a
// stand-in it would rewrite that, and miss the calls that come by another.
bool needs_real_functions(const Library& library);

}  // namespace pk::preload
