#include "take.h"

#include <algorithm>
#include <cerrno>

#include "classify.h"
#include "driver.h"
#include "engine.h"
#include "passing.h"

namespace pk::preload {
namespace {

// Another hook, or a stub, may lead the original call back to us.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool inside = false;

bool chose_blocking_waits(const Driver& cu) {
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  return cu.context_device(&device) == CUDA_SUCCESS &&
         cu.primary_state(device, &flags, &active) == CUDA_SUCCESS &&
         (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
}

// The work that was in the stream before the copy. An event follows it as the copy would: through
// the legacy stream's ties to blocking ones too, which a query of the stream need not show.
class EarlierWork {
 public:
  EarlierWork(const Driver& cu, CUstream stream) : cu_(cu) {
    const Relaxed scope(cu);
    // A wait for an event spins unless the event says otherwise, whatever the program chose.
    const unsigned sleeps = chose_blocking_waits(cu) ? CU_EVENT_BLOCKING_SYNC : 0;
    recorded_ = cu.event_create(&event_, CU_EVENT_DISABLE_TIMING | sleeps) == CUDA_SUCCESS &&
                cu.event_record(event_, stream) == CUDA_SUCCESS;
  }
  ~EarlierWork() {
    const Relaxed scope(cu_);
    if (event_ != nullptr) cu_.event_destroy(event_);
  }
  EarlierWork(const EarlierWork&) = delete;
  EarlierWork& operator=(const EarlierWork&) = delete;

  // Even in an idle stream an event takes a few microseconds.
  CUresult poll(uint64_t nanoseconds) const {
    if (!recorded_) return CUDA_ERROR_UNKNOWN;
    const Relaxed scope(cu_);
    return poll_event(cu_, event_, nanoseconds);
  }
  CUresult wait() const {
    const Relaxed scope(cu_);
    return recorded_ ? cu_.event_synchronize(event_) : CUDA_ERROR_UNKNOWN;
  }

 private:
  const Driver& cu_;
  CUevent event_ = nullptr;
  bool recorded_ = false;
};

class Attempt {
 public:
  Attempt(const Copy& copy, const Original& original) : copy_(copy), original_(original) {}

  // Whatever goes wrong, the driver then makes the rest of the copy, and the code is its own.
  CUresult run() {
    const int saved = errno;
    const Reason refusal = copy_.bytes() < kWorthTaking ? Reason::small : try_to_take();
    errno = saved;
    if (refusal == Reason::none) return CUDA_SUCCESS;
    const PassedCopy timed(copy_, refusal);
    return failure_ != CUDA_SUCCESS ? failure_ : original_.make(done_, copy_.width - done_);
  }

 private:
  Reason try_to_take() {
    const Driver* cu = driver();
    if (cu == nullptr) return Reason::unclassified;
    const auto [refusal, upload] = (Relaxed(*cu), classify(*cu, copy_));
    if (refusal != Reason::none) return refusal;
    note_pageable((upload ? copy_.src : copy_.dst).address, copy_.bytes());
    if (observing()) return Reason::observed;
    const Engine* pk = engine();
    int threads = 0;
    if (pk == nullptr || pk->thread_count(&threads) != PK_SUCCESS) return Reason::failed;
    if (threads < 2) return Reason::one_thread;
    if (copy_.pitched && is_block_of(*pk, upload ? copy_.dst : copy_.src))
      return Reason::unclassified;
    uint64_t start = nanoseconds_now();
    // Only the library can tell the end of its own last upload from the program's work. And behind
    // that work, it gets a new destination its pages.
    pk_status status = copy_.pitched ? PK_ERROR_NOT_READY : copy_rest(*pk, PK_COPY_IF_READY);
    if (status == PK_ERROR_NOT_READY) {
      const Reason held = pass_earlier_work(*cu, upload, start);
      if (held != Reason::none) return held;
      start = nanoseconds_now();
      status = copy_.pitched ? copy_pitched(*pk) : copy_rest(*pk, 0);
    }
    if (status != PK_SUCCESS) {
      note_failure(pk->last_error());
      return Reason::failed;
    }
    note_taken(upload, copy_.bytes() - done_, nanoseconds_now() - start);
    return Reason::none;
  }

  // pk_copy would also wait for the block's work in other streams.
  static bool is_block_of(const Engine& pk, const End& end) {
    pk_pointer_info info{};
    info.struct_size = sizeof info;
    return pk.pointer_info(reinterpret_cast<void*>(end.address), &info) != PK_SUCCESS ||
           info.base != nullptr;
  }

  // Staging waits for the stream, and the program may release that only after this call. So until
  // the earlier work is over, the driver gets the copy a slice at a time: we block only if it does.
  Reason pass_earlier_work(const Driver& cu, bool upload, uint64_t start) {
    const EarlierWork earlier(cu, copy_.stream);
    const bool waits = reporting() && earlier.poll(0) == CUDA_ERROR_NOT_READY;
    const Reason refusal = pass(cu, earlier, upload);
    if (waits) note_time(Activity::waiting, nanoseconds_now() - start);
    return refusal;
  }

  Reason pass(const Driver& cu, const EarlierWork& earlier, bool upload) {
    // A plain copy has spent this in the library already.
    constexpr uint64_t kIdleWithin = 50'000;
    constexpr size_t kFirstSlice = size_t{64} << 10;
    // The driver promises to wait in these.
    const bool must_wait = !copy_.async && (!upload || copy_.pitched);
    CUresult state = must_wait ? earlier.wait() : earlier.poll(copy_.pitched ? kIdleWithin : 0);
    while (state == CUDA_ERROR_NOT_READY) {
      // In practice it waits in any download, and only then copies, on one thread.
      const size_t slice = !upload && done_ == 0 ? kFirstSlice : kWorthTaking;
      if (copy_.pitched || copy_.width - done_ < slice + kWorthTaking ||
          !can_split_at(cu, (upload ? copy_.src : copy_.dst).address + done_ + slice)) {
        return Reason::busy;
      }
      failure_ = original_.make(done_, slice);
      if (failure_ != CUDA_SUCCESS) return Reason::busy;
      done_ += slice;
      state = earlier.poll(0);
    }
    return state == CUDA_SUCCESS ? Reason::none : Reason::unclassified;
  }

  pk_status copy_rest(const Engine& pk, uint32_t flags) const {
    if (!copy_.async) flags |= PK_COPY_COMPLETE;
    return pk.copy_bytes(reinterpret_cast<void*>(copy_.dst.address + done_),
                         reinterpret_cast<void*>(copy_.src.address + done_), copy_.width - done_,
                         copy_.stream, flags);
  }

  pk_status copy_pitched(const Engine& pk) const {
    const auto signed_ = [](size_t size) {
      return static_cast<int64_t>(std::min<size_t>(size, INT64_MAX));
    };
    const int64_t shape[] = {signed_(copy_.depth), signed_(copy_.height), signed_(copy_.width)};
    const int64_t to[] = {signed_(copy_.dst.plane_pitch), signed_(copy_.dst.row_pitch), 1};
    const int64_t from[] = {signed_(copy_.src.plane_pitch), signed_(copy_.src.row_pitch), 1};
    const auto view = [&](const End& end, const int64_t* strides) {
      return pk_view{
          sizeof(pk_view), reinterpret_cast<void*>(end.address), shape, strides, 3, PK_UINT8, 0, 0};
    };
    const pk_view dst = view(copy_.dst, to);
    const pk_view src = view(copy_.src, from);
    pk_transfer* left = nullptr;
    pk_status status = pk.copy_views(&dst, &src, copy_.stream, copy_.async ? nullptr : &left);
    if (left != nullptr) {
      status = pk.transfer_wait(left, PK_STREAM_ANY);
      pk.transfer_destroy(left);
    }
    return status;
  }

  const Copy& copy_;
  const Original& original_;
  size_t done_ = 0;                  // by the driver
  CUresult failure_ = CUDA_SUCCESS;  // of that
};

}  // namespace

CUresult take_or_pass(const Copy& copy, const Original& original) {
  if (inside) return original.make(0, copy.width);
  inside = true;
  const CUresult result = Attempt(copy, original).run();
  inside = false;
  return result;
}

}  // namespace pk::preload
