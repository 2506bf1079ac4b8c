// Device pages, through CUDA's virtual memory management.
#include <vector>

#include "backend/cuda/cuda_context.h"
#include "backend/cuda/scopes.h"
#include "base/bytes.h"
#include "base/lock.h"

namespace pk {

CudaContext::DevicePages::DevicePages(CudaContext& context) : context_(context), cu_(context.cu_) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = context.device();
  size_t granularity = 0;
  supported_ = context.has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
               cu_.page_granularity(&granularity, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM) ==
                   CUDA_SUCCESS &&
               granularity > 0 && kHugePage % granularity == 0;
}

// Pages belong to no context, so they are given back even after a reset.
template <class Call>
void CudaContext::DevicePages::give_back(Call call) noexcept {
  if (context_.alive()) {
    context_.if_alive(call);
  } else if (context_.generation_ == fork_generation()) {
    call();
  }
}

size_t CudaContext::DevicePages::available() {
  const Relaxed scope(context_);
  size_t free = 0;
  size_t total = 0;
  check(cu_.memory_info(&free, &total), "read the device's memory");
  return free_device_bytes(free, context_.has(CU_DEVICE_ATTRIBUTE_INTEGRATED));
}

void* CudaContext::DevicePages::reserve(size_t bytes) {
  const Relaxed scope(context_);
  CUdeviceptr base = 0;
  check(cu_.address_reserve(&base, bytes, kHugePage, 0, 0), "reserve device addresses");
  return pointer_to(base);
}

void CudaContext::DevicePages::unreserve(void* base, size_t bytes) noexcept {
  give_back([&] { cu_.address_free(address_of(base), bytes); });
}

bool CudaContext::DevicePages::reports_rdma() {
  return context_.has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
}

PageHandle CudaContext::DevicePages::create_page(size_t bytes, bool rdma) {
  CUmemAllocationProp properties = properties_;
  properties.allocFlags.gpuDirectRDMACapable = rdma ? 1 : 0;
  const Relaxed scope(context_);
  CUmemGenericAllocationHandle page = 0;
  check(cu_.page_create(&page, bytes, &properties, 0), "allocate device memory");
  return page;
}

void CudaContext::DevicePages::release(PageHandle page) noexcept {
  give_back([&] { cu_.page_release(page); });
}

void CudaContext::DevicePages::map(void* at, size_t bytes, PageHandle page) {
  const Relaxed scope(context_);
  check(cu_.page_map(address_of(at), bytes, 0, page, 0), "map device memory");
}

void CudaContext::DevicePages::open(void* at, size_t bytes, uint64_t peers) {
  std::vector<CUmemAccessDesc> access;
  for (int device = 0; device < kMaxDevices; ++device) {
    if (device != context_.device() && ((peers >> device) & 1U) == 0) continue;
    CUmemAccessDesc& entry = access.emplace_back();
    entry.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    entry.location.id = device;
    entry.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  }
  const Relaxed scope(context_);
  check(cu_.page_access(address_of(at), bytes, access.data(), access.size()), "open device memory");
}

void CudaContext::DevicePages::unmap(void* at, size_t bytes) noexcept {
  give_back([&] { cu_.page_unmap(address_of(at), bytes); });
}

}  // namespace pk
