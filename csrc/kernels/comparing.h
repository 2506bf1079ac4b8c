// What one thread of the comparing kernel does. It works on bits, so one body serves every type.
#pragma once

#include "kernels/access.h"

namespace pk::kernels {

// An Encoding in words of 32 or 64 bits. It has no branch on the data, as a warp would take both.
template <class Word>
struct Ranking {
  Word sign, negatives, infinity, highest;

  PK_HOST_DEVICE explicit Ranking(const Encoding& type)
      : sign(static_cast<Word>(type.sign)),
        negatives(type.infinity != 0 ? sign : 0),
        infinity(type.infinity != 0 ? static_cast<Word>(type.infinity) : ~Word{0}),
        highest(type.is_bool ? 1 : ~Word{0}) {}

  PK_HOST_DEVICE bool is_nan(Word bits) const { return (bits & ~sign) > infinity; }

  // An unsigned number that is ordered as the values are. Both zeros of a float get the same.
  PK_HOST_DEVICE Word rank(Word bits) const {
    const Word flipped = bits ^ sign;
    const Word ordered = flipped < negatives ? sign - flipped : flipped;
    return ordered < highest ? ordered : highest;
  }

  PK_HOST_DEVICE uint32_t outcome(Word bits, Word value) const {
    const Word left = rank(bits);
    const Word right = rank(value);
    const uint32_t steps = uint32_t{left >= right} + uint32_t{left > right};
    const uint32_t ordered = uint32_t{PK_OUTCOME_LESS} << steps;
    return is_nan(bits) || is_nan(value) ? uint32_t{PK_OUTCOME_UNORDERED} : ordered;
  }
};

struct Compare {
  template <class Memory>
  PK_HOST_DEVICE static void run(const Comparison& job, Thread thread, Memory& memory) {
    const auto items = Items<kMovesPerThread>::of(thread);
    if (items.first >= job.walk.count) return;
    Addresses at[kMovesPerThread];
    locate(job.walk, items, at, memory);
    uint32_t outcomes[kMovesPerThread];
    visit_word(job.encoding.bytes, [&](auto element) {
      using Word = decltype(element + 0U);
      const Ranking<Word> ranking(job.encoding);
      PK_UNROLL
      for (uint32_t i = 0; i < kMovesPerThread; ++i) {
        outcomes[i] = ranking.outcome(memory.template load<decltype(element)>(at[i].src),
                                      static_cast<Word>(job.value));
      }
    });
    bool any = false;
    PK_UNROLL
    for (uint32_t i = 0; i < kMovesPerThread; ++i) {
      const bool answer = (job.outcomes & outcomes[i]) != 0;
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
