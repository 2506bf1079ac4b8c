// Makes a list of C calls again and again, at the same cost whoever's functions they are.
// benchmarks/sweep/from_c.py mirrors the type.
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>

#include "bench/export.h"

namespace pk::bench {

// On x86-64 and AArch64, a function of up to eight integers and pointers can be called as this.
using Word = uint64_t;
using AnyFunction = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word);

struct Call {
  AnyFunction function;
  std::array<Word, 8> arguments;
  Word indirect;  // a bit for each argument that is the address of the value to pass
  Word* result;   // where the result goes; null if it is a status, which must be 0
};

// Returns the first nonzero status.
PK_BENCH_EXPORT int pk_bench_repeat_calls(const Call* calls, size_t count, size_t repeats) {
  for (size_t repeat = 0; repeat < repeats; ++repeat) {
    for (const Call& call : std::span(calls, count)) {
      std::array<Word, 8> arguments = call.arguments;
      for (size_t i = 0; call.indirect >> i != 0; ++i) {
        if ((call.indirect >> i & 1) != 0) arguments[i] = *reinterpret_cast<Word*>(arguments[i]);
      }
      const Word result = std::apply(call.function, arguments);
      if (call.result != nullptr) {
        *call.result = result;
      } else if (const auto status = static_cast<int>(result)) {
        return status;
      }
    }
  }
  return 0;
}

}  // namespace pk::bench
