// differential SEED...
//
// Runs a random program of CUDA calls for each seed, and prints every code and a hash of every
// result. It has no races, so the output is the same whoever makes the copies.
#include <cuda_runtime.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <thread>
#include <vector>

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kRoom = 24 * kMiB;
constexpr int kSteps = 150;

__device__ char symbol[8 * kMiB];

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void stall(uint64_t at_most, const volatile int* released) {
  const uint64_t start = nanoseconds();
  while (nanoseconds() - start < at_most && (released == nullptr || *released == 0)) {
  }
}

__global__ void mix(uint32_t* words, uint32_t salt) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  words[i] = words[i] * 2654435761U + salt + static_cast<uint32_t>(i);
}

uint64_t hash(const char* bytes, size_t size) {
  uint64_t sum = 0;
  for (size_t at = 0; at < size; at += 8) {
    uint64_t word = 0;
    std::memcpy(&word, bytes + at, 8);
    sum = (sum ^ word) * 0x9E3779B97F4A7C15 + (sum >> 31);
  }
  return sum;
}

char* pages() {
  return static_cast<char*>(
      mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

class Actor {
 public:
  // Some calls would change other threads' codes, so only one that is alone makes them.
  Actor(uint64_t seed, bool alone) : random_(seed), alone_(alone) {
    cudaMalloc(&device_[0], kRoom);
    cudaMallocAsync(&device_[1], kRoom, nullptr);
    cudaMallocHost(&pinned_, kRoom);
    cudaHostRegister(part_pinned_ + 8 * kMiB, 4 * kMiB, cudaHostRegisterDefault);
    cudaStreamCreate(&streams_[2]);
    cudaStreamCreateWithFlags(&streams_[3], cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&captured_, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
    for (char* memory : device_) cudaMemset(memory, 1, kRoom);
    for (char* memory : {pageable_, pinned_, part_pinned_}) scribble(memory, kRoom);
    note("start", cudaDeviceSynchronize());
  }

  std::string run() {
    for (int step = 0; step < kSteps; ++step) {
      switch (below(12)) {
        case 0:
        case 1:
        case 2:
          kernel();
          break;
        case 3:
        case 4:
        case 5:
        case 6:
          linear();
          break;
        case 7:
        case 8:
          pitched();
          break;
        case 9:
          bad_call();
          break;
        case 10:
          capture();
          break;
        default:
          alone_ ? symbols() : linear();
      }
    }
    note("end", cudaStreamSynchronize(last_));
    for (char* memory : device_) {
      note("final", cudaMemcpy(pinned_, memory, kRoom, cudaMemcpyDefault));
      note("bytes", hash(pinned_, kRoom));
    }
    return log_;
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  char* some_device() { return device_[below(2)]; }
  size_t some_size() { return below(5) == 0 ? below(2 * kMiB) : 2 * kMiB - 8 + below(14 * kMiB); }

  void note(const char* what, uint64_t value) {
    log_ += std::string(what) + " " + std::to_string(value) + "\n";
  }

  void scribble(char* memory, size_t size) {
    uint64_t word = random_();
    for (size_t at = 0; at + 8 <= size; at += 8)
      std::memcpy(memory + at, &(word += word >> 7 | 1), 8);
  }

  // Where the legacy stream orders the two by itself, we rely on that.
  cudaStream_t follow(cudaStream_t next) {
    const bool implicit = (last_ == cudaStreamLegacy || next == cudaStreamLegacy) &&
                          last_ != streams_[3] && next != streams_[3];
    if (next != last_ && !implicit) {
      cudaEventRecord(event_, last_);
      cudaStreamWaitEvent(next, event_);
    }
    return last_ = next;
  }

  // For a call that takes no stream, it is the default one.
  cudaStream_t next_stream(bool async) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    const cudaStream_t implied = cudaStreamPerThread;
#else
    const cudaStream_t implied = cudaStreamLegacy;
#endif
    const cudaStream_t stream = follow(async ? streams_[below(4)] : implied);
    return stream == implied && below(2) == 0 ? nullptr : stream;
  }

  void launch_mix(char* memory, cudaStream_t stream) {
    mix<<<kRoom / 4 / 256, 256, 0, stream>>>(reinterpret_cast<uint32_t*>(memory), random_());
  }

  void kernel() {
    const cudaStream_t stream = next_stream(true);
    if (below(2) == 0) stall<<<1, 1, 0, stream>>>(below(3'000'000), nullptr);
    launch_mix(some_device(), stream);
    note("kernel", cudaGetLastError());
  }

  // Pageable memory is the program's again as soon as the call returns.
  void after_copy(const char* what, cudaError_t code, char* host, bool upload, bool must_wait) {
    note(what, code);
    note("last error", cudaGetLastError());
    if (must_wait) note("wait", cudaStreamSynchronize(last_));
    upload ? scribble(host, kRoom) : note("bytes", hash(host, kRoom));
  }

  void linear() {
    const bool upload = below(2) == 0, async = below(2) == 0;
    const size_t size = some_size(), choice = below(8);
    char* host = choice == 0 ? pinned_ : (choice == 1 ? part_pinned_ : pageable_);
    char* there = some_device() + below(kRoom - size);
    char* here = host + below(kRoom - size);
    const auto named = upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    const auto kind = below(2) == 0 ? named : cudaMemcpyDefault;
    char *dst = upload ? there : here, *src = upload ? here : there;
    const cudaStream_t stream = next_stream(async);
    const cudaError_t code =
        async ? cudaMemcpyAsync(dst, src, size, kind, stream) : cudaMemcpy(dst, src, size, kind);
    after_copy(upload ? "up" : "down", code, host, upload, host != pageable_);
  }

  void pitched() {
    const bool upload = below(2) == 0, async = below(2) == 0;
    const size_t width = below(3) == 0 ? 64 + below(4000) : 4096 + below(30000);
    const size_t depth = below(2) == 0 ? 1 : 2 + below(6);
    const size_t height = (2 * kMiB + below(4 * kMiB)) / width / depth + 1;
    const auto side = [&](char* memory, cudaPitchedPtr& pointer, cudaPos& place) {
      const size_t gap = below(2) * below(width), spare_rows = gap == 0 ? 0 : below(3);
      pointer = make_cudaPitchedPtr(memory + below(999), width + gap, width, height + spare_rows);
      place = make_cudaPos(below(gap + 1), below(spare_rows + 1), depth > 1 ? below(2) : 0);
    };
    cudaMemcpy3DParms call{};
    side(upload ? pageable_ : some_device(), call.srcPtr, call.srcPos);
    side(upload ? some_device() : pageable_, call.dstPtr, call.dstPos);
    call.extent = make_cudaExtent(width, height, depth);
    call.kind = upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    if (below(2) == 0) call.kind = cudaMemcpyDefault;
    const cudaStream_t stream = next_stream(async);
    const auto &to = call.dstPtr, &from = call.srcPtr;
    cudaError_t code;
    if (depth > 1) {
      code = async ? cudaMemcpy3DAsync(&call, stream) : cudaMemcpy3D(&call);
    } else if (async) {
      code = cudaMemcpy2DAsync(to.ptr, to.pitch, from.ptr, from.pitch, width, height, call.kind,
                               stream);
    } else {
      code = cudaMemcpy2D(to.ptr, to.pitch, from.ptr, from.pitch, width, height, call.kind);
    }
    after_copy(upload ? "rows up" : "rows down", code, pageable_, upload, false);
  }

  cudaError_t some_bad_call(size_t size, cudaStream_t stream) {
    constexpr auto up = cudaMemcpyHostToDevice, down = cudaMemcpyDeviceToHost;
    char* last_page = device_[0] + kRoom - 4096;
    switch (below(8)) {
      case 0:
        return cudaMemcpyAsync(last_page, pageable_, size, up, stream);
      case 1:
        return cudaMemcpyAsync(pageable_, last_page, size, down, stream);
      case 2:
        return cudaMemcpyAsync(nullptr, pageable_, size, up, stream);
      case 3:
        return cudaMemcpyAsync(device_[0], nullptr, size, up, stream);
      case 4:
        return cudaMemcpyAsync(device_[0], pageable_, size, down, stream);
      case 5:
        return cudaMemcpyAsync(pageable_, device_[0], size, up, stream);
      case 6:
        return cudaMemcpy2DAsync(device_[0], 8000, pageable_, 8192, 8192, 512, up, stream);
      default:
        return cudaMemcpy2DAsync(last_page, 8192, pageable_, 8192, 8192, 512, up, stream);
    }
  }

  void bad_call() {
    const size_t size = 2 * kMiB + below(8 * kMiB);
    after_copy("bad", some_bad_call(size, next_stream(true)), pageable_, false, true);
  }

  // A copy in the graph reads its source at the launch. One beside the capture must not spoil it.
  void capture() {
    note("before", cudaStreamSynchronize(last_));
    const auto mode = alone_ ? cudaStreamCaptureMode(below(3)) : cudaStreamCaptureModeThreadLocal;
    note("begin", cudaStreamBeginCapture(captured_, mode));
    note("captured",
         cudaMemcpyAsync(device_[0], pageable_, some_size(), cudaMemcpyDefault, captured_));
    launch_mix(device_[0], captured_);
    if (below(2) == 0) linear();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    note("finish", cudaStreamEndCapture(captured_, &graph));
    scribble(pageable_, kRoom);
    if (graph != nullptr && cudaGraphInstantiate(&ready, graph) == cudaSuccess) {
      note("launch", cudaGraphLaunch(ready, next_stream(true)));
      note("wait", cudaStreamSynchronize(last_));
    }
    note("last error", cudaGetLastError());
  }

  void symbols() {
    next_stream(false);
    const size_t size = 2 * kMiB + below(7 * kMiB), offset = below(kMiB);
    after_copy("to symbol", cudaMemcpyToSymbol(symbol, pageable_, size, offset), pageable_, true,
               false);
    after_copy("symbol", cudaMemcpyFromSymbol(pageable_, symbol, sizeof symbol), pageable_, false,
               false);
  }

  std::mt19937_64 random_;
  bool alone_;
  std::string log_;
  char* device_[2] = {};
  char* pageable_ = pages();
  char* part_pinned_ = pages();
  char* pinned_ = nullptr;
  cudaStream_t streams_[4] = {cudaStreamLegacy, cudaStreamPerThread};
  cudaStream_t captured_ = nullptr;
  cudaStream_t last_ = cudaStreamLegacy;
  cudaEvent_t event_ = nullptr;
};

// A program that releases its stream only after the call would hang wherever this prints "blocks".
void copy_behind_held_streams() {
  constexpr auto kPatience = std::chrono::milliseconds(200);
  char *device = nullptr, *host = pages();
  int* released = nullptr;
  cudaStream_t stream = nullptr;
  cudaMalloc(&device, kRoom);
  cudaMallocHost(&released, sizeof *released);
  cudaStreamCreate(&stream);
  for (const size_t size : {2 * kMiB, 5 * kMiB, kRoom}) {
    for (const cudaStream_t held : {stream, cudaStreamLegacy}) {
      *released = 0;
      stall<<<1, 1, 0, held>>>(std::chrono::nanoseconds(2 * kPatience).count(), released);
      const auto start = std::chrono::steady_clock::now();
      const cudaError_t code = cudaMemcpyAsync(device, host, size, cudaMemcpyDefault, stream);
      const bool blocked = std::chrono::steady_clock::now() - start > kPatience;
      *released = 1;
      std::printf("held %zu: %d %s\n", size, code, blocked ? "blocks" : "returns");
      cudaDeviceSynchronize();
    }
  }
}

void copy_across_resets() {
  char *host = pages(), *back = pages(), *device = nullptr;
  for (int life = 1; life <= 2; ++life) {
    cudaDeviceReset();
    std::memset(host, life, kRoom);
    cudaMalloc(&device, kRoom);
    const cudaError_t up = cudaMemcpy(device, host, kRoom, cudaMemcpyHostToDevice);
    const cudaError_t down = cudaMemcpy(back, device, kRoom, cudaMemcpyDeviceToHost);
    cudaFree(device);
    const cudaError_t freed = cudaMemcpy(device, host, kRoom, cudaMemcpyHostToDevice);
    std::printf("reset %d %d %d %d\n", up, down, freed, std::memcmp(host, back, kRoom));
  }
}

int main(int count, char** arguments) {
  for (int i = 1; i < count; ++i) {
    const uint64_t seed = std::strtoull(arguments[i], nullptr, 10);
    std::vector<Actor> actors;
    const size_t threads = seed % 2 == 0 ? 1 : 4;
    for (size_t t = 0; t < threads; ++t) actors.emplace_back(seed * 16 + t, threads == 1);
    std::vector<std::string> logs(threads);
    std::vector<std::thread> running;
    for (size_t t = 0; t < threads; ++t)
      running.emplace_back([&, t] { logs[t] = actors[t].run(); });
    for (std::thread& thread : running) thread.join();
    for (const std::string& log : logs) std::printf("seed %s\n%s", arguments[i], log.c_str());
  }
  copy_behind_held_streams();
  copy_across_resets();
}
