#include "base/sizes.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace pk {
namespace {

constexpr size_t kLongestSize = 256;

// Unlike a double, it holds every whole number up to kMaxBytes.
using Number = long double;

std::optional<double> unit_bytes(const std::string& unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t power = std::string_view("kmgtp").find(unit.front());
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (rest == "b") return std::pow(1000.0, power + 1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024.0, power + 1);
  return std::nullopt;
}

}  // namespace

size_t parse_size(const char* text, const char* what, const std::function<size_t()>& whole) {
  if (strnlen(text, kLongestSize + 1) > kLongestSize) {
    fail(PK_ERROR_INVALID_VALUE, "%s is longer than %zu bytes.", what, kLongestSize);
  }
  const auto refuse = [&](const char* reason) {
    fail(PK_ERROR_INVALID_VALUE, "%s is %s, %s.", what, quote(text).c_str(), reason);
  };
  const std::string_view trimmed = trim(text);
  const char* begin = std::to_address(trimmed.begin());
  const char* end = begin + trimmed.size();
  Number number = 0;
  const auto [stop, error] = std::from_chars(begin, end, number);
  const std::string_view unit = trim({stop, end});
  const auto scale = unit == "%" ? 0 : unit_bytes(lower_case(unit));
  if (error != std::errc() || !scale || std::signbit(number) || !std::isfinite(number)) {
    refuse("but must be a size such as 4096, \"8 GiB\" or \"80%\"");
  }
  if (unit == "%" && number > 100) refuse("which is more than all there is");
  if (scale == 1 && number != std::floor(number)) refuse("which is not a whole number of bytes");
  const Number bytes =
      unit == "%" ? number * static_cast<Number>(whole()) / 100 : number * scale.value_or(1);
  if (bytes > kMaxBytes) refuse("which is more than any machine has: the most is 64 PiB");
  // Rounding a tiny size down to 0 would turn a limit off.
  return static_cast<size_t>(bytes > 0 ? std::max<Number>(1, std::round(bytes)) : 0);
}

}  // namespace pk
