#include "driver.h"

#include "loader.h"
#include "once.h"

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
    return complete;
  });
}

}  // namespace pk::preload
