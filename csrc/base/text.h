// Text that users write. Nothing here depends on the program's locale.
#pragma once

#include <string>
#include <string_view>

namespace pk {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// For messages: in quotes, short, and with escapes for all but printable ASCII.
std::string quote(std::string_view text);

}  // namespace pk
