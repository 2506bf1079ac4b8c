#include "context.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "kernels.h"
#include "machine.h"
#include "pages.h"
#include "work.h"

namespace pk::sim {
namespace {

// How much of a pageable upload is still on its way when `copy` returns.
constexpr size_t kBytesInFlight = size_t{1} << 20;
constexpr int kDriverVersion = 13000;

class SimContext final : public Context {
 public:
  using Context::Context;

  bool alive() noexcept override {
    return if_alive([](Machine&) {});
  }

  void* allocate_device(size_t bytes) override {
    return call([&](Machine& m) { return m.memory.allocate_device(device(), bytes, kOwner); });
  }
  void free_device(void* pointer, size_t bytes) noexcept override {
    if_alive([&](Machine& m) { free(m, pointer, bytes, PK_DEVICE); });
  }
  void* allocate_registered(size_t bytes, Sharing sharing) override {
    return allocate_host(bytes, sharing == Sharing::shared, true);
  }
  void* allocate_by_driver(size_t bytes) override { return allocate_host(bytes, true, false); }
  void free_by_driver(void* pointer, size_t bytes) noexcept override {
    free_registered(pointer, bytes);
  }
  void free_registered(void* pointer, size_t bytes) noexcept override {
    if (!if_alive([&](Machine& m) { free(m, pointer, bytes, PK_PINNED); })) munmap(pointer, bytes);
  }
  void register_callers(Span memory, Access /*access*/) override {
    call([&](Machine& m) {
      m.memory.require_can_pin(device(), true);
      m.memory.pin(device(), Range::of(memory.begin, memory.bytes));
    });
  }
  void unregister_callers(void* pointer) noexcept override {
    if_alive([&](Machine& m) { m.free(m.allocation_at(pointer, Owner::registration)); });
  }
  void* map_shared(pk_space space, File& file, size_t bytes) override {
    return call([&](Machine& m) { return m.memory.map_shared(device(), space, file, bytes); });
  }
  void unmap_shared(void* pointer, size_t bytes) noexcept override { free_device(pointer, bytes); }

  Pages* pages() override {
    return call([&](Machine& m) { return m.has_pages ? &pages_of(device()) : nullptr; });
  }
  bool can_reach(int peer) override {
    return call([&](Machine& m) { return m.can_reach(device(), peer); });
  }
  void describe(pk_device_info& info) override {
    call([&](Machine& m) {
      std::snprintf(info.name, sizeof info.name, "Simulated GPU");
      std::snprintf(info.pci_bus_id, sizeof info.pci_bus_id, "ffff:%02x:00.0", device());
      info.total_bytes = m.memory.capacity(device());
      info.free_bytes = m.memory.free_bytes(device());
      info.driver_version = kDriverVersion;
    });
  }

  StreamHandle create_stream() override {
    return call([&](Machine& m) {
      m.memory.feed_driver(device());
      return m.streams.create(device(), Stream::Kind::non_blocking);
    });
  }
  void destroy_stream(StreamHandle stream) noexcept override {
    if_alive([&](Machine& m) { m.streams.destroy(stream); });
  }
  uint64_t stream_id(StreamHandle stream) override {
    return call([&](Machine& m) { return Streams::id_of(find(m, stream)); });
  }
  bool is_blocking(StreamHandle stream) override {
    return call([&](Machine& m) { return find(m, stream).kind != Stream::Kind::non_blocking; });
  }
  Capture capture(StreamHandle stream) override {
    return call([&](Machine& m) { return m.streams.capture(find(m, stream)); });
  }
  void hold_for_graph(StreamHandle stream, void (*release)(void*), void* object) override {
    call([&](Machine& m) {
      const auto& graph = find(m, stream).capturing;
      if (!graph) fail(kIllegalState, "The stream is not capturing.");
      if (graph->spoiled) fail(kCaptureSpoiled, "The stream's capture was spoiled earlier.");
      graph->holds.emplace_back(object, [&m, release](void* held) {
        m.due_releases.emplace_back([release, held] { release(held); });
      });
    });
  }
  bool idle(StreamHandle stream) override {
    return call([&](Machine& m) { return m.scheduler.poll(m.streams.end_of(find(m, stream))); });
  }
  void synchronize_stream(StreamHandle stream) override {
    call([&](Machine& m) { host_wait(m, m.streams.end_of(find(m, stream))); });
  }
  void synchronize() override {
    call([&](Machine& m) { host_wait(m, m.streams.end_of_device(device())); });
  }

  EventHandle create_event() override {
    return call([&](Machine& m) { return m.streams.create_event(device()); });
  }
  void destroy_event(EventHandle event) noexcept override {
    if_alive([&](Machine& m) { m.streams.destroy_event(event); });
  }
  void record(EventHandle event, StreamHandle stream) override {
    call([&](Machine& m) { m.streams.record(event, find(m, stream)); });
  }
  bool record_all(EventHandle event) override {
    return call([&](Machine& m) {
      if (!m.old_driver) m.streams.record_all(event, device());
      return !m.old_driver;
    });
  }
  void wait(StreamHandle stream, EventHandle event) override {
    call([&](Machine& m) { m.streams.wait(find(m, stream), event); });
  }
  bool done(EventHandle event) override {
    return call([&](Machine& m) { return m.scheduler.poll(m.streams.end_of_event(event)); });
  }
  void synchronize_event(EventHandle event) override {
    call([&](Machine& m) { host_wait(m, m.streams.end_of_event(event)); });
  }

  void copy(void* dst, const void* src, size_t bytes) override {
    call([&](Machine& m) {
      Work work = copy_work(m.memory, dst, src, bytes);
      if (!work.run) return;
      const pk_space from = space_at(m, src);
      if (space_at(m, dst) != PK_DEVICE || from == PK_PINNED) {
        return host_wait(m, queue_copy(m, std::move(work), nullptr));
      }
      if (from == PK_DEVICE) return void(queue_copy(m, std::move(work), nullptr));
      const size_t early = bytes - std::min(bytes, kBytesInFlight);
      host_wait(m, queue_copy(m, copy_work(m.memory, dst, src, early), nullptr));
      m.streams.queue(find(m, nullptr),
                      snapshot_work(m.memory, static_cast<std::byte*>(dst) + early,
                                    static_cast<const std::byte*>(src) + early, bytes - early));
    });
  }
  void copy_async(void* dst, const void* src, size_t bytes, StreamHandle stream) override {
    call([&](Machine& m) {
      Work work = copy_work(m.memory, dst, src, bytes);
      if (work.run && m.memory.has(PK_SIM_READS_AT_ONCE) && space_at(m, src) == PK_PAGEABLE)
        work = snapshot_work(m.memory, dst, src, bytes);
      queue_copy(m, std::move(work), stream);
    });
  }
  void copy_peer_async(void* dst, Context& to, const void* src, Context& from, size_t bytes,
                       StreamHandle stream) override {
    call([&](Machine& m) {
      Work work = copy_work(m.memory, dst, src, bytes);
      if (!work.run) return;
      static_cast<SimContext&>(to).require_own(m, dst);
      static_cast<SimContext&>(from).require_own(m, src);
      ++m.counts.copies;
      m.streams.queue(find(m, stream), std::move(work));
    });
  }
  void copy_rows_async(const Rows& rows, StreamHandle stream) override {
    call([&](Machine& m) { queue_copy(m, copy_rows_work(m.memory, rows), stream); });
  }
  void fill_async(void* dst, uint32_t value, size_t width, size_t count,
                  StreamHandle stream) override {
    call([&](Machine& m) {
      Work work = fill_work(m.memory, dst, value, width, count);
      require_reachable(m.memory, work, find(m, stream).device);
      m.streams.queue(find(m, stream), std::move(work));
    });
  }

  bool has_loaded_kernels() const override { return loaded_; }
  bool has_kernels() override {
    return call([&](Machine& m) {
      if (!loaded_) m.memory.feed_driver(device());
      loaded_ = true;
      return m.has_kernels;
    });
  }
  bool maps(const void* pinned) override {
    return Machine::enter([&](Machine& m) {
      const Memory::Entry* entry = m.memory.find(pinned);
      return entry != nullptr && !entry->value.hidden;
    });
  }
  void launch(const kernels::Launch& launch, StreamHandle stream) override {
    call([&](Machine& m) {
      if (!m.has_kernels) throw Violation("A kernel was launched on a machine that has none.");
      Work work = kernel_work(m.memory, launch);
      require_reachable(m.memory, work, find(m, stream).device);
      ++m.counts.kernels;
      m.streams.queue(find(m, stream), std::move(work));
    });
  }

 private:
  static constexpr Owner kOwner = Owner::library;

  bool is_alive(Machine& m) const { return m.context_slot(device()) == this; }

  void require_alive(Machine& m) const {
    if (!is_alive(m)) fail(PK_ERROR_CONTEXT_LOST, "Device %d has been reset.", device());
  }

  void require_own(Machine& m, const void* pointer) const {
    require_alive(m);
    if (space_at(m, pointer) != PK_DEVICE || m.memory.find(pointer)->value.device != device()) {
      throw Violation("An end of a peer copy is not memory of the device named for it.");
    }
  }

  template <class Body>
  std::invoke_result_t<Body, Machine&> call(Body body) {
    return Machine::enter([&](Machine& m) {
      require_alive(m);
      m.admit_call();
      return body(m);
    });
  }

  // For the methods that cannot fail. False if the context has ended.
  template <class Body>
  bool if_alive(Body body) noexcept {
    bool alive = false;
    Machine::call_quietly([&](Machine& m) {
      alive = is_alive(m);
      if (alive) body(m);
    });
    return alive;
  }

  Stream& find(Machine& m, StreamHandle stream) const { return m.streams.find(stream, device()); }

  static pk_space space_at(const Machine& m, const void* pointer) {
    const Memory::Entry* entry = m.memory.find(pointer);
    return entry ? entry->value.space : PK_PAGEABLE;
  }

  void* allocate_host(size_t bytes, bool survives_fork, bool registered) {
    return call([&](Machine& m) {
      return m.memory.allocate_pinned(device(), bytes, kOwner, survives_fork, registered);
    });
  }

  // A real free may wait, so it counts as a wait; it may also not, so here it never does.
  void free(Machine& m, void* pointer, size_t bytes, pk_space space) const {
    ++m.counts.waits;
    const Memory::Entry* entry = m.memory.find(pointer);
    if (!entry || entry->range.pointer() != pointer || entry->range.bytes() != bytes ||
        entry->value.space != space || entry->value.owner != kOwner ||
        entry->value.device != device()) {
      throw Violation("A free matches no allocation of that context.");
    }
    m.free(entry->range);
  }

  Ticket queue_copy(Machine& m, Work work, StreamHandle stream) const {
    require_plain_copy(m.memory, work, find(m, stream).device);
    ++m.counts.copies;
    return m.streams.queue(find(m, stream), std::move(work));
  }

  void host_wait(Machine& m, Ticket ticket) const {
    ++m.counts.waits;
    m.wait_for(ticket);
    require_alive(m);
  }

  std::atomic<bool> loaded_ = false;  // the kernels
};

}  // namespace

Context* new_context(int device) { return new SimContext(device); }

}  // namespace pk::sim
