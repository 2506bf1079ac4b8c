// Memory that other processes can map.
#include <fcntl.h>

#include <memory>

#include "backend/cuda/cuda_context.h"
#include "backend/cuda/scopes.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/host_memory.h"

namespace pk {

PageHandle CudaContext::DevicePages::share(File& file, size_t bytes) {
  constexpr auto kByFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  const Relaxed scope(context_);
  CUmemGenericAllocationHandle page = 0;
  if (file) {
    check(cu_.page_import(&page, pointer_to(file.get()), kByFile), "open shared device memory");
    return page;
  }
  CUmemAllocationProp shareable = properties_;
  shareable.allocFlags.gpuDirectRDMACapable = rdma_works() ? 1 : 0;
  shareable.requestedHandleTypes = kByFile;
  check(cu_.page_create(&page, bytes, &shareable, 0), "allocate shareable device memory");
  int descriptor = -1;
  const CUresult exported = cu_.page_export(&descriptor, page, kByFile, 0);
  if (exported != CUDA_SUCCESS) cu_.page_release(page);
  check(exported, "export device memory");
  file = File(descriptor);
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return page;
}

void* CudaContext::map_shared(pk_space space, File& file, size_t bytes) {
  check_alive();
  if (space == PK_PINNED) {
    if (!file) require_pinnable(bytes);
    return register_host(map_shared_host(file, bytes), bytes);
  }
  if (!pages_.supported()) {
    fail(CUDA_ERROR_NOT_SUPPORTED, "Device %d has no virtual memory management to share memory by.",
         device());
  }
  const size_t size = round_up(bytes, kHugePage);
  if (!file && size > pages_.available()) {
    fail(PK_ERROR_OUT_OF_MEMORY, "There is not that much memory free.");
  }
  // A mapping keeps its memory, so the page's handle is needed no longer than this call.
  const auto release = [&](const PageHandle* page) { pages_.release(*page); };
  const PageHandle page = pages_.share(file, size);
  const std::unique_ptr<const PageHandle, decltype(release)> releasing(&page, release);
  void* base = pages_.reserve(size);
  bool mapped = false;
  try {
    pages_.map(base, size, page);
    mapped = true;
    pages_.open(base, size, 0);
  } catch (...) {
    mapped ? unmap_shared(base, bytes) : pages_.unreserve(base, size);
    throw;
  }
  return base;
}

void CudaContext::unmap_shared(void* pointer, size_t bytes) noexcept {
  pages_.unmap(pointer, round_up(bytes, kHugePage));
  pages_.unreserve(pointer, round_up(bytes, kHugePage));
}

}  // namespace pk
