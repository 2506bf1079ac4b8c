#include "base/error.h"

#include <array>
#include <cstdarg>
#include <cstdio>

namespace pk {
namespace {

std::array<char, 1024> format_message(const char* format, va_list arguments) {
  std::array<char, 1024> message;
  std::vsnprintf(message.data(), message.size(), format, arguments);
  return message;
}

}  // namespace

void fail(pk_status code, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const auto message = format_message(format, arguments);
  va_end(arguments);
  throw Error(code, message.data());
}

void fail(pk_status code, ErrorDetails details, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const auto message = format_message(format, arguments);
  va_end(arguments);
  throw Error(code, message.data(), Error::Retry::allowed, details);
}

std::string describe_bytes(size_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + (bytes == 1 ? " byte" : " bytes");
  const char* unit = "KMGTPE";
  size_t scale = 1024;
  for (; bytes / scale >= 1024; scale *= 1024) ++unit;
  const double value = static_cast<double>(bytes) / static_cast<double>(scale);
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %ciB", value, *unit);
  return text;
}

}  // namespace pk
