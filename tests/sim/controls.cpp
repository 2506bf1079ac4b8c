#include <type_traits>

#include "machine.h"
#include "sim.h"
#include "work.h"

namespace pk::sim {
namespace {

template <class Body>
int status_of(Body body) {
  int status = PK_SUCCESS;
  try {
    Machine::enter(body);
  } catch (const Error& error) {
    status = error.code();
  }
  Machine::run_releases();
  return status;
}

// Zero or null on failure.
template <class Body>
auto value_of(Body body) {
  std::invoke_result_t<Body, Machine&> value{};
  status_of([&](Machine& m) { value = body(m); });
  return value;
}

// As in the CUDA runtime, using a device starts its context.
int use_current_device(Machine& m) { return m.start_context(Machine::current_device()).device(); }

Stream& find(Machine& m, void* stream) {
  return m.streams.find(stream, is_default(stream) ? use_current_device(m) : 0);
}

void launch(Machine& m, Work work, void* stream) {
  require_reachable(m.memory, work, find(m, stream).device);
  m.streams.queue(find(m, stream), std::move(work));
}

uint64_t count(const Machine& m, int counter) {
  switch (counter) {
    case PK_SIM_CALLS:
      return m.counts.calls;
    case PK_SIM_FAILURES:
      return m.counts.failures;
    case PK_SIM_COPIES:
      return m.counts.copies;
    case PK_SIM_KERNELS:
      return m.counts.kernels;
    case PK_SIM_WAITS:
      return m.counts.waits;
    case PK_SIM_STREAMS:
      return m.streams.stream_count();
    case PK_SIM_EVENTS:
      return m.streams.event_count();
    case PK_SIM_DEVICE_BYTES:
      return m.memory.device_bytes();
    case PK_SIM_PINNED_BYTES:
      return m.memory.pinned_bytes();
    case PK_SIM_PEAK_PINNED_BYTES:
      return m.memory.peak_pinned_bytes();
    case PK_SIM_QUEUED:
      return m.scheduler.queued_work();
    case PK_SIM_BLOCKED_THREADS:
      return m.counts.blocked_threads;
    case PK_SIM_RESERVED_ADDRESSES:
      return m.memory.reserved_addresses();
    case PK_SIM_PAGES:
      return m.memory.page_count();
    case PK_SIM_MAPPINGS:
      return m.memory.mapping_count();
    default:
      throw Violation("A test asked for a counter that does not exist.");
  }
}

}  // namespace
}  // namespace pk::sim

using namespace pk::sim;

void* pk_sim_stream_create(int device, int blocking) {
  return value_of([&](Machine& m) {
    m.start_context(device);
    return m.streams.create(device, blocking ? Stream::Kind::blocking : Stream::Kind::non_blocking);
  });
}

int pk_sim_stream_destroy(void* stream) {
  return status_of([&](Machine& m) { m.streams.destroy(stream); });
}

int pk_sim_stream_synchronize(void* stream) {
  return status_of([&](Machine& m) { m.wait_for(m.streams.end_of(find(m, stream))); });
}

void* pk_sim_alloc_device(int device, size_t bytes) {
  return value_of([&](Machine& m) {
    m.start_context(device);
    return m.memory.allocate_device(device, bytes, Owner::foreign);
  });
}

void* pk_sim_alloc_pinned(size_t bytes) {
  return value_of([&](Machine& m) {
    return m.memory.allocate_pinned(use_current_device(m), bytes, Owner::foreign, true);
  });
}

int pk_sim_free(void* pointer) {
  return status_of([&](Machine& m) { m.free(m.allocation_at(pointer, Owner::foreign)); });
}

int pk_sim_pin(void* pointer, size_t bytes) {
  return status_of(
      [&](Machine& m) { m.memory.pin(use_current_device(m), Range::of(pointer, bytes)); });
}

int pk_sim_unpin(void* pointer) {
  return status_of([&](Machine& m) { m.free(m.allocation_at(pointer, Owner::registration)); });
}

int pk_sim_fill(void* dst, int byte, size_t bytes, void* stream) {
  return status_of([&](Machine& m) {
    launch(m, fill_work(m.memory, dst, static_cast<uint32_t>(byte), 1, bytes), stream);
  });
}

int pk_sim_copy(void* dst, const void* src, size_t bytes, void* stream) {
  return status_of([&](Machine& m) { launch(m, copy_work(m.memory, dst, src, bytes), stream); });
}

int pk_sim_fill_on_host(void* dst, int byte, size_t bytes, void* stream) {
  return status_of([&](Machine& m) {
    m.streams.queue(find(m, stream),
                    fill_work(m.memory, dst, static_cast<uint32_t>(byte), 1, bytes));
  });
}

uint64_t pk_sim_stall(void* stream) {
  return value_of([&](Machine& m) {
    const Ticket ticket = m.streams.queue(find(m, stream), {});
    m.scheduler.stall(ticket);
    return ticket;
  });
}

void pk_sim_release(uint64_t ticket) {
  status_of([&](Machine& m) {
    m.scheduler.release(ticket);
    m.wake_waiters();
  });
}

int pk_sim_peek(void* out, const void* device_pointer, size_t bytes) {
  return status_of([&](Machine& m) {
    m.memory.classify(Range::of(device_pointer, bytes));
    m.memory.copy(out, device_pointer, bytes);
  });
}

void pk_sim_drain(void) {
  status_of([](Machine& m) {
    m.scheduler.run_all();
    m.wake_waiters();
  });
}

int pk_sim_begin_capture(void* stream) {
  return status_of([&](Machine& m) { m.streams.begin_capture(find(m, stream)); });
}

int pk_sim_end_capture(void* stream) {
  return status_of([&](Machine& m) { m.streams.end_capture(find(m, stream)); });
}

int pk_sim_replay(void* stream) {
  return status_of([&](Machine& m) {
    const std::shared_ptr<Graph> graph = find(m, stream).captured;
    if (!graph) pk::fail(kIllegalState, "The stream has no graph.");
    for (Work work : graph->work) {
      work.keeps = graph;
      for (const Range range : work.touches) {
        if (!m.memory.classify(range)) throw Violation("A graph touches pageable or freed memory.");
      }
      m.streams.queue(find(m, stream), std::move(work));
    }
  });
}

int pk_sim_destroy_graph(void* stream) {
  return status_of([&](Machine& m) { find(m, stream).captured = nullptr; });
}

int pk_sim_reset(int device) {
  return status_of([&](Machine& m) { m.reset(device); });
}

void pk_sim_fail_call(uint64_t nth, int code, int for_good) {
  status_of([&](Machine& m) { m.fault = {nth ? m.counts.calls + nth : 0, code, for_good != 0}; });
}

void pk_sim_die_at_call(uint64_t nth, int code) {
  status_of([&](Machine& m) { m.fault = {m.counts.calls + nth, code, true, true}; });
}

void pk_sim_set_old_driver(int old) {
  status_of([&](Machine& m) { m.old_driver = old != 0; });
}

void pk_sim_set_pages(int supported) {
  status_of([&](Machine& m) { m.has_pages = supported != 0; });
}

void pk_sim_set_kernels(int supported) {
  status_of([&](Machine& m) { m.has_kernels = supported != 0; });
}

void pk_sim_set_traits(int traits) {
  status_of([&](Machine& m) { m.memory.set_traits(traits); });
}

void pk_sim_set_reach(int device, int peer, int can) {
  status_of([&](Machine& m) {
    m.cut_links.erase({device, peer});
    if (can == 0) m.cut_links.emplace(device, peer);
  });
}

uint64_t pk_sim_set_capacity(int device, uint64_t bytes) {
  return value_of([&](Machine& m) {
    m.context_slot(device);
    const uint64_t previous = m.memory.capacity(device);
    m.memory.set_capacity(device, bytes);
    return previous;
  });
}

uint64_t pk_sim_count(int counter) {
  return value_of([&](Machine& m) { return count(m, counter); });
}

const char* pk_sim_take_violation(void) {
  return value_of([](Machine& m) -> const char* {
    thread_local std::string taken;
    if (m.violations.empty()) return nullptr;
    taken = std::move(m.violations.front());
    m.violations.pop_front();
    return taken.c_str();
  });
}
