// Pins memory in every way, rightly and wrongly, and prints all that a program can find out about
// it. The output is the same with the preload library as without.
#include <cuda.h>
#include <cuda_runtime.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kLarge = 40 * kMiB;

// Prints the call and its code, and what that leaves for cudaGetLastError.
#define SHOW(...)                                               \
  do {                                                          \
    const int code = (__VA_ARGS__);                             \
    std::printf("%s: %d", #__VA_ARGS__, code);                  \
    std::printf(" %d\n", static_cast<int>(cudaGetLastError())); \
  } while (false)

__global__ void add_one(char* byte, long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  ++*byte;
}

char* pages(int sharing, int file = -1) {
  const int flags = sharing | (file < 0 ? MAP_ANONYMOUS : 0);
  return static_cast<char*>(mmap(nullptr, kLarge, PROT_READ | PROT_WRITE, flags, file, 0));
}

// The permissions of the mapping around an address, or "none".
std::string modes_at(const void* pointer) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    void *from = nullptr, *to = nullptr;
    char modes[5] = "";
    std::sscanf(line.c_str(), "%p-%p %4s", &from, &to, modes);
    if (from <= pointer && pointer < to) return modes;
  }
  return "none";
}

void show_attributes(char* memory) {
  static const auto attribute = [] {
    void* found = nullptr;
    cudaGetDriverEntryPointByVersion("cuPointerGetAttribute", &found, 12000, cudaEnableDefault);
    return reinterpret_cast<CUresult (*)(void*, CUpointer_attribute, char*)>(found);
  }();
  for (const auto name : {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                          CU_POINTER_ATTRIBUTE_MAPPED, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS}) {
    uint64_t value = 0;
    const int code = attribute(&value, name, memory + 1);
    std::printf("attribute %d: %d %zu\n", name, code, value);
  }
  char *start = nullptr, *on_device = nullptr;
  unsigned flags = 99;
  int policy = -1;
  SHOW(attribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, memory + 1));
  SHOW(cudaHostGetFlags(&flags, memory));
  SHOW(cudaHostGetDevicePointer(&on_device, memory, 0));
  syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, memory, long{MPOL_F_ADDR});
  std::printf("flags %u, start %d, one address %d, policy %d, modes %s\n", flags, start == memory,
              on_device == memory, policy, modes_at(memory).c_str());
}

// A kernel, the host and a forked child each add one to the last byte.
void show_contents(char* memory, size_t bytes) {
  char *last = memory + bytes - 1, *on_device = nullptr;
  std::printf("zeros %td\n", std::count(memory, memory + bytes, 0));
  if (cudaHostGetDevicePointer(&on_device, last, 0) == cudaSuccess) add_one<<<1, 1>>>(on_device, 0);
  SHOW(cudaDeviceSynchronize());
  ++*last;
  std::fflush(stdout);
  if (fork() == 0) _exit(++*last);
  int status = 0;
  wait(&status);
  std::printf("child %#x, parent %d\n", status & ~0x80, *last);
}

void allocate_with_each_flag() {
  for (const size_t bytes : {kMiB, 4 * kMiB + 5, kLarge}) {
    for (const unsigned flags : {0U, 1U, 2U, 3U, 4U}) {
      if (flags == cudaHostAllocWriteCombined && bytes == kLarge) continue;  // slow to read
      char* memory = nullptr;
      SHOW(cudaHostAlloc(&memory, bytes, flags));
      show_attributes(memory);
      show_contents(memory, bytes);
      SHOW(cudaHostRegister(memory, bytes, 0));
      SHOW(cudaHostUnregister(memory));
      SHOW(cudaFreeHost(memory + 4096));
      SHOW(cudaFreeHost(memory));
      std::printf("freed: %s\n", modes_at(memory).c_str());
      SHOW(cudaFreeHost(memory));
    }
  }
  void* memory = nullptr;
  SHOW(cudaHostAlloc(nullptr, kLarge, 0));
  SHOW(cudaHostAlloc(&memory, kLarge, 64));
  SHOW(cudaHostAlloc(&memory, size_t{1} << 60, 0));
}

void register_each_kind() {
  const int file = open("mapped", O_RDWR | O_CREAT | O_TRUNC, 0600);
  SHOW(ftruncate(file, kLarge));
  for (char* memory :
       {pages(MAP_PRIVATE), pages(MAP_SHARED), pages(MAP_PRIVATE, file), pages(MAP_SHARED, file)}) {
    memory[kLarge / 3] = 7;
    SHOW(cudaHostRegister(memory + 5, kLarge - 5, cudaHostRegisterMapped));
    show_attributes(memory + 5);
    show_contents(memory + 5, kLarge - 5);
    SHOW(cudaHostRegister(memory, kLarge, 0));
    SHOW(cudaFreeHost(memory + 5));
    SHOW(cudaHostUnregister(memory + 5));
  }
  char *read_only = pages(MAP_PRIVATE), *holed = pages(MAP_PRIVATE);
  mprotect(read_only, kLarge, PROT_READ);
  munmap(holed + kLarge / 2, 4096);
  SHOW(cudaHostRegister(holed, kLarge, 0));
  SHOW(cudaHostRegister(holed, kLarge / 2, 64));
  SHOW(cudaHostRegister(read_only, kLarge, 0));
  SHOW(cudaHostRegister(read_only, kLarge, cudaHostRegisterReadOnly));
  show_attributes(read_only);
  SHOW(cudaHostUnregister(read_only));
}

void free_behind_a_kernel_and_pin_in_a_capture() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  char* memory = nullptr;
  SHOW(cudaMallocHost(&memory, kLarge));
  add_one<<<1, 1, 0, stream>>>(memory, 200'000'000);
  SHOW(cudaFreeHost(memory));
  SHOW(cudaStreamQuery(stream));
  for (const auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed}) {
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(stream, mode);
    SHOW(cudaMallocHost(&memory, kLarge));
    SHOW(cudaHostRegister(pages(MAP_PRIVATE), kLarge, 0));
    SHOW(cudaStreamEndCapture(stream, &graph));
  }
}

void allocate_on_threads_and_across_a_reset() {
  std::vector<char*> blocks(4);
  std::vector<std::thread> threads;
  for (char*& block : blocks) threads.emplace_back([&block] { cudaMallocHost(&block, kLarge); });
  for (std::thread& thread : threads) thread.join();
  for (char* block : blocks) show_contents(block, kLarge);
  SHOW(cudaDeviceReset());
  std::printf("after the reset, shared: %d\n", modes_at(blocks[0]) == "rw-s");
  SHOW(cudaMallocHost(&blocks[0], kLarge));
  show_contents(blocks[0], kLarge);
}

int main() {
  SHOW(cudaFree(nullptr));
  allocate_with_each_flag();
  register_each_kind();
  free_behind_a_kernel_and_pin_in_a_capture();
  allocate_on_threads_and_across_a_reset();
}
