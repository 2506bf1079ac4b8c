#include "driver.h"

#include "loader.h"
#include "once.h"
#include "report.h"

namespace pk::preload {

const Driver* driver() {
  static constinit Once<Driver> functions;
  void* library = loaded_driver();
  if (library == nullptr) return nullptr;
  return functions.get([&](Driver& cu) {
    bool complete = true;
#define PK_FIND(member, name, type)                                      \
  cu.member = reinterpret_cast<PFN_##type>(next_dlsym()(library, name)); \
  complete &= cu.member != nullptr;
    PK_PRELOAD_QUERIES(PK_FIND)
#undef PK_FIND
    cu.event_interval =
        reinterpret_cast<PFN_cuEventElapsedTime_v2000>(next_dlsym()(library, "cuEventElapsedTime"));
    return complete;
  });
}

CUresult poll_event(const Driver& cu, CUevent event, uint64_t nanoseconds) {
  const uint64_t start = nanoseconds_now();
  CUresult result = cu.event_query(event);
  while (result == CUDA_ERROR_NOT_READY && nanoseconds_now() - start < nanoseconds) {
    result = cu.event_query(event);
  }
  return result;
}

}  // namespace pk::preload
