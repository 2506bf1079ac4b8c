#include "backend/host_pages.h"

#include "base/bytes.h"
#include "base/host_memory.h"
#include "base/lock.h"

namespace pk {
namespace {

class DryPages : public Pages {
 public:
  virtual ~DryPages() = default;

  size_t available() override { return kMaxBytes; }
  void* reserve(size_t bytes) override { return reserve_host(bytes); }
  void unreserve(void* base, size_t bytes) noexcept override { unmap_host(base, bytes); }
  PageHandle create_page(size_t /*bytes*/, bool /*rdma*/) override { return 0; }
  void release(PageHandle /*page*/) noexcept override {}
  void map(void* /*at*/, size_t /*bytes*/, PageHandle /*page*/) override {}
  void open(void* /*at*/, size_t /*bytes*/, uint64_t /*peers*/) override {}
  void unmap(void* /*at*/, size_t /*bytes*/) noexcept override {}
};

class HostPages final : public DryPages {
 public:
  // As with malloc, only a request that could never be met is refused.
  size_t available() override { return total_; }
  void open(void* at, size_t bytes, uint64_t /*peers*/) override { commit_host(at, bytes); }
  void unmap(void* at, size_t bytes) noexcept override { decommit_host(at, bytes); }

 private:
  size_t total_ = physical_memory();
};

}  // namespace

Pages& host_pages() { return immortal<HostPages>(); }
Pages& dry_pages() { return immortal<DryPages>(); }

}  // namespace pk
