// What the stand-in driver and its clients share.
#pragma once

// With this, cuda.h declares every variant under its exported name.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

// The exported name, the name and version for a lookup, the form, async, and per-thread.
#define SYNC(X, name, suffix, version, form) \
  X(name##suffix, name, version, form, 0, 0) X(name##suffix##_ptds, name, 7000, form, 0, 1)
#define BOTH(X, name, suffix, version, form)               \
  SYNC(X, name, suffix, version, form)                     \
  X(name##Async##suffix, name##Async, version, form, 1, 0) \
  X(name##Async##suffix##_ptsz, name##Async, 7000, form, 1, 1)
#define COPIES(X)                        \
  BOTH(X, cuMemcpy, , 4000, PLAIN)       \
  BOTH(X, cuMemcpyHtoD, _v2, 3020, UP)   \
  BOTH(X, cuMemcpyDtoH, _v2, 3020, DOWN) \
  BOTH(X, cuMemcpy2D, _v2, 3020, ROWS)   \
  BOTH(X, cuMemcpy3D, _v2, 3020, PLANES) \
  SYNC(X, cuMemcpy2DUnaligned, _v2, 3020, ROWS)

// From this version on, lookups give functions of signatures that nobody knows yet.
enum { FUTURE = 99000 };

// STAGING is whatever was pinned through the driver's own calls, so by pykernels.
typedef enum { PAGEABLE, DEVICE, FOREIGN, MANAGED, PINNED, STAGING } Kind;

// Zero is the ordinary state.
typedef struct {
  CUstream capturing;
  CUstream held;       // has unfinished work, until somebody waits for it
  int held_for;        // or, if not 0, until it has been given this many copies
  bool other_context;  // is current
  bool integrated;
  bool cannot_pin;
  int staged_failure;  // the staged copy of this number fails, counted from 1
  int direct_failure;  // likewise for the others
} Conditions;

// Exported as `stand_in`.
typedef struct {
  void (*mark)(void* memory, size_t bytes, Kind kind);
  void (*forget)(void* memory);
  void (*impose)(Conditions conditions);
} Controls;
