// Runs in AVX2 and F16C instructions, for the common pairs of elements.
#pragma once

#include "copy/host/run.h"

namespace pk {

// Null if the CPU lacks the instructions, or the pair has no such run. A run takes any strides.
RunFunction select_avx2_run(Element to, Element from);

}  // namespace pk
