#include "backend/cpu/cpu.h"

#include <atomic>
#include <cstdio>
#include <cstring>

#include "backend/host_pages.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/host_memory.h"
#include "base/lock.h"

namespace pk {
namespace {

class CpuContext final : public Context {
 public:
  CpuContext() : Context(0) {}

  bool alive() noexcept override { return true; }

  void* allocate_device(size_t bytes) override { return map_host(bytes, Sharing::copied); }
  void free_device(void* pointer, size_t bytes) noexcept override { unmap_host(pointer, bytes); }
  void* allocate_registered(size_t bytes, Sharing /*sharing*/) override {
    return allocate_device(bytes);
  }
  void free_registered(void* pointer, size_t bytes) noexcept override {
    free_device(pointer, bytes);
  }
  void* allocate_by_driver(size_t bytes) override { return allocate_device(bytes); }
  void free_by_driver(void* pointer, size_t bytes) noexcept override {
    free_device(pointer, bytes);
  }
  void register_callers(Span /*memory*/, Access /*access*/) override {}
  void unregister_callers(void* /*pointer*/) noexcept override {}
  void* map_shared(pk_space /*space*/, File& file, size_t bytes) override {
    return map_shared_host(file, bytes);
  }
  void unmap_shared(void* pointer, size_t bytes) noexcept override { unmap_host(pointer, bytes); }

  Pages* pages() override { return &host_pages(); }
  bool can_reach(int /*peer*/) override { return false; }

  void describe(pk_device_info& info) override {
    std::snprintf(info.name, sizeof info.name, "host memory");
    const HostMemory memory = host_memory();
    info.total_bytes = memory.total;
    info.free_bytes = memory.available;
  }

  // Streams and events have no state, so a handle is only a number.
  StreamHandle create_stream() override { return pointer_to(next_handle_ += 16); }
  void destroy_stream(StreamHandle /*stream*/) noexcept override {}
  uint64_t stream_id(StreamHandle stream) override { return address_of(stream); }
  Capture capture(StreamHandle /*stream*/) override { return Capture::none; }
  void hold_for_graph(StreamHandle /*stream*/, void (*release)(void*), void* object) override {
    release(object);
  }
  bool idle(StreamHandle /*stream*/) override { return true; }
  void synchronize_stream(StreamHandle /*stream*/) override {}
  void synchronize() override {}

  EventHandle create_event() override { return this; }
  void destroy_event(EventHandle /*event*/) noexcept override {}
  void record(EventHandle /*event*/, StreamHandle /*stream*/) override {}
  bool record_all(EventHandle /*event*/) override { return true; }
  void wait(StreamHandle /*stream*/, EventHandle /*event*/) override {}
  bool done(EventHandle /*event*/) override { return true; }
  void synchronize_event(EventHandle /*event*/) override {}

  void copy(void* dst, const void* src, size_t bytes) override { std::memcpy(dst, src, bytes); }
  void copy_async(void* dst, const void* src, size_t bytes, StreamHandle /*stream*/) override {
    copy(dst, src, bytes);
  }
  void copy_peer_async(void* dst, Context& /*to*/, const void* src, Context& /*from*/, size_t bytes,
                       StreamHandle /*stream*/) override {
    copy(dst, src, bytes);
  }
  void copy_rows_async(const Rows& rows, StreamHandle /*stream*/) override {
    for (size_t row = 0; row < rows.height; ++row) {
      copy(static_cast<std::byte*>(rows.dst) + row * rows.dst_pitch,
           static_cast<const std::byte*>(rows.src) + row * rows.src_pitch, rows.width);
    }
  }
  void fill_async(void* dst, uint32_t value, size_t width, size_t count,
                  StreamHandle /*stream*/) override {
    for (size_t i = 0; i < count; ++i)
      copy(static_cast<std::byte*>(dst) + i * width, &value, width);
  }

 private:
  std::atomic<uintptr_t> next_handle_{0x1000};
};

class CpuBackend final : public Backend {
 public:
  const char* name() const noexcept override { return "cpu"; }
  bool host_only() const noexcept override { return true; }
  bool usable() const noexcept override { return true; }

  int device_count() override { return 1; }
  DeviceIdentity identity(int /*device*/) override { return {"cpu"}; }
  int current_device() override { return 0; }
  void set_current_device(int device) override { context(device); }
  Context& context(int device) override {
    if (device != 0) {
      fail(PK_ERROR_INVALID_DEVICE, "There is no device %d: the cpu backend has only device 0.",
           device);
    }
    return context_;
  }
  bool in_use(int /*device*/) override { return true; }
  int stream_device(StreamHandle /*stream*/) override { return 0; }

  Place locate(const void* /*pointer*/) override { return {}; }
  void free_foreign(void* pointer) override {
    fail(PK_ERROR_INVALID_VALUE, "Cannot free %p: pykernels did not allocate it.", pointer);
  }

 private:
  CpuContext context_;
};

}  // namespace

Backend& cpu_backend() { return immortal<CpuBackend>(); }

}  // namespace pk
