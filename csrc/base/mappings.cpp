#include "base/mappings.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>
#include <string_view>

namespace pk {
namespace {

// The kernel's names for anonymous and shared memory. Private memory usually has none.
bool names_memory(std::string_view name) {
  constexpr std::string_view kNames[] = {"[heap]",  "[stack]", "[anon",     "/dev/zero",
                                         "/memfd:", "/SYSV",   "/dev/shm/", "/anon_hugepage"};
  return name.empty() ||
         std::ranges::any_of(kNames, [&](auto start) { return name.starts_with(start); });
}

}  // namespace

std::optional<Mapped> what_is_mapped(Span range) {
  std::ifstream list("/proc/self/maps");
  if (!list) return std::nullopt;
  list.exceptions(std::ios::badbit);  // or a lack of memory would look like the end of the list
  Mapped mapped;
  uintptr_t next = address_of(range.begin);
  const uintptr_t end = next + range.bytes;
  for (std::string line; next < end && std::getline(list, line);) {
    uintptr_t from = 0;
    uintptr_t to = 0;
    char modes[5] = "";
    int name = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them.
    if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %*s %n", &from, &to, modes,
                    &name) != 3) {
      return std::nullopt;
    }
    if (to <= next) continue;
    if (from > next) break;
    mapped.readable &= modes[0] == 'r';
    mapped.writable &= modes[1] == 'w';
    mapped.shared |= modes[3] == 's';
    mapped.in_memory &= names_memory(std::string_view(line).substr(name));
    next = to;
  }
  return next >= end ? mapped : Mapped{false, false, false, false};
}

}  // namespace pk
