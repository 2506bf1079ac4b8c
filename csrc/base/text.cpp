#include "base/text.h"

namespace pk {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::string quote(std::string_view text) {
  constexpr size_t kShownBytes = 64;
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown = "\"";
  for (const unsigned char c : text.substr(0, kShownBytes)) {
    if (c >= ' ' && c <= '~') {
      shown += static_cast<char>(c);
    } else {
      shown += {'\\', 'x', kDigits[c / 16], kDigits[c % 16]};
    }
  }
  return shown + (text.size() > kShownBytes ? "...\"" : "\"");
}

}  // namespace pk
