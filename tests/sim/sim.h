/* Controls of the `sim` backend, a hostile GPU for tests. They stand for what another CUDA user in
 * the process could do, plus a few things that nobody could. Only test builds export them.
 *
 * How the simulated machine behaves:
 *  - It has two devices, or as many as PK_SIM_DEVICES says. The CPU faults on device addresses,
 *    and fresh memory holds garbage.
 *  - Queued work runs as late as the rules allow: only when the host waits or keeps polling for
 *    it, and then only the work that the wait depends on.
 *  - A destroyed stream's handle goes to the next stream created.
 *  - Pages cost nothing until they are written. A kernel needs each mapping that it touches to be
 *    open to its device, and so does a copy within device memory, unless it is a peer copy.
 *  - What would be undefined behaviour on a GPU is recorded as a violation.
 *
 * Streams are as in pykernels.h; a default stream is the one on the thread's current device.
 * Functions that return `int` give a cudaError_t number. Any thread may call any of them.
 */
#ifndef PYKERNELS_SIM_H
#define PYKERNELS_SIM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Foreign streams and memory ----------------------------------------------------------- */

/* A blocking stream synchronizes with the legacy one. NULL on failure. */
void* pk_sim_stream_create(int device, int blocking);
int pk_sim_stream_destroy(void* stream);
int pk_sim_stream_synchronize(void* stream);

/* As cudaMalloc and cudaMallocHost; NULL on failure. Unlike cudaFree, the free does not wait. */
void* pk_sim_alloc_device(int device, size_t bytes);
void* pk_sim_alloc_pinned(size_t bytes);
int pk_sim_free(void* pointer);

/* As cudaHostRegister and cudaHostUnregister. */
int pk_sim_pin(void* pointer, size_t bytes);
int pk_sim_unpin(void* pointer);

/* ---- Work --------------------------------------------------------------------------------- */

/* Queue a kernel over device or pinned memory. */
int pk_sim_fill(void* dst, int byte, size_t bytes, void* stream);
int pk_sim_copy(void* dst, const void* src, size_t bytes, void* stream);
/* Queues a host function that fills any host memory. */
int pk_sim_fill_on_host(void* dst, int byte, size_t bytes, void* stream);

/* Queues a kernel that ends only at pk_sim_release, and returns its ticket (0 on failure). Until
 * then a poll for later work says "not yet", and a wait for it blocks. */
uint64_t pk_sim_stall(void* stream);
void pk_sim_release(uint64_t ticket);

/* Reads device memory as it is now, running nothing. */
int pk_sim_peek(void* out, const void* device_pointer, size_t bytes);

/* Releases every stall and runs all queued work. */
void pk_sim_drain(void);

/* Capture as in CUDA's global mode, except that only the calls that are illegal in every mode
 * spoil it. Its end gives 901 if it was spoiled. A replay queues what the stream last captured. */
int pk_sim_begin_capture(void* stream);
int pk_sim_end_capture(void* stream);
int pk_sim_replay(void* stream);

/* A stream's graph also ends with the stream, and when the stream finishes another capture. What
 * the graph holds is released on another thread, at the end of the first pk_sim_* call that finds
 * the graph gone and all its replays run. */
int pk_sim_destroy_graph(void* stream);

/* ---- Trouble ------------------------------------------------------------------------------ */

/* As cudaDeviceReset: the device's streams, events, memory and queued work are gone. Pages and
 * their mappings stay. */
int pk_sim_reset(int device);

/* The library's nth fallible backend call from now (1: the next) fails with `code` and does
 * nothing; with `for_good`, so do all after it. An `nth` of 0 ends the failures. */
void pk_sim_fail_call(uint64_t nth, int code, int for_good);
/* As a failure for good, but after a fault in a kernel: from that call on no work is pending, and
 * threads that wait for a stall get the error too. pk_sim_fail_call ends it. */
void pk_sim_die_at_call(uint64_t nth, int code);

/* An old driver cannot record a whole context's work in one event. */
void pk_sim_set_old_driver(int old);

/* Whether the devices have virtual memory management; at first they do. Pools that have already
 * asked keep their answer. */
void pk_sim_set_pages(int supported);

/* Whether the library's kernels can be loaded; at first they can. */
void pk_sim_set_kernels(int supported);

/* What other people's machines do. At first none of these holds. */
enum pk_sim_trait {
  PK_SIM_RDMA_NOT_CREATED = 1, /* it reports GPUDirect RDMA, and refuses to create such a page */
  PK_SIM_RDMA_NOT_OPENED = 2,  /* the same, but it refuses to open one */
  PK_SIM_REGISTERED_ELSEWHERE = 4, /* kernels cannot use registered memory at its host address */
  PK_SIM_NO_REGISTERING = 8,
  PK_SIM_NO_HOST_ALLOC = 16,
  PK_SIM_INTEGRATED = 32,    /* the page cache has all but 64 MiB, by the driver's count */
  PK_SIM_HUNGRY_DRIVER = 64, /* streams, kernels and pinning each need 2 MiB free on the device */
  PK_SIM_READS_AT_ONCE = 128 /* an asynchronous upload reads a pageable source in the call */
};
void pk_sim_set_traits(int traits);

/* Whether `device` can use memory on `peer`; at first all can. */
void pk_sim_set_reach(int device, int peer, int can);

/* Sets the size of a device's memory, 16 GiB at first, and returns the previous size. */
uint64_t pk_sim_set_capacity(int device, uint64_t bytes);

/* ---- Observations ------------------------------------------------------------------------- */

enum pk_sim_counter {
  /* Totals so far, of the library's calls only. */
  PK_SIM_CALLS = 0,    /* fallible backend calls */
  PK_SIM_FAILURES = 1, /* those that pk_sim_fail_call made fail */
  PK_SIM_COPIES = 2,   /* copies of any kind */
  PK_SIM_WAITS = 3,    /* calls in which the host may wait for the device, frees included */
  /* The present state, over all devices, foreign resources included. */
  PK_SIM_STREAMS = 4, /* created and not destroyed */
  PK_SIM_EVENTS = 5,
  PK_SIM_DEVICE_BYTES = 6,
  PK_SIM_PINNED_BYTES = 7,
  PK_SIM_PEAK_PINNED_BYTES = 8,   /* since the process began */
  PK_SIM_QUEUED = 9,              /* copies, fills and kernels that have not run */
  PK_SIM_BLOCKED_THREADS = 10,    /* threads waiting for a stall to be released */
  PK_SIM_RESERVED_ADDRESSES = 11, /* in bytes */
  PK_SIM_PAGES = 12,              /* created and not released; they count in PK_SIM_DEVICE_BYTES */
  PK_SIM_MAPPINGS = 13,
  PK_SIM_KERNELS = 14 /* the library's launches so far */
};
uint64_t pk_sim_count(int counter);

/* Takes the oldest violation, as a sentence valid until this thread's next call; NULL if there is
 * none. A test should fail if it leaves any. */
const char* pk_sim_take_violation(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* PYKERNELS_SIM_H */
