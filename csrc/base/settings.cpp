#include "base/settings.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace pk {

std::optional<std::string> setting(const char* name) {
  constexpr size_t kLongest = 4096;  // more than any path
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  if (strnlen(value, kLongest + 1) > kLongest) {
    fail(PK_ERROR_INVALID_VALUE, "%s is longer than %zu bytes.", name, kLongest);
  }
  const std::string_view text = trim(value);
  if (text.empty()) return std::nullopt;
  return std::string(text);
}

std::optional<std::string> word_setting(const char* name) {
  const auto text = setting(name);
  if (!text) return std::nullopt;
  return lower_case(*text);
}

std::optional<size_t> count_setting(const char* name, size_t least, size_t most) {
  const auto text = setting(name);
  if (!text) return std::nullopt;
  size_t value = 0;
  const char* end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, value);
  if (error != std::errc() || stop != end || value < least || value > most) {
    fail(PK_ERROR_INVALID_VALUE, "%s is %s, but must be a whole number from %zu to %zu.", name,
         quote(*text).c_str(), least, most);
  }
  return value;
}

}  // namespace pk
