// Times a copy that the driver makes. A call that blocks also waits for the stream's earlier
// kernels, and that part is reported apart, since no faster copy would shorten it.
#pragma once

#include "copy.h"
#include "driver.h"

namespace pk::preload {

// It lives for the driver's call, and does nothing without a report. It never blocks on the stream.
class PassedCopy {
 public:
  PassedCopy(const Copy& copy, Reason reason);
  ~PassedCopy();
  PassedCopy(const PassedCopy&) = delete;
  PassedCopy& operator=(const PassedCopy&) = delete;

 private:
  bool mark(CUevent& event, uint64_t patience) const;
  uint64_t time_of_copy(uint64_t call);

  const Copy& copy_;
  Reason reason_;
  uint64_t start_ = 0;
  const Driver* cu_ = nullptr;  // set if events are in use
  CUevent before_ = nullptr;
  CUevent after_ = nullptr;
  bool behind_work_ = false;
};

}  // namespace pk::preload
