// Sizes as people write them.
#pragma once

#include <cstddef>
#include <functional>

namespace pk {

// As pk_parse_size. `whole` is asked only for a percentage. `what` names the text in errors.
size_t parse_size(const char* text, const char* what, const std::function<size_t()>& whole);

}  // namespace pk
