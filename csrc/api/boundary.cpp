#include "api/boundary.h"

#include <cstdio>
#include <new>

#include "base/interrupt.h"

namespace pk {
namespace {

// Plain bytes, so that it needs no destructor and works while a thread exits.
thread_local char last_error[1024];
thread_local ErrorDetails last_details;

pk_status report(pk_status code, const char* format, const char* text, ErrorDetails details = {}) {
  if (code == PK_ERROR_OUT_OF_MEMORY) details.kind = PK_FAILURE_MEMORY;
  if (code == PK_ERROR_SUSPENDED) details.kind = PK_FAILURE_SUSPENDED;
  last_details = details;
  std::snprintf(last_error, sizeof last_error, format, text);
  return code;
}

}  // namespace

pk_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(error.code(), "%s", error.what(), error.details());
  } catch (const std::bad_alloc&) {
    return report(PK_ERROR_OUT_OF_MEMORY, "%s", "The host is out of memory.");
  } catch (const std::exception& error) {
    return report(PK_ERROR_UNKNOWN, "An unexpected error occurred: %s.", error.what());
  } catch (...) {
    return report(PK_ERROR_UNKNOWN, "%s", "An unexpected error occurred.");
  }
}

}  // namespace pk

PK_EXPORT const char* pk_last_error(void) { return pk::last_error; }

PK_EXPORT pk_error_kind pk_last_error_kind(void) { return pk::last_details.kind; }

PK_EXPORT int pk_last_error_device(void) { return pk::last_details.device; }

PK_EXPORT pk_interrupt_check pk_set_interrupt_check(pk_interrupt_check check) {
  return pk::exchange_interrupt_check(check);
}

PK_EXPORT uint32_t pk_abi_version(void) { return PK_ABI_VERSION; }
