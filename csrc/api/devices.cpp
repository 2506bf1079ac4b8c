#include "api/boundary.h"
#include "backend/backend.h"
#include "base/host_memory.h"
#include "base/workers.h"
#include "copy/order/background.h"
#include "copy/staging/slots.h"
#include "pool/pools/all_pools.h"
#include "stream/streams.h"

using namespace pk;

PK_EXPORT pk_status pk_backend(const char** out) {
  return guarded_retrying([&] { required(out, "out") = backend().name(); });
}

PK_EXPORT pk_status pk_thread_count(int* out) {
  return guarded_retrying([&] { required(out, "out") = static_cast<int>(thread_count()); });
}

PK_EXPORT pk_status pk_available_host_memory(uint64_t* out) {
  return guarded_retrying([&] { required(out, "out") = host_memory().available; });
}

PK_EXPORT pk_status pk_device_count(int* out) {
  return guarded_retrying([&] { required(out, "out") = backend().device_count(); });
}

PK_EXPORT pk_status pk_get_device(int* out) {
  return guarded_retrying([&] { required(out, "out") = backend().current_device(); });
}

PK_EXPORT pk_status pk_set_device(int device) {
  return guarded_retrying([&] {
    Backend& machine = backend();
    machine.set_current_device(device == -1 ? machine.current_device() : device);
  });
}

PK_EXPORT pk_status pk_synchronize(int device) {
  return guarded_retrying([&] {
    Context& context = find_context(device);
    fence_pools();
    synchronize_context(context);
    await_background_of_device(context.device());
    sweep_pools();
    release_spare_events();
  });
}

PK_EXPORT pk_status pk_warm_up(int device) {
  return guarded_retrying([&] {
    Context& context = find_context(device);
    if (backend().host_only()) return;
    context.has_kernels();
    const SlotLease slots(context, Direction::upload, Kernels::none);
  });
}

PK_EXPORT pk_status pk_get_device_info(int device, pk_device_info* out) {
  return guarded_retrying([&] {
    fill_result(out, [&](pk_device_info& info) { find_context(device).describe(info); });
  });
}
