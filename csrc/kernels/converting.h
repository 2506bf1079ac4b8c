// What one thread of the converting kernels does.
#pragma once

#include "kernels/access.h"
#include "kernels/steps.h"

namespace pk::kernels {

template <class T>
using WordOf =
    std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
                       std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <class To, class From>
PK_HOST_DEVICE inline WordOf<To> cast_word(uint64_t bits) {
  using cast_detail::same_bits;
  return same_bits<WordOf<To>>(cast<To>(same_bits<From>(static_cast<WordOf<From>>(bits))));
}

template <class To, class From, uint32_t kCount>
PK_HOST_DEVICE inline void cast_each(uint64_t (&values)[kCount]) {
  PK_UNROLL
  for (uint32_t i = 0; i < kCount; ++i) values[i] = cast_word<To, From>(values[i]);
}

// A step is chosen once for all of a thread's values, since choosing takes longer than most casts.
template <uint32_t kCount>
PK_HOST_DEVICE inline void take_steps(uint32_t steps, uint64_t (&values)[kCount]) {
  PK_NO_UNROLL
  for (; steps != 0; steps >>= 8) {
    switch (static_cast<Step>(steps & 0xFF)) {
#define PK_COMMON(name, To, From) \
  case Step::name:                \
    cast_each<To, From>(values);  \
    break;
#define PK_RARE(name, To, From)                             \
  case Step::name:                                          \
    if constexpr (kCount == 1) cast_each<To, From>(values); \
    break;
      PK_COMMON_STEPS(PK_COMMON)
      PK_RARE_STEPS(PK_RARE)
#undef PK_COMMON
#undef PK_RARE
      default:
        break;
    }
  }
}

struct Convert {
  template <class Memory>
  PK_HOST_DEVICE static void run(const Conversion& job, Thread thread, Memory& memory) {
    const uint32_t item = Items<1>::of(thread).first;
    if (item >= job.walk.count) return;
    const Addresses at = locate(job.walk, item, memory);
    uint64_t bits = 0;
    PK_NO_UNROLL
    for (uint32_t part = 0; part < (job.both_parts ? 2U : 1U); ++part) {
      uint64_t value[] = {load_part(job.from, at.src + uint64_t{part} * job.from.bytes, memory)};
      take_steps(job.steps, value);
      bits |= value[0];
    }
    store_part(job.to, at.dst, bits, memory);
    if (job.to.pair) store_part(job.to, at.dst + job.to.bytes, 0, memory);
  }
};

// What one instruction loads or stores of kWidth adjacent words.
template <class Word, uint32_t kWidth>
struct alignas(kWidth * sizeof(Word) < sizeof(Quad) ? kWidth * sizeof(Word) : sizeof(Quad)) Vector {
  static constexpr uint32_t kWords =
      kWidth * sizeof(Word) < sizeof(Quad) ? kWidth : sizeof(Quad) / sizeof(Word);
  Word words[kWords];
};

struct ConvertMany {
  using Values = uint64_t[kCastsPerThread];

  template <uint32_t kWidth, class Memory>
  PK_HOST_DEVICE static void load(const Conversion& job, Thread thread, Values& values,
                                  Memory& memory) {
    Addresses at[kCastsPerThread / kWidth];
    locate(job.walk, Items<kCastsPerThread / kWidth>::of(thread), at, memory);
    visit_word(job.from.bytes, [&](auto word) {
      using Part = Vector<decltype(word), kWidth>;
      PK_UNROLL
      for (uint32_t i = 0; i < kCastsPerThread; i += Part::kWords) {
        const auto part = memory.template load<Part>(at[i / kWidth].src + i % kWidth * sizeof word);
        PK_UNROLL
        for (uint32_t j = 0; j < Part::kWords; ++j) values[i + j] = part.words[j];
      }
    });
  }

  // Keeping the addresses from `load` would take so many registers that fewer threads would run.
  template <uint32_t kWidth, class Memory>
  PK_HOST_DEVICE static void store(const Conversion& job, Thread thread, const Values& values,
                                   Memory& memory) {
    const auto items = Items<kCastsPerThread / kWidth>::of(thread);
    Addresses at[kCastsPerThread / kWidth];
    locate(job.walk, items, at, memory);
    visit_word(job.to.bytes, [&](auto word) {
      using Part = Vector<decltype(word), kWidth>;
      PK_UNROLL
      for (uint32_t i = 0; i < kCastsPerThread; i += Part::kWords) {
        Part part;
        PK_UNROLL
        for (uint32_t j = 0; j < Part::kWords; ++j)
          part.words[j] = static_cast<decltype(word)>(values[i + j]);
        if (items[i / kWidth] < job.walk.count)
          memory.store(at[i / kWidth].dst + i % kWidth * sizeof word, part);
      }
    });
  }

  template <class Memory>
  PK_HOST_DEVICE static void run(const Conversion& job, Thread thread, Memory& memory) {
    if (thread.index >= job.walk.count) return;
    Values values;
    job.grouped ? load<kGroup>(job, thread, values, memory) : load<1>(job, thread, values, memory);
    take_steps(job.steps, values);
    job.grouped ? store<kGroup>(job, thread, values, memory)
                : store<1>(job, thread, values, memory);
  }
};

struct ConvertDense {
  static constexpr uint32_t kGroups = kCastsPerThread / kGroup;

  template <class To, class From, class Memory>
  PK_HOST_DEVICE static void convert(const DenseCast& job, Thread thread, Memory& memory) {
    using Source = Vector<WordOf<From>, kGroup>;
    using Target = Vector<WordOf<To>, kGroup>;
    static_assert(Source::kWords == kGroup && Target::kWords == kGroup);
    const auto items = Items<kGroups>::of(thread);
    const uint32_t whole = job.count / kGroup;
    Source sources[kGroups]{};
    PK_UNROLL
    for (uint32_t i = 0; i < kGroups; ++i) {
      if (items[i] < whole)
        sources[i] = memory.template load<Source>(job.src + items[i] * sizeof(Source));
    }
    PK_UNROLL
    for (uint32_t i = 0; i < kGroups; ++i) {
      Target target;
      PK_UNROLL
      for (uint32_t j = 0; j < kGroup; ++j)
        target.words[j] = cast_word<To, From>(sources[i].words[j]);
      if (items[i] < whole) memory.store(job.dst + items[i] * sizeof(Target), target);
    }
    if (items.first >= job.count % kGroup) return;
    const uint32_t last = whole * kGroup + items.first;
    const auto word = memory.template load<WordOf<From>>(job.src + last * sizeof(From));
    memory.store(job.dst + last * sizeof(To), cast_word<To, From>(word));
  }

  template <class Memory>
  PK_HOST_DEVICE static void run(const DenseCast& job, Thread thread, Memory& memory) {
#define PK_TRY(To, From)                                    \
  if (job.to == kDtypeOf<To> && job.from == kDtypeOf<From>) \
    return convert<To, From>(job, thread, memory);
    PK_DENSE_CASTS(PK_TRY)
#undef PK_TRY
  }
};

}  // namespace pk::kernels
