// Invariants. Test builds define PK_CHECKED and abort on a broken one; in a release the
// condition is compiled, and never evaluated.
#pragma once

#ifdef PK_CHECKED

#include <cstdio>
#include <cstdlib>

namespace pk {

[[noreturn, gnu::cold]] inline void assertion_failed(const char* condition, const char* file,
                                                     int line) {
  std::fprintf(stderr, "pykernels: assertion failed at %s:%d: %s\n", file, line, condition);
  std::abort();
}

}  // namespace pk

#define PK_ASSERT(...) \
  ((__VA_ARGS__) ? void() : ::pk::assertion_failed(#__VA_ARGS__, __FILE__, __LINE__))

#else

#define PK_ASSERT(...) static_cast<void>(sizeof(static_cast<bool>(__VA_ARGS__)))

#endif
