// Which backend the process runs on.
#include <atomic>
#include <string>

#include "backend/backend.h"
#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda_backend.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

namespace pk {
namespace {

constinit std::atomic<Backend*> chosen{nullptr};

std::string wanted() { return word_setting("PYKERNELS_BACKEND").value_or("auto"); }

Backend& choose(const std::string& name) {
  if (name == "cpu") return cpu_backend();
  if (name == "cuda") return start_cuda();
  if (name == "auto") {
    try {
      return start_cuda();
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_NO_DEVICE) throw;
      return cpu_backend();
    }
  }
  if (Backend* test = test_backend != nullptr ? test_backend(name) : nullptr) return *test;
  fail(PK_ERROR_INVALID_VALUE, "PYKERNELS_BACKEND is %s, but must be auto, cuda or cpu.",
       quote(name).c_str());
}

}  // namespace

// Racing threads all get the same object, since each backend is made once.
Backend& backend() {
  Backend* found = chosen.load(std::memory_order_acquire);
  if (found == nullptr) [[unlikely]] {
    found = &choose(wanted());
    chosen.store(found, std::memory_order_release);
  }
  return *found;
}

Backend* running_backend() {
  Backend* found = chosen.load(std::memory_order_acquire);
  if (found == nullptr) [[unlikely]] {
    const std::string name = wanted();
    if ((name == "auto" || name == "cuda") && cuda_is_idle()) return nullptr;
    try {
      found = &backend();
    } catch (const Error& error) {
      if (error.code() != PK_ERROR_FORKED) throw;
      return nullptr;
    }
  }
  return found->usable() ? found : nullptr;
}

}  // namespace pk
