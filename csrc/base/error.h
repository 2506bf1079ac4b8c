// Failures travel as exceptions inside the library; api/boundary.h turns them into codes.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "pykernels.h"

namespace pk {

// What a caller may act on besides the code, without reading the message. See pk_last_error_kind.
struct ErrorDetails {
  pk_error_kind kind = PK_FAILURE_OTHER;
  int device = -1;
};

class Error : public std::runtime_error {
 public:
  // Whether the failed call may be made again, with more memory free.
  enum class Retry : bool { never, allowed };

  Error(pk_status code, const char* message, Retry retry = Retry::allowed,
        ErrorDetails details = {})
      : std::runtime_error(message), code_(code), retry_(retry), details_(details) {}
  ErrorDetails details() const { return details_; }
  pk_status code() const { return code_; }
  bool may_retry() const { return retry_ == Retry::allowed; }
  void forbid_retry() { retry_ = Retry::never; }

 private:
  pk_status code_;
  Retry retry_;
  ErrorDetails details_;
};

// Runs a step. With `once`, its failure is final.
template <class Step>
auto once_if(bool once, Step step) {
  try {
    return step();
  } catch (Error& error) {
    if (once) error.forbid_retry();
    throw;
  }
}

// Throws an Error. The message is a full sentence.
[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] void fail(pk_status code, const char* format,
                                                             ...);
[[noreturn, gnu::cold, gnu::format(printf, 3, 4)]] void fail(pk_status code, ErrorDetails details,
                                                             const char* format, ...);

// "512 bytes", "1.50 GiB".
std::string describe_bytes(size_t bytes);

}  // namespace pk
