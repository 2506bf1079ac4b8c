// How the device's kernels convert one type into another. Pure.
#pragma once

#include <cstdint>

#include "pykernels.h"

namespace pk {

struct CastSteps {
  uint32_t steps = 0;  // as kernels/steps.h has them
  bool rare = false;   // whether any of them is
};

// The steps that give the very bits of cast.h's result. Neither type is complex.
CastSteps plan_cast(pk_dtype to, pk_dtype from);

// Whether the convert_dense kernel has this pair.
bool is_dense_cast(pk_dtype to, pk_dtype from);

}  // namespace pk
