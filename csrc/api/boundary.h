// The C boundary: exceptions become codes and messages.
#pragma once

#include <type_traits>

#include "base/error.h"
#include "base/growable.h"
#include "pool/pools/all_pools.h"

#define PK_EXPORT extern "C" [[gnu::visibility("default")]]

namespace pk {

// Sets this thread's message from the exception being handled, and returns its code.
pk_status report_exception() noexcept;

// Runs the body, and turns an exception into its code. The body returns nothing, or a status that
// is no failure.
template <class Body>
pk_status guarded_once(Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return PK_SUCCESS;
    } else {
      return body();
    }
  } catch (...) {
    return report_exception();
  }
}

// Like guarded_once, but if the driver is out of memory, the pools give back what is idle and the
// body runs again; see retrying_when_full. A failed run of the body must change nothing.
template <class Body>
pk_status guarded_retrying(Body body, Pending pending = Pending::wait) noexcept {
  return guarded_once([&] { return retrying_when_full(body, pending); });
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) [[unlikely]] {
    fail(PK_ERROR_INVALID_VALUE, "The argument `%s` is null.", name);
  }
  return *pointer;
}

template <class Struct>
Struct read_argument(const Struct* pointer, const char* name) {
  return read_struct(&required(pointer, name), name);
}

template <class Struct, class Fill>
void fill_result(Struct* out, Fill fill) {
  fill_struct(&required(out, "out"), "result", fill);
}

}  // namespace pk
