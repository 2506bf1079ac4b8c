// Some libraries, as those made with cuew, keep the driver's functions in global variables of the
// same names. The loader binds those to our exports, and the first assignment would crash.
#pragma once

namespace pk::preload {

// Binds them as they would be without us. Such a library fills them by dlsym, so this goes before
// each lookup; it does little unless `name` is like one of the driver's.
void restore_variables(const char* name);

}  // namespace pk::preload
