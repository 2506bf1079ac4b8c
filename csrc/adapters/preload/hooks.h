// Our stand-ins for the driver's entry points, and the lookups that hand them out.
#pragma once

namespace pk::preload {

struct EntryPoint;

// The one that the driver exports under this name, if we stand in for it.
const EntryPoint* find_entry_point(const char* symbol);

// A function of the same signature that passes on to `real`; or `real`, if we have none left.
void* wrap(const EntryPoint& entry, void* real);

// What we export under the entry point's name.
void* exported(const EntryPoint& entry);

}  // namespace pk::preload
