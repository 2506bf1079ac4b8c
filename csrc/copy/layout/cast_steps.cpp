#include "copy/layout/cast_steps.h"

#include "base/assert.h"
#include "copy/layout/element.h"
#include "kernels/cast.h"
#include "kernels/launch.h"
#include "kernels/steps.h"

namespace pk {
namespace {

using kernels::Step;

Step find_step(pk_dtype to, pk_dtype from) {
#define PK_TRY(name, To, From) \
  if (to == kDtypeOf<To> && from == kDtypeOf<From>) return Step::name;
  PK_COMMON_STEPS(PK_TRY)
  PK_RARE_STEPS(PK_TRY)
#undef PK_TRY
  return Step::none;
}

bool is_integer(pk_dtype dtype) {
  return visit_dtype(dtype, []<class T>(T) { return std::is_integral_v<T>; });
}

}  // namespace

CastSteps plan_cast(pk_dtype to, pk_dtype from) {
  CastSteps plan;
  if (to == from) return plan;
  pk_dtype now = from;
  int shift = 0;
  const auto try_step = [&](pk_dtype next) {
    const Step step = find_step(next, now);
    if (step == Step::none) return false;
    plan.steps |= static_cast<uint32_t>(step) << shift;
    plan.rare |= step > Step::rare;
    shift += 8;
    now = next;
    return true;
  };
  if (from == PK_BOOL || is_integer(from)) {
    if (from != PK_UINT64 && !try_step(PK_INT64)) now = PK_INT64;
    if (is_integer(to)) return plan;
    if (dtype_bytes(from) <= 2 && to != PK_FLOAT64) try_step(PK_FLOAT32);  // which is exact
  }
  if (is_integer(to) && dtype_bytes(to) <= 2) to = PK_INT32;
  // Every pair for which the way through float32 would change a bit has a step of its own.
  if (now != to && !try_step(to)) {
    try_step(PK_FLOAT32);
    try_step(to);
  }
  PK_ASSERT(now == to);
  return plan;
}

bool is_dense_cast(pk_dtype to, pk_dtype from) {
#define PK_TRY(To, From) \
  if (to == kDtypeOf<To> && from == kDtypeOf<From>) return true;
  PK_DENSE_CASTS(PK_TRY)
#undef PK_TRY
  return false;
}

}  // namespace pk
