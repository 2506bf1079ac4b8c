// A conversion on the device is up to three steps, each a cast of cast.h. The driver compiles every
// kernel before the first runs, so code for each of the 169 pairs of real types would take too
// long.
//
// Between steps a value is a 64-bit word: zero-extended when it is loaded, and cut when it is
// stored. So unsigned integers are int64s as they are, and an int64 is every narrower integer.
#pragma once

#include <cstdint>

namespace pk::kernels {

// The name of each, and the types that it casts to and from.
#define PK_COMMON_STEPS(X)          \
  X(f16_of_f32, Float16, float)     \
  X(bf16_of_f32, BFloat16, float)   \
  X(f32_of_f16, float, Float16)     \
  X(f32_of_bf16, float, BFloat16)   \
  X(f16_of_bf16, Float16, BFloat16) \
  X(f64_of_f32, double, float)      \
  X(f32_of_f64, float, double)      \
  X(f16_of_f64, Float16, double)    \
  X(i64_of_bool, int64_t, Bool)     \
  X(i64_of_i8, int64_t, int8_t)     \
  X(i64_of_i16, int64_t, int16_t)   \
  X(i64_of_i32, int64_t, int32_t)   \
  X(f32_of_i64, float, int64_t)     \
  X(f64_of_i64, double, int64_t)    \
  X(i32_of_f32, int32_t, float)     \
  X(i32_of_f64, int32_t, double)    \
  X(i64_of_f32, int64_t, float)     \
  X(i64_of_f64, int64_t, double)    \
  X(bool_of_f32, Bool, float)       \
  X(bool_of_f64, Bool, double)

// These are long and seldom needed, so only the kernel that is not unrolled has them.
#define PK_RARE_STEPS(X)             \
  X(f64_of_f16, double, Float16)     \
  X(bf16_of_f64, BFloat16, double)   \
  X(bf16_of_i64, BFloat16, int64_t)  \
  X(bf16_of_u64, BFloat16, uint64_t) \
  X(f32_of_u64, float, uint64_t)     \
  X(f64_of_u64, double, uint64_t)    \
  X(u32_of_f32, uint32_t, float)     \
  X(u32_of_f64, uint32_t, double)    \
  X(u64_of_f32, uint64_t, float)     \
  X(u64_of_f64, uint64_t, double)

// A conversion's steps are the bytes of a word, from the lowest up to the first that is `none`.
enum class Step : uint8_t {
  none,
#define PK_NAME(name, To, From) name,
  PK_COMMON_STEPS(PK_NAME) rare,  // no step itself; the rare ones follow it
  PK_RARE_STEPS(PK_NAME)
#undef PK_NAME
};

}  // namespace pk::kernels
