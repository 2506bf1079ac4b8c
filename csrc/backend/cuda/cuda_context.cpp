#include "backend/cuda/cuda_context.h"

#include "backend/cuda/scopes.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/host_memory.h"
#include "base/lock.h"
#include "base/numa.h"

namespace pk {
namespace {

CUstream as_stream(StreamHandle stream) { return static_cast<CUstream>(stream); }
CUevent as_event(EventHandle event) { return static_cast<CUevent>(event); }

}  // namespace

// The reference is never released, so the handle stays safe to ask about after a reset.
CudaContext::CudaContext(int device)
    : Context(device), cu_(driver()), generation_(fork_generation()), pages_(*this) {
  check(cu_.primary_retain(&handle_, device), "start the device");
  check(cu_.context_id(handle_, &id_), "start the device");
}

bool CudaContext::has(CUdevice_attribute attribute) const {
  int value = 0;
  return cu_.device_attribute(&value, attribute, device()) == CUDA_SUCCESS && value != 0;
}

int CudaContext::host_node() const {
  int node = -1;
  const CUresult result = cu_.device_attribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device());
  return result == CUDA_SUCCESS ? node : -1;
}

bool CudaContext::ended() const {
  return generation_ != fork_generation() || lost_.load(std::memory_order_relaxed);
}

// A reset keeps the handle and changes the id.
bool CudaContext::alive() noexcept {
  if (ended()) return false;
  unsigned long long id = 0;
  const CUresult result = cu_.context_id(handle_, &id);
  if (result == CUDA_SUCCESS && id == id_) [[likely]] {
    return true;
  }
  // After a fault in a kernel the context is still this one, and its calls report that fault.
  const bool lost = result == CUDA_SUCCESS || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                    result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_DEINITIALIZED;
  if (lost) lost_.store(true, std::memory_order_relaxed);
  return !lost;
}

void CudaContext::check_alive() {
  if (alive()) [[likely]] {
    return;
  }
  if (generation_ != fork_generation()) fail_cuda(CUDA_ERROR_NOT_INITIALIZED, "use the GPU");
  fail(PK_ERROR_CONTEXT_LOST, "Device %d was reset, and its earlier memory and streams are gone.",
       device());
}

// A real stream carries its context, so the quick calls on one skip making it current.
template <class Call>
CUresult CudaContext::on_stream(StreamHandle stream, Call call) {
  if (address_of(stream) > address_of(kPerThreadStream) && !ended()) [[likely]] {
    const CUresult result = call();
    if (result != CUDA_ERROR_INVALID_CONTEXT) return result;
  }
  return while_current(call);
}

// It is out of line, so that the quick calls need not save registers for it.
template <class Call>
[[gnu::noinline]] CUresult CudaContext::while_current(Call call) {
  const Current scope(*this);
  return call();
}

void* CudaContext::allocate_device(size_t bytes) {
  const Relaxed scope(*this);
  CUdeviceptr address = 0;
  check(cu_.allocate(&address, bytes), "allocate device memory");
  return pointer_to(address);
}

void CudaContext::free_device(void* pointer, size_t /*bytes*/) noexcept {
  if_alive([&] { cu_.free(address_of(pointer)); });
}

void CudaContext::register_callers(Span memory, Access access) {
  const Relaxed scope(*this);
  const unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                         (access == Access::read ? CU_MEMHOSTREGISTER_READ_ONLY : 0);
  check(cu_.host_register(memory.begin, memory.bytes, flags), "pin host memory");
}

void CudaContext::unregister_callers(void* pointer) noexcept {
  if_alive([&] { cu_.host_unregister(pointer); });
}

void* CudaContext::register_host(std::byte* memory, size_t bytes, bool shared) {
  try {
    shared ? populate_shared(memory, bytes) : populate_in_parallel(memory, bytes);
    register_callers({memory, bytes}, Access::write);
  } catch (...) {
    unmap_host(memory, bytes);
    throw;
  }
  return memory;
}

// Touching more than there is would end in the kernel's out-of-memory killer.
void CudaContext::require_pinnable(size_t bytes) {
  if (const size_t available = host_memory().available; bytes > available) {
    fail(PK_ERROR_OUT_OF_MEMORY, "Cannot pin %s: the host has only %s available.",
         describe_bytes(bytes).c_str(), describe_bytes(available).c_str());
  }
}

// It is the first choice, since cuMemHostAlloc touches small pages, from one thread.
void* CudaContext::allocate_registered(size_t bytes, Sharing sharing) {
  check_alive();
  require_pinnable(bytes);
  std::byte* memory = map_host(bytes, sharing);
  // Staging slots serve this device alone. A caller's pinned blocks may serve any.
  if (sharing == Sharing::withheld) prefer_node(memory, bytes, host_node());
  return register_host(memory, bytes, sharing == Sharing::shared);
}

void CudaContext::free_registered(void* pointer, size_t bytes) noexcept {
  unregister_callers(pointer);
  unmap_host(pointer, bytes);
}

void* CudaContext::allocate_by_driver(size_t bytes) {
  const Relaxed scope(*this);
  require_pinnable(bytes);
  void* memory = nullptr;
  check(cu_.allocate_host(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
        "allocate pinned memory");
  return memory;
}

void CudaContext::free_by_driver(void* pointer, size_t /*bytes*/) noexcept {
  if_alive([&] { cu_.free_host(pointer); });
}

void CudaContext::free_foreign(void* pointer, pk_space space) {
  const Relaxed scope(*this);
  check(space == PK_DEVICE ? cu_.free(address_of(pointer)) : cu_.free_host(pointer),
        "free memory that pykernels did not allocate");
}

void CudaContext::describe(pk_device_info& info) {
  const Relaxed scope(*this);
  size_t free = 0;
  size_t total = 0;
  check(cu_.memory_info(&free, &total), "read the device's memory");
  info.free_bytes = std::min(total, free_device_bytes(free, has(CU_DEVICE_ATTRIBUTE_INTEGRATED)));
  info.total_bytes = total;
  check(cu_.device_name(info.name, sizeof info.name, device()), "read the device's name");
  check(cu_.version(&info.driver_version), "read the driver's version");
  cu_.device_bus_id(info.pci_bus_id, sizeof info.pci_bus_id, device());  // some have none
}

bool CudaContext::can_reach(int peer) {
  const Relaxed scope(*this);
  int can = 0;
  check(cu_.device_can_reach(&can, device(), peer), "ask about peer access");
  return can != 0;
}

StreamHandle CudaContext::create_stream() {
  const Relaxed scope(*this);
  CUstream stream = nullptr;
  check(cu_.stream_create(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return stream;
}

void CudaContext::destroy_stream(StreamHandle stream) noexcept {
  if_alive([&] { cu_.stream_destroy(as_stream(stream)); });
}

uint64_t CudaContext::stream_id(StreamHandle stream) {
  unsigned long long id = 0;
  check(on_stream(stream, [&] { return cu_.stream_id(as_stream(stream), &id); }),
        "identify a stream");
  return id;
}

bool CudaContext::is_blocking(StreamHandle stream) {
  unsigned flags = 0;
  check(on_stream(stream, [&] { return cu_.stream_flags(as_stream(stream), &flags); }),
        "read a stream's flags");
  return (flags & CU_STREAM_NON_BLOCKING) == 0;
}

Capture CudaContext::capture(StreamHandle stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result =
      on_stream(stream, [&] { return cu_.stream_capturing(as_stream(stream), &status); });
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return Capture::barred;
  check(result, "ask whether a stream is capturing");
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? Capture::none : Capture::active;
}

void CudaContext::hold_for_graph(StreamHandle stream, void (*release)(void*), void* object) {
  const Relaxed scope(*this);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  check(cu_.capture_info(as_stream(stream), &status, nullptr, &graph, nullptr, nullptr),
        "find the graph being captured");
  // A spoiled capture gives no graph that could use the object.
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return release(object);
  CUuserObject holder = nullptr;
  const char* action = "tie memory to a graph";
  check(cu_.object_create(&holder, object, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC), action);
  check(cu_.graph_retain(graph, holder, 1, CU_GRAPH_USER_OBJECT_MOVE), action);
}

bool CudaContext::sleeps_in_waits() const noexcept {
  unsigned flags = 0;
  int active = 0;
  return !ended() && cu_.primary_state(device(), &flags, &active) == CUDA_SUCCESS &&
         (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
}

bool CudaContext::idle(StreamHandle stream) {
  const Relaxed scope(*this);
  const CUresult result = cu_.stream_query(as_stream(stream));
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "check on a stream");
  return true;
}

void CudaContext::synchronize_stream(StreamHandle stream) {
  const Relaxed scope(*this);
  check(cu_.stream_synchronize(as_stream(stream)), "wait for a stream");
}

void CudaContext::synchronize() {
  const Relaxed scope(*this);
  check(cu_.context_synchronize(), "wait for the device");
}

// The driver's wait visits every stream: 0.4 us with one, and up to 4 us with 33. An event for the
// whole context takes 0.4 us with any number.
void CudaContext::synchronize_if_busy() {
  const Relaxed scope(*this);
  bool idle = false;
  if (cu_.context_record != nullptr && !probing_.test_and_set(std::memory_order_acquire)) {
    idle =
        (probe_ != nullptr || cu_.event_create(&probe_, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) &&
        cu_.context_record(handle_, probe_) == CUDA_SUCCESS &&
        cu_.event_query(probe_) == CUDA_SUCCESS;
    probing_.clear(std::memory_order_release);
  }
  if (!idle) check(cu_.context_synchronize(), "wait for the device");
}

EventHandle CudaContext::create_event() {
  const Relaxed scope(*this);
  CUevent event = nullptr;
  check(cu_.event_create(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return event;
}

void CudaContext::destroy_event(EventHandle event) noexcept {
  if_alive([&] { cu_.event_destroy(as_event(event)); });
}

void CudaContext::record(EventHandle event, StreamHandle stream) {
  check(on_stream(stream, [&] { return cu_.event_record(as_event(event), as_stream(stream)); }),
        "record an event");
}

bool CudaContext::record_all(EventHandle event) {
  if (cu_.context_record == nullptr) return false;
  const Relaxed scope(*this);
  check(cu_.context_record(handle_, as_event(event)), "record the device's pending work");
  return true;
}

void CudaContext::wait(StreamHandle stream, EventHandle event) {
  const Relaxed scope(*this);
  check(cu_.stream_wait(as_stream(stream), as_event(event), 0), "make a stream wait");
}

bool CudaContext::done(EventHandle event) {
  const Relaxed scope(*this);
  const CUresult result = cu_.event_query(as_event(event));
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "check on queued work");
  return true;
}

void CudaContext::synchronize_event(EventHandle event) {
  const Relaxed scope(*this);
  check(cu_.event_synchronize(as_event(event)), "wait for queued work");
}

void CudaContext::copy(void* dst, const void* src, size_t bytes) {
  const Relaxed scope(*this);
  check(cu_.copy(address_of(dst), address_of(src), bytes), "copy");
}

bool CudaContext::try_copy(void* dst, const void* src, size_t bytes) {
  const Relaxed scope(*this, true);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (cu_.stream_capturing(nullptr, &status) != CUDA_SUCCESS) return false;
  const CUresult result = cu_.copy(address_of(dst), address_of(src), bytes);
  if (result == CUDA_ERROR_INVALID_VALUE) return false;
  check(result, "copy");
  return true;
}

void CudaContext::copy_async(void* dst, const void* src, size_t bytes, StreamHandle stream) {
  const Relaxed scope(*this);
  check(cu_.copy_async(address_of(dst), address_of(src), bytes, as_stream(stream)), "copy");
}

void CudaContext::copy_peer_async(void* dst, Context& to, const void* src, Context& from,
                                  size_t bytes, StreamHandle stream) {
  const Relaxed scope(*this);
  check(cu_.copy_peer_async(address_of(dst), static_cast<CudaContext&>(to).handle_, address_of(src),
                            static_cast<CudaContext&>(from).handle_, bytes, as_stream(stream)),
        "copy between devices");
}

void CudaContext::copy_rows_async(const Rows& rows, StreamHandle stream) {
  const Relaxed scope(*this);
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = address_of(rows.src);
  copy.srcPitch = rows.src_pitch;
  copy.dstDevice = address_of(rows.dst);
  copy.dstPitch = rows.dst_pitch;
  copy.WidthInBytes = rows.width;
  copy.Height = rows.height;
  check(cu_.copy_2d_async(&copy, as_stream(stream)), "copy rows");
}

void CudaContext::fill_async(void* dst, uint32_t value, size_t width, size_t count,
                             StreamHandle stream) {
  const Current scope(*this);
  const CUdeviceptr address = address_of(dst);
  CUstream queue = as_stream(stream);
  check(width == 1   ? cu_.fill_8(address, static_cast<uint8_t>(value), count, queue)
        : width == 2 ? cu_.fill_16(address, static_cast<uint16_t>(value), count, queue)
                     : cu_.fill_32(address, value, count, queue),
        "fill device memory");
}

}  // namespace pk
