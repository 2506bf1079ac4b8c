// Our stand-ins for the driver's entry points, and the lookups that hand them out.
#pragma once

namespace pk::preload {

struct EntryPoint;

// The entry point that the driver exports under this name, or nullptr if we leave that name alone.
const EntryPoint* find_entry_point(const char* symbol);

// A stand-in: a function with the entry point's signature, which speeds up or times what it can,
// and passes the rest on to `real`. If the entry point has none left, this returns `real`.
void* wrap(const EntryPoint& entry, void* real);

}  // namespace pk::preload
