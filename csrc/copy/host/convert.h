// Host loops that copy one strided run of elements, converting as kernels/cast.h says.
#pragma once

#include "copy/host/run.h"

namespace pk {

// The fastest run that this CPU has. An opaque element pairs only with an equal one; make_layout
// has checked that.
RunFunction select_run(Element to, Element from);

// The run that select_run falls back on, with the same results. One that both swaps and converts
// still leaves each of its passes to select_run.
RunFunction select_portable_run(Element to, Element from);

}  // namespace pk
