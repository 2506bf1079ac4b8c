// What all backends share, and what one gets unless it knows a quicker way.
#include "backend/backend.h"

#include <algorithm>
#include <memory>

#include "base/bytes.h"
#include "base/error.h"

namespace pk {

bool is_refusal(pk_status code) {
  constexpr pk_status kNotPermitted = 800;
  constexpr pk_status kNotSupported = 801;
  return code == kNotPermitted || code == kNotSupported || code == kOperatingSystem;
}

size_t free_device_bytes(size_t by_driver, bool integrated) {
  return integrated ? std::max(by_driver, host_memory().available) : by_driver;
}

void Pages::try_one_page(bool rdma) {
  const auto give_back = [&](const PageHandle* page) { release(*page); };
  const auto let_go = [&](void* base) { unreserve(base, kHugePage); };
  const auto take_out = [&](void* base) { unmap(base, kHugePage); };
  const PageHandle page = create_page(kHugePage, rdma);
  const std::unique_ptr<const PageHandle, decltype(give_back)> created(&page, give_back);
  const std::unique_ptr<void, decltype(let_go)> reserved(reserve(kHugePage), let_go);
  map(reserved.get(), kHugePage, page);
  const std::unique_ptr<void, decltype(take_out)> mapped(reserved.get(), take_out);
  open(reserved.get(), kHugePage, 0);
}

bool Pages::rdma_works() {
  if (rdma_ != Rdma::untried) return rdma_ == Rdma::works;
  if (!reports_rdma()) return false;
  try {
    try_one_page(true);
    rdma_ = Rdma::works;
  } catch (const Error& error) {
    if (error.code() == PK_ERROR_OUT_OF_MEMORY) throw;
    try_one_page(false);  // or the flag was not to blame
    rdma_ = Rdma::fails;
  }
  return rdma_ == Rdma::works;
}

// nullptr if that is no way to pin on this machine.
void* Context::try_registered(size_t bytes, Sharing sharing) {
  try {
    const auto undo = [&](void* memory) { free_registered(memory, bytes); };
    std::unique_ptr<void, decltype(undo)> memory(allocate_registered(bytes, sharing), undo);
    return maps(memory.get()) ? memory.release() : nullptr;
  } catch (const Error& error) {
    if (!is_refusal(error.code())) throw;
    return nullptr;
  }
}

void* Context::pin(size_t bytes, Sharing sharing) {
  if (void* memory = pins_by_driver_ ? nullptr : try_registered(bytes, sharing)) return memory;
  const auto undo = [&](void* memory) { free_by_driver(memory, bytes); };
  std::unique_ptr<void, decltype(undo)> memory(allocate_by_driver(bytes), undo);
  const Guard guard(lock_);
  by_driver_.insert(memory.get());
  pins_by_driver_ = true;
  return memory.release();
}

void Context::free_pinned(void* pointer, size_t bytes) noexcept {
  std::unique_lock guard(lock_);
  const bool drivers = by_driver_.erase(pointer) != 0;
  guard.unlock();
  drivers ? free_by_driver(pointer, bytes) : free_registered(pointer, bytes);
}

bool Context::try_copy(void* dst, const void* src, size_t bytes) {
  if (capture(nullptr) != Capture::none) return false;
  try {
    copy(dst, src, bytes);
    return true;
  } catch (const Error& error) {
    if (error.code() != PK_ERROR_INVALID_VALUE) throw;
    return false;
  }
}

Context* Backend::active_context() {
  const int device = current_device();
  return in_use(device) ? &context(device) : nullptr;
}

}  // namespace pk
