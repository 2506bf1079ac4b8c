#include "pages.h"

#include <array>

#include "machine.h"

namespace pk::sim {
namespace {

class SimPages final : public Pages {
 public:
  int device = 0;

  size_t available() override {
    return Machine::call([&](Machine& m) { return m.memory.free_bytes(device); });
  }
  void* reserve(size_t bytes) override {
    return Machine::call([&](Machine& m) { return m.memory.reserve(bytes); });
  }
  void unreserve(void* base, size_t bytes) noexcept override {
    Machine::call_quietly([&](Machine& m) { m.memory.unreserve(Range::of(base, bytes)); });
  }
  bool reports_rdma() override {
    return Machine::enter([](Machine& m) {
      return m.memory.has(PK_SIM_RDMA_NOT_CREATED) || m.memory.has(PK_SIM_RDMA_NOT_OPENED);
    });
  }
  PageHandle create_page(size_t bytes, bool rdma) override {
    return Machine::call([&](Machine& m) { return m.memory.create_page(device, bytes, rdma); });
  }
  void release(PageHandle page) noexcept override {
    Machine::call_quietly([&](Machine& m) { m.memory.release_page(device, page); });
  }
  void map(void* at, size_t bytes, PageHandle page) override {
    Machine::call([&](Machine& m) { m.memory.map(device, Range::of(at, bytes), page); });
  }
  void open(void* at, size_t bytes, uint64_t peers) override {
    Machine::call([&](Machine& m) {
      for (int peer = 0; peer < kMaxDevices; ++peer) {
        if ((peers & bit_of(peer)) != 0 && peer != device && !m.can_reach(peer, device)) {
          fail(kNoPeerAccess, "Device %d cannot reach the memory of device %d.", peer, device);
        }
      }
      m.memory.open(device, Range::of(at, bytes), peers | bit_of(device));
    });
  }
  void unmap(void* at, size_t bytes) noexcept override {
    Machine::call_quietly([&](Machine& m) {
      m.memory.unmap(device, Range::of(at, bytes));
      if (m.scheduler.cancel_work_on(Range::of(at, bytes))) {
        throw Violation("A page was unmapped while queued work still touches it.");
      }
    });
  }
};

}  // namespace

Pages& pages_of(int device) {
  static std::array<SimPages, kMaxDevices> all;
  [[maybe_unused]] static const bool numbered = [] {
    for (int next = 0; SimPages& pages : all) pages.device = next++;
    return true;
  }();
  return all.at(static_cast<size_t>(device));
}

}  // namespace pk::sim
