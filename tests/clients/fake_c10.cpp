// The symbols of torch that its adapter looks for, and callers that catch what it throws.
#include <cstdint>
#include <functional>
#include <map>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

namespace c10 {

struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};

class Error : public std::exception {
 public:
  Error(SourceLocation, std::string message);
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

Error::Error(SourceLocation, std::string message) : message_(std::move(message)) {}

class OutOfMemoryError : public Error {
  using Error::Error;
};

namespace cuda {

struct CUDAStream {
  int8_t device_type;
  int8_t device;
  int64_t id;
  void* stream() const;
};

static thread_local void* current_handle;
static thread_local int64_t current_id;

void* CUDAStream::stream() const { return current_handle; }
CUDAStream getCurrentCUDAStream(int8_t device) { return {1, device, current_id}; }

}  // namespace cuda
}  // namespace c10

namespace at::cuda {

struct Workspace {
  void* data;
  void* rest[4];
};

struct WorkspaceMapWithMutex {
  std::map<std::tuple<void*, void*>, Workspace> map;
  std::shared_mutex mutex;
};

WorkspaceMapWithMutex& cublas_handle_stream_to_workspace() {
  static WorkspaceMapWithMutex instance;
  return instance;
}

WorkspaceMapWithMutex& cublaslt_handle_stream_to_workspace() {
  static WorkspaceMapWithMutex instance;
  return instance;
}

}  // namespace at::cuda

using PoolId = std::pair<unsigned long long, unsigned long long>;

static thread_local std::string failure;

extern "C" {

const char* fake_failure() { return failure.c_str(); }

void* fake_alloc(void* (*alloc)(size_t, int, void*), size_t bytes, int device, void* stream,
                 bool external) {
  c10::cuda::current_handle = stream;
  c10::cuda::current_id = external || !stream ? reinterpret_cast<intptr_t>(stream) : 3;
  failure.clear();
  try {
    return alloc(bytes, device, stream);
  } catch (const c10::OutOfMemoryError& error) {
    failure = std::string("OutOfMemoryError: ") + error.what();
  } catch (const std::runtime_error& error) {
    failure = std::string("RuntimeError: ") + error.what();
  }
  return nullptr;
}

void fake_begin(void (*begin)(int, PoolId, std::function<bool(void*)>), unsigned long long pool,
                void* stream, bool (*filter)(void*)) {
  c10::cuda::current_handle = stream;
  c10::cuda::current_id = 3;
  begin(0, {0, pool}, filter);
}

// The workspace that a matmul on the stream uses: the one that torch has, or else `fresh`.
void* fake_matmul(bool lt, void* stream, void* fresh) {
  auto& workspaces = lt ? at::cuda::cublaslt_handle_stream_to_workspace()
                        : at::cuda::cublas_handle_stream_to_workspace();
  const std::tuple<void*, void*> key{&failure, stream};  // each thread has a handle of its own
  return workspaces.map.try_emplace(key, at::cuda::Workspace{fresh, {}}).first->second.data;
}

// Returns how many there were.
size_t fake_clear_workspaces() {
  return std::exchange(at::cuda::cublas_handle_stream_to_workspace().map, {}).size() +
         std::exchange(at::cuda::cublaslt_handle_stream_to_workspace().map, {}).size();
}

void fake_tell(void (*hook)(int, PoolId), unsigned long long pool) { hook(0, {0, pool}); }
}
