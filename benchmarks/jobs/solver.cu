// A solver as people write them, which knows nothing of pykernels. Each step uploads 2 MiB of
// sources and runs a few kernels, and every hundredth step downloads the field.
//
// Usage: solver DEVICE. It prints the loop's seconds, its CPU seconds and a digest of the fields.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

constexpr int kWidth = 1024, kHeight = 512, kCells = kWidth * kHeight;
constexpr size_t kBytes = kCells * sizeof(float);
constexpr int kSteps = 2000, kSweeps = 8, kStepsPerSnapshot = 100, kSources = 64;

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

__global__ void relax(float* next, const float* field, const float* source) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float around = field[(i + 1) % kCells] + field[(i + kCells - 1) % kCells] +
                       field[(i + kWidth) % kCells] + field[(i + kCells - kWidth) % kCells];
  next[i] = 0.25f * around + source[i];
}

int main(int argc, char** argv) {
  check(cudaSetDevice(argc > 1 ? std::atoi(argv[1]) : 0));
  std::vector<float> sources(size_t{kSources} * kCells);
  std::minstd_rand random;
  for (float& value : sources) value = static_cast<float>(random()) / random.max() - 0.5f;
  std::vector<float> snapshots(size_t{kSteps / kStepsPerSnapshot} * kCells);

  float *field, *next, *source;
  for (float** array : {&field, &next, &source}) {
    check(cudaMalloc(array, kBytes));
    check(cudaMemset(*array, 0, kBytes));
  }
  const auto step = [&](int number) {
    const float* values = &sources[static_cast<size_t>(number % kSources) * kCells];
    check(cudaMemcpy(source, values, kBytes, cudaMemcpyHostToDevice));
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      relax<<<kCells / 256, 256>>>(next, field, source);
      std::swap(next, field);
    }
    check(cudaGetLastError());
    if (number % kStepsPerSnapshot == 0) {
      float* snapshot = &snapshots[static_cast<size_t>(number / kStepsPerSnapshot) * kCells];
      check(cudaMemcpy(snapshot, field, kBytes, cudaMemcpyDeviceToHost));
    }
  };

  step(0);  // loads the kernel, and whatever else the first copies need
  const std::clock_t cpu_start = std::clock();
  const auto start = std::chrono::steady_clock::now();
  for (int number = 1; number < kSteps; ++number) step(number);
  check(cudaDeviceSynchronize());
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;

  const std::string_view bytes(reinterpret_cast<const char*>(snapshots.data()),
                               snapshots.size() * sizeof(float));
  std::printf("%f %f %zx\n", seconds.count(), cpu_seconds, std::hash<std::string_view>{}(bytes));
  return 0;
}
