// The benchmark's library is private: pykernels/cli/bench/native.py is its only caller.
#pragma once

#define PK_BENCH_EXPORT extern "C" __attribute__((visibility("default")))
