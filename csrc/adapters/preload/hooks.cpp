// A client may reach one entry point through several functions: the driver's export, what a lookup
// gives, another preload's hook. Each gets a stand-in of its own, which passes on to that very one,
// so a chain of hooks cannot become a loop.
#include "hooks.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "entry_points.h"
#include "loader.h"
#include "take.h"

namespace pk::preload {

inline constexpr size_t kStandIns = 4;  // the first is our export

struct EntryPoint {
  const char* symbol;
  const char* name;  // for cuGetProcAddress
  int version;       // likewise, one that gives this signature
  bool per_thread;
  std::array<void*, kStandIns> (*stand_ins)();
  void* (*exported)();
  std::atomic<void*>* reals;
};

namespace {

enum Id : size_t {
#define PK_ID(symbol, ...) id_##symbol,
  PK_ENTRY_POINTS(PK_ID)
#undef PK_ID
      kEntryPoints
};

constinit std::atomic<void*> reals[kEntryPoints][kStandIns]{};

const EntryPoint& entry_point(size_t id);

// RTLD_NEXT misses a driver that a plug-in has loaded for itself. A program that has none yet
// reaches us through a stub of its own, which would now load it.
void* find_next(size_t id) {
  const char* symbol = entry_point(id).symbol;
  void* real = libc_dlsym()(RTLD_NEXT, symbol);
  if (real == nullptr) {
    void* library = loaded_driver() != nullptr ? loaded_driver() : dlopen("libcuda.so.1", RTLD_NOW);
    if (library != nullptr) real = next_dlsym()(library, symbol);
    dlerror();
  }
  note_hooked();
  reals[id][0] = real;
  return real;
}

template <class Make>
class OriginalCall final : public Original {
 public:
  explicit OriginalCall(Make make) : make_(make) {}
  CUresult make(size_t offset, size_t bytes) const override { return make_(offset, bytes); }

 private:
  Make make_;
};

// An asynchronous call has one more argument.
template <bool kPerThread, class Make, class... Stream>
CUresult intercept(Copy copy, Make make, Stream... stream) {
  copy.async = sizeof...(stream) != 0;
  ((copy.stream = stream), ...);
  if (copy.stream == nullptr) copy.stream = kPerThread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  return take_or_pass(copy, OriginalCall(make));
}

// Each form has `call`, which takes the real function and then that function's arguments.
template <class Dst, Side kDst, class Src, Side kSrc>
struct Linear {
  template <bool kPerThread, class... Stream>
  static CUresult call(CUresult (*real)(Dst, Src, size_t, Stream...), Dst dst, Src src,
                       size_t bytes, Stream... stream) {
    if (bytes < kWorthTaking && !reporting()) return real(dst, src, bytes, stream...);
    const Copy copy{.dst = {(uintptr_t)dst, kDst}, .src = {(uintptr_t)src, kSrc}, .width = bytes};
    const auto make = [&](size_t offset, size_t part) {
      const uintptr_t to = copy.dst.address + offset;
      const uintptr_t from = copy.src.address + offset;
      return real((Dst)to, (Src)from, part, stream...);
    };
    return intercept<kPerThread>(copy, make, stream...);
  }
};
using Unified = Linear<CUdeviceptr, Side::either, CUdeviceptr, Side::either>;
using Upload = Linear<CUdeviceptr, Side::device, const void*, Side::host>;
using Download = Linear<void*, Side::host, CUdeviceptr, Side::device>;

template <class Arguments>
struct Pitched {
  template <bool kPerThread, class... Stream>
  static CUresult call(CUresult (*real)(const Arguments*, Stream...), const Arguments* arguments,
                       Stream... stream) {
    const auto make = [&](size_t /*offset*/, size_t /*bytes*/) {
      return real(arguments, stream...);
    };
    return intercept<kPerThread>(copy_of(arguments), make, stream...);
  }
};

using Rows = Pitched<CUDA_MEMCPY2D>;
using Planes = Pitched<CUDA_MEMCPY3D>;

template <class... Status>
struct ProcAddress {
  // Only the very function that a version known to us gives is wrapped, so a later driver's new
  // signatures pass untouched.
  template <bool>
  static CUresult call(CUresult (*real)(const char*, void**, int, cuuint64_t, Status...),
                       const char* name, void** found, int version, cuuint64_t flags,
                       Status... status) {
    const CUresult result = real(name, found, version, flags, status...);
    if (result != CUDA_SUCCESS || name == nullptr || found == nullptr || *found == nullptr)
      return result;
    const EntryPoint* meant = nullptr;
    for (size_t id = 0; id < kEntryPoints; ++id) {
      const EntryPoint& entry = entry_point(id);
      const bool allowed =
          !entry.per_thread || (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
      if (allowed && entry.version <= version && same_text(entry.name, name)) meant = &entry;
    }
    void* known = nullptr;
    if (meant != nullptr &&
        real(name, &known, meant->version, flags, Status()...) == CUDA_SUCCESS && known == *found) {
      *found = wrap(*meant, known);
    }
    return result;
  }
};

using Lookup = ProcAddress<>;
using Lookup2 = ProcAddress<CUdriverProcAddressQueryResult*>;

template <size_t kId, auto kCall>
struct StandIns;

template <size_t kId, class... Arguments,
          CUresult (*kCall)(CUresult (*)(Arguments...), Arguments...)>
struct StandIns<kId, kCall> {
  template <size_t kSlot>
  static CUresult function(Arguments... arguments) {
    void* real = reals[kId][kSlot].load(std::memory_order_acquire);
    if (kSlot == 0 && real == nullptr) {
      real = find_next(kId);
      if (real == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
    }
    return kCall(reinterpret_cast<CUresult (*)(Arguments...)>(real), arguments...);
  }

  static std::array<void*, kStandIns> all() {
    return []<size_t... kSlots>(std::index_sequence<kSlots...>) {
      return std::array{reinterpret_cast<void*>(function<kSlots>)...};
    }(std::make_index_sequence<kStandIns>());
  }
};

}  // namespace

// The exports. Each has a hidden twin, since the address of the public name may be another's.
#define PK_ALL(...) __VA_ARGS__
#define PK_IF_true(...) , __VA_ARGS__
#define PK_IF_false(...)
#define PK_DEFINE(symbol, async, parameters, arguments)                               \
  extern "C" [[gnu::visibility("hidden")]] CUresult ours_##symbol(                    \
      PK_ALL parameters PK_IF_##async(CUstream stream)) {                             \
    return StandInsFor_##symbol::function<0>(PK_ALL arguments PK_IF_##async(stream)); \
  }                                                                                   \
  decltype(ours_##symbol) exported_##symbol asm(#symbol) __attribute__((alias("ours_" #symbol)));
#define PK_EXPAND(macro, ...) macro(__VA_ARGS__)
#define PK_EXPORT(symbol, name, version, Form, async, per_thread)             \
  using StandInsFor_##symbol =                                                \
      StandIns<id_##symbol, &Form::call<per_thread PK_IF_##async(CUstream)>>; \
  PK_EXPAND(PK_DEFINE, symbol, async, PK_FORM_##Form)
PK_ENTRY_POINTS(PK_EXPORT)

namespace {

#define PK_ENTRY(symbol, name, version, Form, async, per_thread)    \
  EntryPoint{#symbol,                                               \
             #name,                                                 \
             version,                                               \
             per_thread,                                            \
             StandInsFor_##symbol::all,                             \
             [] { return reinterpret_cast<void*>(ours_##symbol); }, \
             reals[id_##symbol]},
constexpr std::array kTable{PK_ENTRY_POINTS(PK_ENTRY)};

const EntryPoint& entry_point(size_t id) { return kTable[id]; }

}  // namespace

const EntryPoint* find_entry_point(const char* symbol) {
  for (const EntryPoint& entry : kTable) {
    if (same_text(entry.symbol, symbol)) return &entry;
  }
  return nullptr;
}

void* wrap(const EntryPoint& entry, void* real) {
  note_hooked();
  const auto stand_ins = entry.stand_ins();
  if (real == exported(entry) || std::ranges::find(stand_ins, real) != stand_ins.end()) return real;
  for (size_t slot = 1; slot < kStandIns; ++slot) {
    void* bound = nullptr;
    if (entry.reals[slot].compare_exchange_strong(bound, real) || bound == real)
      return stand_ins[slot];
  }
  return real;
}

void* exported(const EntryPoint& entry) { return entry.exported(); }

}  // namespace pk::preload
