// The kernels' entry points. `make ptx` compiles this to kernels.ptx, which the library embeds.
#include "kernels/threads.h"

namespace pk::kernels {

struct GlobalMemory {
  template <class T>
  __device__ static T* at(uint64_t address) {
    return static_cast<T*>(__cvta_global_to_generic(address));
  }
  template <class T>
  __device__ T load(uint64_t address) const {
    return *at<T>(address);
  }
  template <class T>
  __device__ void store(uint64_t address, T value) const {
    *at<T>(address) = value;
  }
  __device__ uint32_t fetch_or(uint64_t address, uint32_t bits) const {
    return atomicOr(at<uint32_t>(address), bits);
  }
};

template <class Work, class Arguments>
__device__ __forceinline__ void run(const Arguments& arguments) {
  GlobalMemory memory;
  if constexpr (requires { typename Work::Shared; }) {
    __shared__ typename Work::Shared shared;
    const auto tile = Work::find(arguments, blockIdx.x, memory);
    Work::load(arguments, tile, threadIdx.x, shared, memory);
    __syncthreads();
    Work::store(arguments, tile, threadIdx.x, shared, memory);
  } else {
    Work::run(arguments, {blockIdx.x, threadIdx.x}, memory);
  }
}

#define PK_DEFINE(name, Arguments, Work)                                 \
  extern "C" __global__ __launch_bounds__(kBlockThreads) void pk_##name( \
      const Arguments arguments) {                                       \
    run<Work>(arguments);                                                \
  }
PK_KERNELS(PK_DEFINE)

}  // namespace pk::kernels
