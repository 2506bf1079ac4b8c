#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "backend/backend.h"
#include "backend/cuda/driver.h"
#include "kernels/launch.h"

namespace pk {

// One life of a device's primary context.
class CudaContext final : public Context {
 public:
  explicit CudaContext(int device);

  CUcontext handle() const { return handle_; }

  void free_foreign(void* pointer, pk_space space);

  bool alive() noexcept override;

  void* allocate_device(size_t bytes) override;
  void free_device(void* pointer, size_t bytes) noexcept override;
  void* map_shared(pk_space space, File& file, size_t bytes) override;
  void unmap_shared(void* pointer, size_t bytes) noexcept override;
  Pages* pages() override { return pages_.supported() ? &pages_ : nullptr; }
  void describe(pk_device_info& info) override;
  bool can_reach(int peer) override;
  int host_node() const override;
  void register_callers(Span memory, Access access) override;
  void unregister_callers(void* pointer) noexcept override;

  StreamHandle create_stream() override;
  void destroy_stream(StreamHandle stream) noexcept override;
  uint64_t stream_id(StreamHandle stream) override;
  bool is_blocking(StreamHandle stream) override;
  Capture capture(StreamHandle stream) override;
  void hold_for_graph(StreamHandle stream, void (*release)(void*), void* object) override;
  bool sleeps_in_waits() const noexcept override;
  bool idle(StreamHandle stream) override;
  void synchronize_stream(StreamHandle stream) override;
  void synchronize() override;
  void synchronize_if_busy() override;

  EventHandle create_event() override;
  void destroy_event(EventHandle event) noexcept override;
  void record(EventHandle event, StreamHandle stream) override;
  bool record_all(EventHandle event) override;
  void wait(StreamHandle stream, EventHandle event) override;
  bool done(EventHandle event) override;
  void synchronize_event(EventHandle event) override;

  void copy(void* dst, const void* src, size_t bytes) override;
  bool try_copy(void* dst, const void* src, size_t bytes) override;
  void copy_async(void* dst, const void* src, size_t bytes, StreamHandle stream) override;
  void copy_peer_async(void* dst, Context& to, const void* src, Context& from, size_t bytes,
                       StreamHandle stream) override;
  void copy_rows_async(const Rows& rows, StreamHandle stream) override;
  void fill_async(void* dst, uint32_t value, size_t width, size_t count,
                  StreamHandle stream) override;

  bool has_kernels() override;
  bool has_loaded_kernels() const override { return module_ == Module::loaded; }
  void launch(const kernels::Launch& launch, StreamHandle stream) override;
  bool maps(const void* pinned) override;

 private:
  class Current;
  class Relaxed;

  class DevicePages final : public Pages {
   public:
    explicit DevicePages(CudaContext& context);
    bool supported() const { return supported_; }
    // The page behind `file`. If there is no file, it makes both.
    PageHandle share(File& file, size_t bytes);

    size_t available() override;
    void* reserve(size_t bytes) override;
    void unreserve(void* base, size_t bytes) noexcept override;
    void release(PageHandle page) noexcept override;
    void map(void* at, size_t bytes, PageHandle page) override;
    void open(void* at, size_t bytes, uint64_t peers) override;
    void unmap(void* at, size_t bytes) noexcept override;

   private:
    PageHandle create_page(size_t bytes, bool rdma) override;
    bool reports_rdma() override;
    template <class Call>
    void give_back(Call call) noexcept;

    CudaContext& context_;
    const Driver& cu_;
    CUmemAllocationProp properties_{};
    bool supported_;
  };

  void* allocate_registered(size_t bytes, Sharing sharing) override;
  void free_registered(void* pointer, size_t bytes) noexcept override;
  void* allocate_by_driver(size_t bytes) override;
  void free_by_driver(void* pointer, size_t bytes) noexcept override;

  bool has(CUdevice_attribute attribute) const;
  bool ended() const;  // as far as is known, without asking the driver
  void check_alive();
  template <class Call>
  CUresult on_stream(StreamHandle stream, Call call);
  template <class Call>
  CUresult while_current(Call call);
  static void require_pinnable(size_t bytes);
  void* register_host(std::byte* memory, size_t bytes, bool shared = false);
  template <class Call>
  void if_alive(Call call) noexcept;

  const Driver& cu_;
  CUcontext handle_ = nullptr;
  unsigned long long id_ = 0;
  uint32_t generation_;
  std::atomic<bool> lost_{false};
  std::atomic_flag probing_;
  CUevent probe_ = nullptr;  // for the thread that has set `probing_`
  DevicePages pages_;

  enum class Module : uint8_t { unloaded, loaded, unusable };
  std::mutex loading_;  // never taken in a forked child
  std::atomic<Module> module_{Module::unloaded};
  std::array<CUfunction, std::size(kernels::kKernelNames)> functions_{};
};

}  // namespace pk
