// The one seam between the library's logic and the machine. Everything here is thread-safe,
// leaves the caller's current context as found, and throws Error unless marked noexcept.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string_view>

#include "base/file.h"
#include "base/host_memory.h"
#include "base/lock.h"
#include "pykernels.h"

namespace pk {

namespace kernels {
struct Launch;
}

using StreamHandle = void*;  // nullptr: the context's legacy stream
using EventHandle = void*;

inline constexpr int kMaxDevices = 64;
inline const StreamHandle kPerThreadStream = reinterpret_cast<StreamHandle>(2);

enum class Capture : uint8_t {
  none,
  active,  // work sent to the stream goes into a graph
  barred,  // the legacy stream, while a blocking stream captures: any use spoils that capture
};

// `height` rows of `width` bytes. Each pitch is at least `width`, and below 2^31.
struct Rows {
  void* dst;
  size_t dst_pitch;
  const void* src;
  size_t src_pitch;
  size_t width;
  size_t height;
};

using PageHandle = uint64_t;

// The same in every process, whatever numbers they give their devices.
using DeviceIdentity = std::array<char, 16>;

// Memory in pages that can be mapped at any reserved address, and at several at once. Addresses and
// sizes are multiples of 2 MiB. Pages outlive a reset of their device; in a forked child that
// cannot use the device, the noexcept methods do nothing.
class Pages {
 public:
  // The most bytes that `create` could give now.
  virtual size_t available() = 0;
  virtual void* reserve(size_t bytes) = 0;
  virtual void unreserve(void* base, size_t bytes) noexcept = 0;  // whole, with nothing mapped
  PageHandle create(size_t bytes) { return create_page(bytes, rdma_works()); }
  virtual void release(PageHandle page) noexcept = 0;  // when it is mapped nowhere
  // A new mapping faults until it is opened. It need not show the page's earlier contents.
  virtual void map(void* at, size_t bytes, PageHandle page) = 0;
  // These two cover any run of whole mappings. `peers` has a bit for each further device to let in.
  virtual void open(void* at, size_t bytes, uint64_t peers) = 0;
  virtual void unmap(void* at, size_t bytes) noexcept = 0;  // does not wait for queued work

 protected:
  ~Pages() = default;

  // `rdma` lets MPI and NCCL hand the page to a network card, as they can cudaMalloc's memory.
  virtual PageHandle create_page(size_t bytes, bool rdma) = 0;
  virtual bool reports_rdma() { return false; }
  // Under WSL2 some cards report it, and then refuse to create or to open such a page.
  bool rdma_works();

 private:
  enum class Rdma : uint8_t { untried, works, fails };

  void try_one_page(bool rdma);

  std::atomic<Rdma> rdma_{Rdma::untried};
};

// One life of one device. A reset or a fork ends it, with all its streams, events and memory; the
// object itself is never destroyed. From then on its noexcept methods do nothing, and the others
// throw PK_ERROR_CONTEXT_LOST or PK_ERROR_FORKED.
class Context {
 public:
  explicit Context(int device) : device_(device) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  int device() const { return device_; }
  virtual bool alive() noexcept = 0;
  void require_alive() {
    if (!alive()) synchronize();  // throws, and says why it ended
  }

  // Freeing does not order itself after queued work, though it may wait for it. free_pinned gives
  // the host pages back even if the context has ended.
  virtual void* allocate_device(size_t bytes) = 0;
  virtual void free_device(void* pointer, size_t bytes) noexcept = 0;
  void* allocate_pinned(size_t bytes) { return pin(bytes, Sharing::shared); }
  void free_pinned(void* pointer, size_t bytes) noexcept;
  // Pinned memory for the library's own use: quick to get, but missing in a forked child.
  void* allocate_staging(size_t bytes) { return pin(bytes, Sharing::withheld); }
  // Whether pinned memory is the driver's own, which ends with the context. It is where the driver
  // refuses to register ours, as in confidential computing, or hides it from kernels, as in WSL2.
  bool pins_by_driver() const { return pins_by_driver_; }
  // Pins the caller's own pages for every device; with Access::read they may be read-only. The
  // unregistering does not order itself after queued work, though it may wait for it.
  virtual void register_callers(Span memory, Access access) = 0;
  virtual void unregister_callers(void* pointer) noexcept = 0;
  // Device or pinned memory behind `file`, which other processes may map too. If there is no file,
  // it makes one. Pinned memory goes by free_pinned, and device memory by this, which never waits.
  virtual void* map_shared(pk_space space, File& file, size_t bytes) = 0;
  virtual void unmap_shared(void* pointer, size_t bytes) noexcept = 0;
  // The device's pages, or nullptr if it has no virtual memory management. Never destroyed.
  virtual Pages* pages() = 0;
  virtual void describe(pk_device_info& info) = 0;
  // Whether this device can use memory on another.
  virtual bool can_reach(int peer) = 0;
  // The host's NUMA node that is closest to it, or -1.
  virtual int host_node() const { return -1; }

  virtual StreamHandle create_stream() = 0;                       // non-blocking
  virtual void destroy_stream(StreamHandle stream) noexcept = 0;  // its handle may be reissued
  // For speed, these two and `record` need not notice a reset: the caller has just seen alive(), or
  // has the handle from a user who vouches for it.
  virtual Capture capture(StreamHandle stream) = 0;
  virtual uint64_t stream_id(StreamHandle stream) = 0;  // never reissued; not under capture
  // Whether work that is queued there also follows the legacy stream's.
  virtual bool is_blocking(StreamHandle /*stream*/) { return true; }
  // Calls release(object), from any thread, once the graph that `stream` is capturing, all made
  // from it and all their launches are gone. If this throws, it never does. `release` makes no
  // backend call.
  virtual void hold_for_graph(StreamHandle stream, void (*release)(void*), void* object) = 0;
  // Whether the program has asked the driver to sleep in its waits, and not to spin.
  virtual bool sleeps_in_waits() const noexcept { return false; }
  virtual bool idle(StreamHandle stream) = 0;
  virtual void synchronize_stream(StreamHandle stream) = 0;
  virtual void synchronize() = 0;
  // The same wait, for a caller that expects no work to be pending.
  virtual void synchronize_if_busy() { synchronize(); }

  // An event is recorded on a stream of its own context, and may be waited for in any. A wait
  // binds to the latest record before it.
  virtual EventHandle create_event() = 0;
  virtual void destroy_event(EventHandle event) noexcept = 0;
  virtual void record(EventHandle event, StreamHandle stream) = 0;
  // Records the pending work of all streams. False if the driver is too old for that.
  virtual bool record_all(EventHandle event) = 0;
  virtual void wait(StreamHandle stream, EventHandle event) = 0;
  virtual bool done(EventHandle event) = 0;
  virtual void synchronize_event(EventHandle event) = 0;

  // The ends of a copy do not overlap. A host end that is only partly pinned, or that spans two
  // pinned allocations, gives PK_ERROR_INVALID_VALUE and copies nothing.
  //
  // As cudaMemcpy on the legacy stream: a host end is touched only after the earlier work, and is
  // the caller's again on return. A device destination may not be written yet unless the source is
  // pinned.
  virtual void copy(void* dst, const void* src, size_t bytes) = 0;
  // The same in the fewest calls, for a context just seen alive. False, with nothing copied, for
  // such a host end, or if a capture bars the legacy stream.
  virtual bool try_copy(void* dst, const void* src, size_t bytes);
  // These only queue. A pageable source may be read at any time from the call until the stream has
  // passed the copy, and so before earlier work has written it.
  virtual void copy_async(void* dst, const void* src, size_t bytes, StreamHandle stream) = 0;
  // Between two devices, whether or not they can reach each other.
  virtual void copy_peer_async(void* dst, Context& to, const void* src, Context& from, size_t bytes,
                               StreamHandle stream) = 0;
  virtual void copy_rows_async(const Rows& rows, StreamHandle stream) = 0;
  // Writes the low `width` bytes of `value` (1, 2 or 4) to device memory aligned to that width.
  virtual void fill_async(void* dst, uint32_t value, size_t width, size_t count,
                          StreamHandle stream) = 0;

  // Loads the kernels at the first call. False if this machine cannot run them.
  virtual bool has_kernels() { return false; }
  virtual bool has_loaded_kernels() const { return false; }
  // Only after has_kernels() was true. The arguments are copied.
  virtual void launch(const kernels::Launch& /*launch*/, StreamHandle /*stream*/) {}
  // Whether kernels can use this pinned memory at its host address.
  virtual bool maps(const void* /*pinned*/) { return true; }

 protected:
  ~Context() = default;

  // The two ways to pin: host memory of ours that the driver registers, and the driver's own.
  virtual void* allocate_registered(size_t bytes, Sharing sharing) = 0;
  virtual void free_registered(void* pointer, size_t bytes) noexcept = 0;
  virtual void* allocate_by_driver(size_t bytes) = 0;
  virtual void free_by_driver(void* pointer, size_t bytes) noexcept = 0;

 private:
  void* pin(size_t bytes, Sharing sharing);
  void* try_registered(size_t bytes, Sharing sharing);

  int device_;
  std::atomic<bool> pins_by_driver_{false};
  Lock lock_;
  std::set<void*> by_driver_;
};

// Whether an error of the driver's says that this machine does not pin memory that way.
bool is_refusal(pk_status code);

// An integrated GPU's memory is the host's, and its driver counts the page cache as taken.
size_t free_device_bytes(size_t by_driver, bool integrated);

// What the driver knows of an address.
struct Place {
  pk_space space = PK_PAGEABLE;
  int device = -1;       // for PK_DEVICE
  bool managed = false;  // PK_DEVICE memory that the host may touch too
  uintptr_t end = 0;     // of the allocation around it, unless pageable
};

class Backend {
 public:
  virtual const char* name() const noexcept = 0;
  // True if device memory is ordinary memory, and no work is ever pending.
  virtual bool host_only() const noexcept = 0;
  // False in a forked child that cannot use the devices. The methods below then throw.
  virtual bool usable() const noexcept = 0;

  virtual int device_count() = 0;
  virtual DeviceIdentity identity(int device) = 0;  // starts no context
  virtual int current_device() = 0;
  virtual void set_current_device(int device) = 0;
  // The device's live context, started if need be. PK_ERROR_INVALID_DEVICE if out of range.
  virtual Context& context(int device) = 0;
  // Whether anyone in the process has started that context.
  virtual bool in_use(int device) = 0;
  // The live context of the calling thread's device, or nullptr if nobody has started it.
  virtual Context* active_context();
  // For a stream that is not a default one.
  virtual int stream_device(StreamHandle stream) = 0;

  virtual Place locate(const void* pointer) = 0;
  // Frees device or pinned memory that the caller got from the driver.
  virtual void free_foreign(void* pointer) = 0;

 protected:
  ~Backend() = default;
};

// The process's backend, chosen and started at the first call.
Backend& backend();

// For work on host memory, which should neither start CUDA nor need it: nullptr if nobody in the
// process has started CUDA, or if this is a forked child that cannot use it.
Backend* running_backend();

// Defined only in test builds: the backend of this name, or nullptr.
[[gnu::weak]] Backend* test_backend(std::string_view name);

}  // namespace pk
