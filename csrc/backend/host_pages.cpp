#include "backend/host_pages.h"

#include <map>

#include "base/bytes.h"
#include "base/error.h"
#include "base/host_memory.h"
#include "base/lock.h"

namespace pk {
namespace {

// Pages that exist only as addresses: nothing is created or mapped for them.
class AddressPages : public Pages {
 public:
  virtual ~AddressPages() = default;

  PageHandle create_page(size_t /*bytes*/, bool /*rdma*/) override { return 0; }
  void release(PageHandle /*page*/) noexcept override {}
  void map(void* /*at*/, size_t /*bytes*/, PageHandle /*page*/) override {}
};

// Its addresses are made up, so the process's own limits, as `ulimit -v` sets, do not change what
// a dry pool reports.
class DryPages final : public AddressPages {
 public:
  size_t available() override { return kMaxBytes; }
  void open(void* /*at*/, size_t /*bytes*/, uint64_t /*peers*/) override {}
  void unmap(void* /*at*/, size_t /*bytes*/) noexcept override {}

  void* reserve(size_t bytes) override {
    const Guard guard(lock_);
    uintptr_t start = kRealAddressesEnd;
    for (const auto& [address, size] : reserved_) {
      if (address - start >= bytes) break;
      start = round_up(address + size, kHugePage);
    }
    if (bytes > kDryAddressesEnd - start) {
      fail(PK_ERROR_OUT_OF_MEMORY, "Dry pools have only %s of addresses.",
           describe_bytes(kDryAddressesEnd - kRealAddressesEnd).c_str());
    }
    reserved_.emplace(start, bytes);
    return pointer_to(start);
  }

  void unreserve(void* base, size_t /*bytes*/) noexcept override {
    const Guard guard(lock_);
    reserved_.erase(address_of(base));
  }

 private:
  Lock lock_;
  std::map<uintptr_t, size_t> reserved_;
};

class HostPages final : public AddressPages {
 public:
  // As with malloc, only a request that could never be met is refused.
  size_t available() override { return total_; }
  void* reserve(size_t bytes) override { return reserve_host(bytes); }
  void unreserve(void* base, size_t bytes) noexcept override { unmap_host(base, bytes); }
  void open(void* at, size_t bytes, uint64_t /*peers*/) override { commit_host(at, bytes); }
  void unmap(void* at, size_t bytes) noexcept override { decommit_host(at, bytes); }

 private:
  size_t total_ = physical_memory();
};

}  // namespace

Pages& host_pages() { return immortal<HostPages>(); }
Pages& dry_pages() { return immortal<DryPages>(); }

}  // namespace pk
