// The stand-ins: our functions that a program calls in place of the driver's.
//
// Purpose. A stand-in for a copy function describes the call as a Copy and hands it to take.cpp.
// One for cuGetProcAddress wraps the functions that it finds. pinning.h and timed.h have the other
// kinds. dlsym.cpp and imports.cpp put them in the program's hands; none is exported.
//
// Invariants. A program may reach one entry point through several real functions: the driver's
// export, what cuGetProcAddress gives, another preload's hook. Each gets a stand-in of its own,
// which for the rest of the process passes on to that very one. So a chain of hooks cannot become
// a loop, and two lookups of one function give equal pointers.
//
// Locks. None. A stand-in is claimed by one compare-and-swap on its element of `reals`.
#include "hooks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <type_traits>
#include <utility>

#include "entry_points.h"
#include "loader.h"
#include "pinning.h"
#include "take.h"
#include "timed.h"

namespace pk::preload {

// For each entry point: enough for the three kinds of real function above, and one to spare.
inline constexpr size_t kStandIns = 4;

struct EntryPoint {
  const char* symbol;  // as the driver exports it
  const char* name;    // as cuGetProcAddress knows it
  int version;         // a CUDA version for which cuGetProcAddress gives this signature
  bool per_thread;     // the null stream means the per-thread one, and not the legacy one
  bool only_timed;     // without a report it is left alone
  std::array<void*, kStandIns> (*stand_ins)();
  std::atomic<void*>* reals;  // what each stand-in passes on to, or nullptr while it is unclaimed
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

bool is_wanted(const EntryPoint& entry) { return !entry.only_timed || reporting(); }

template <class Make>
class OriginalCall final : public Original {
 public:
  explicit OriginalCall(Make make) : make_(make) {}
  CUresult make(size_t offset, size_t bytes) const override { return make_(offset, bytes); }

 private:
  Make make_;
};

// `stream` is one argument for an asynchronous call, and none for a synchronous one.
template <bool kPerThread, class Make, class... Stream>
CUresult intercept(Copy copy, Make make, Stream... stream) {
  copy.async = sizeof...(stream) != 0;
  ((copy.stream = stream), ...);
  if (copy.stream == nullptr) copy.stream = kPerThread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  return take_or_pass(copy, OriginalCall(make));
}

// A form is what the entry points of one signature share. Its `call` takes the real function, and
// then that function's arguments.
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
  // A later driver may give a function of a new signature under an old name. So we ask again with
  // the version whose signature we know, and wrap the answer only if it is the same function.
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
    if (meant != nullptr && is_wanted(*meant) &&
        real(name, &known, meant->version, flags, Status()...) == CUDA_SUCCESS && known == *found) {
      *found = wrap(*meant, known);
    }
    return result;
  }
};

using Lookup = ProcAddress<>;
using Lookup2 = ProcAddress<CUdriverProcAddressQueryResult*>;

// The kStandIns functions of one entry point, with the parameters of its form.
template <size_t kId, auto kCall>
struct StandIns;

template <size_t kId, class... Arguments,
          CUresult (*kCall)(CUresult (*)(Arguments...), Arguments...)>
struct StandIns<kId, kCall> {
  template <size_t kSlot>
  static CUresult function(Arguments... arguments) {
    void* real = reals[kId][kSlot].load(std::memory_order_acquire);
    return kCall(reinterpret_cast<CUresult (*)(Arguments...)>(real), arguments...);
  }

  static std::array<void*, kStandIns> all() {
    return []<size_t... kSlots>(std::index_sequence<kSlots...>) {
      return std::array{reinterpret_cast<void*>(function<kSlots>)...};
    }(std::make_index_sequence<kStandIns>());
  }
};

#define PK_IF_true(...) , __VA_ARGS__
#define PK_IF_false(...)
#define PK_ENTRY(symbol, name, version, Form, async, per_thread)                          \
  EntryPoint{#symbol,                                                                     \
             #name,                                                                       \
             version,                                                                     \
             per_thread,                                                                  \
             std::is_base_of_v<OnlyTimed, Form>,                                          \
             StandIns<id_##symbol, &Form::call<per_thread PK_IF_##async(CUstream)>>::all, \
             reals[id_##symbol]},
constexpr std::array kTable{PK_ENTRY_POINTS(PK_ENTRY)};

const EntryPoint& entry_point(size_t id) { return kTable[id]; }

}  // namespace

const EntryPoint* find_entry_point(const char* symbol) {
  // Every import of every library comes through here, and few begin as the driver's names do.
  if (symbol[0] != 'c' || symbol[1] != 'u') return nullptr;
  for (const EntryPoint& entry : kTable) {
    if (same_text(entry.symbol, symbol)) return is_wanted(entry) ? &entry : nullptr;
  }
  return nullptr;
}

void* wrap(const EntryPoint& entry, void* real) {
  note_hooked();
  const auto stand_ins = entry.stand_ins();
  if (std::ranges::find(stand_ins, real) != stand_ins.end()) return real;
  for (size_t slot = 0; slot < kStandIns; ++slot) {
    void* bound = nullptr;
    if (entry.reals[slot].compare_exchange_strong(bound, real) || bound == real)
      return stand_ins[slot];
  }
  return real;
}

}  // namespace pk::preload
