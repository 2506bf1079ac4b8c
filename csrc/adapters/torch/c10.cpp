#include "c10.h"

#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <typeinfo>

// torch passes std::string and std::function across the boundary.
#if !defined(__GLIBCXX__) || !_GLIBCXX_USE_CXX11_ABI
#error "The torch adapter needs libstdc++ with its C++11 ABI, as torch's wheels have."
#endif

namespace pk::torch {
namespace {

// The layouts of c10::SourceLocation and c10::cuda::CUDAStream.
struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};

struct Stream {
  int8_t device_type;
  int8_t device;
  int64_t id;
};

// No symbol tells the size of c10::Error. It is 128 bytes in torch 2.11.
constexpr size_t kRoomForError = 1024;

struct Symbols {
  std::type_info* out_of_memory_type;
  void (*construct_error)(void* self, SourceLocation, std::string);
  Stream (*current_stream)(int8_t device);
  pk_stream (*stream_handle)(const Stream* self);
  void* (*blas_workspaces)();
  void* (*blas_lt_workspaces)();
};

constinit Symbols symbols{};

template <class Pointer>
void find(void* library, const char* name, Pointer& out) {
  out = reinterpret_cast<Pointer>(dlsym(library, name));
}

// The first virtual function of any std::exception is its destructor.
void destroy_error(void* error) { static_cast<std::exception*>(error)->~exception(); }

}  // namespace

void bind(void* library) {
  find(library, "_ZTIN3c1016OutOfMemoryErrorE", symbols.out_of_memory_type);
  find(library,
       "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
       symbols.construct_error);
  find(library, "_ZN3c104cuda20getCurrentCUDAStreamEa", symbols.current_stream);
  find(library, "_ZNK3c104cuda10CUDAStream6streamEv", symbols.stream_handle);
  find(library, "_ZN2at4cuda33cublas_handle_stream_to_workspaceEv", symbols.blas_workspaces);
  find(library, "_ZN2at4cuda35cublaslt_handle_stream_to_workspaceEv", symbols.blas_lt_workspaces);
}

// c10::OutOfMemoryError adds nothing to c10::Error, and has no constructor of its own to call.
// Handlers match the type that is named in the throw.
void throw_out_of_memory(const std::string& message) {
  if (symbols.out_of_memory_type == nullptr || symbols.construct_error == nullptr) {
    throw std::runtime_error(message);
  }
  void* error = abi::__cxa_allocate_exception(kRoomForError);
  try {
    symbols.construct_error(error, {"pk_torch_alloc", "pykernels", 0}, message);
  } catch (...) {
    abi::__cxa_free_exception(error);
    throw;
  }
  abi::__cxa_throw(error, symbols.out_of_memory_type, destroy_error);
}

pk_stream current_lasting_stream(int device) {
  if (symbols.current_stream == nullptr || symbols.stream_handle == nullptr) return nullptr;
  const Stream stream = symbols.current_stream(static_cast<int8_t>(device));
  pk_stream handle = symbols.stream_handle(&stream);
  // The id of an external stream is its handle.
  return stream.id != reinterpret_cast<intptr_t>(handle) ? handle : nullptr;
}

std::array<void*, 2> blas_workspace_maps() {
  const auto ask = [](void* (*get)()) { return get != nullptr ? get() : nullptr; };
  return {ask(symbols.blas_workspaces), ask(symbols.blas_lt_workspaces)};
}

}  // namespace pk::torch
