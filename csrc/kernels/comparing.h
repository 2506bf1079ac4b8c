// What one thread of the comparing kernel does. It works on bits, so one body serves every type.
#pragma once

#include "kernels/access.h"

namespace pk::kernels {

struct Compare {
  PK_HOST_DEVICE static bool is_nan(const Encoding& type, uint64_t bits) {
    return type.infinity != 0 && (bits & ~type.sign) > type.infinity;
  }

  // An unsigned number that is ordered as the values are. Both zeros of a float get the same.
  PK_HOST_DEVICE static uint64_t rank(const Encoding& type, uint64_t bits) {
    if (type.is_bool) return bits != 0 ? 1 : 0;
    const uint64_t flipped = bits ^ type.sign;
    return type.infinity != 0 && flipped < type.sign ? type.sign - flipped : flipped;
  }

  PK_HOST_DEVICE static pk_outcome outcome(const Encoding& type, uint64_t bits, uint64_t value) {
    if (is_nan(type, bits) || is_nan(type, value)) return PK_OUTCOME_UNORDERED;
    const uint64_t left = rank(type, bits);
    const uint64_t right = rank(type, value);
    return left < right ? PK_OUTCOME_LESS : (left == right ? PK_OUTCOME_EQUAL : PK_OUTCOME_GREATER);
  }

  template <class Memory>
  PK_HOST_DEVICE static void run(const Comparison& job, Thread thread, Memory& memory) {
    const auto items = Items<kMovesPerThread>::of(thread);
    if (items.first >= job.walk.count) return;
    Addresses at[kMovesPerThread];
    locate(job.walk, items, at, memory);
    uint64_t words[kMovesPerThread];
    visit_word(job.encoding.bytes, [&](auto word) {
      PK_UNROLL
      for (uint32_t i = 0; i < kMovesPerThread; ++i)
        words[i] = memory.template load<decltype(word)>(at[i].src);
    });
    bool any = false;
    PK_UNROLL
    for (uint32_t i = 0; i < kMovesPerThread; ++i) {
      const bool answer = (job.outcomes & outcome(job.encoding, words[i], job.value)) != 0;
      any |= answer;
      if (job.found == 0 && items[i] < job.walk.count)
        memory.store(at[i].dst, static_cast<uint8_t>(answer));
    }
    // Stores to one address take turns, while a load of it mostly comes from the nearest cache.
    if (any && job.found != 0 && memory.template load<uint8_t>(job.found) == 0)
      memory.store(job.found, uint8_t{1});
  }
};

}  // namespace pk::kernels
