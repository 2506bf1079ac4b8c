/* pykernels: the native C API. For the flat ABI over MemoryBuffer, see pykernels/flat.h.
 *
 * What holds for every function:
 *  - Any thread may call it, and the caller's current CUDA context is left as found. All work
 *    happens in the devices' primary contexts.
 *  - Bad input changes nothing. A failure returns a code and sets pk_last_error; the library
 *    never aborts, exits or prints.
 *  - If the driver lacks memory for a call, pools give idle memory back and it is tried again.
 *  - A struct that begins with `struct_size` may grow. Zero it, and set that field to its sizeof.
 *  - After fork, a child can free what it inherited and use pageable memory. If the parent had
 *    started CUDA, other work there gives PK_ERROR_FORKED.
 *  - After cudaDeviceReset, earlier blocks and streams of that device give PK_ERROR_CONTEXT_LOST
 *    and can still be freed. New ones work, but destroy or unregister the lost streams first:
 *    the driver gives their handles to new ones.
 */
#ifndef PYKERNELS_H
#define PYKERNELS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions and errors ------------------------------------------------------------------ */

/* Rises with each release that adds functions, enum values or struct fields. Nothing is ever
 * removed or changed, and a new field starts at or past its struct's old sizeof. So a program runs
 * on any library whose version is at least its header's. */
#define PK_ABI_VERSION 3
uint32_t pk_abi_version(void);

/* A cudaError_t number: one of those below, or the driver's own. */
typedef int pk_status;
enum {
  PK_SUCCESS = 0,
  PK_ERROR_INVALID_VALUE = 1,
  PK_ERROR_OUT_OF_MEMORY = 2,
  PK_ERROR_FORKED = 3,
  PK_ERROR_NO_DEVICE = 100,
  PK_ERROR_INVALID_DEVICE = 101,
  PK_ERROR_FILE = 304,      /* the system refused; pk_read and pk_write then set errno */
  PK_ERROR_SUSPENDED = 401, /* see pk_pool_suspend */
  PK_ERROR_NOT_READY = 600, /* an answer, not a failure: it leaves pk_last_error alone */
  PK_ERROR_CONTEXT_LOST = 709,
  PK_ERROR_NOT_SUPPORTED = 801,
  PK_ERROR_CAPTURING = 900, /* refused, because a graph is being captured; the capture is intact */
  PK_ERROR_INTERRUPTED = 909, /* see pk_set_interrupt_check */
  PK_ERROR_UNKNOWN = 999
};

/* A sentence about this thread's latest failure, valid until its next one. "" if there was none. */
const char* pk_last_error(void);

/* What sort of failure that was, for code that has no status at hand, or needs more than it says.
 * Later releases may add kinds. */
typedef int pk_error_kind;
enum {
  PK_FAILURE_OTHER = 0,
  PK_FAILURE_INDEX = 1,    /* PK_ERROR_INVALID_VALUE for a row's index that is out of bounds */
  PK_FAILURE_MEMORY = 2,   /* any PK_ERROR_OUT_OF_MEMORY */
  PK_FAILURE_SUSPENDED = 3 /* any PK_ERROR_SUSPENDED */
};
pk_error_kind pk_last_error_kind(void);

/* If that failure was a pool's lack of device memory, the device. Otherwise -1. */
int pk_last_error_device(void);

/* While this thread waits for queued work or a background copy, `check` is called on it about every
 * 20 ms. If it returns nonzero, the call gives PK_ERROR_INTERRUPTED and the work goes on; a copy
 * may have been made in part. It may call the library, except from pk_workspace_create, _clone,
 * _enter and _expand. NULL, as at first, means none. Returns the thread's previous one. */
typedef int (*pk_interrupt_check)(void);
pk_interrupt_check pk_set_interrupt_check(pk_interrupt_check check);

/* ---- Devices ------------------------------------------------------------------------------ */

/* "cuda" or "cpu", as PYKERNELS_BACKEND and the machine decide. Starts CUDA, if there is any. */
pk_status pk_backend(const char** out);

/* The most threads that work on one copy, the caller's included. */
pk_status pk_thread_count(int* out);

/* The host memory that the process can still take without swapping or passing a cgroup's limit. */
pk_status pk_available_host_memory(uint64_t* out);

pk_status pk_device_count(int* out);

/* The current device is the calling thread's CUDA device, shared with cudaSetDevice. Wherever a
 * function takes a device, -1 means this one. */
pk_status pk_get_device(int* out);
pk_status pk_set_device(int device);

/* Waits for all work on a device. Not for use during a graph capture. */
pk_status pk_synchronize(int device);

/* Does now what the first copies on a device would: loads the kernels, for which the driver waits
 * until the whole device is idle, and pins the staging slots. */
pk_status pk_warm_up(int device);

typedef struct pk_device_info {
  size_t struct_size;
  char name[256];
  char pci_bus_id[32]; /* "0000:3b:00.0"; empty on the cpu backend */
  uint64_t total_bytes;
  uint64_t free_bytes;
  int32_t driver_version; /* 1000 * major + 10 * minor of the driver's CUDA; 0 on cpu */
} pk_device_info;
pk_status pk_get_device_info(int device, pk_device_info* out);

/* ---- Streams ------------------------------------------------------------------------------ */

/* A CUstream or cudaStream_t of a primary context. NULL and 1 are the legacy default stream, 2 is
 * the per-thread one: each on the device of the memory concerned, else on the current device. */
typedef void* pk_stream;

/* For callers that have no stream. An allocation on it returns only memory whose earlier work is
 * complete. A free on it holds the block until the work now in the legacy stream and in all
 * blocking streams is complete. A copy on it is complete on return. */
#define PK_STREAM_ANY ((pk_stream)(intptr_t)-1)

/* For pk_free and pk_record_stream: the block may be in use on any stream at all, so it waits for
 * a fence over the whole context. That fence is taken by a later allocation, and like cudaFree it
 * must not meet a graph capture on another stream. */
#define PK_STREAM_UNKNOWN ((pk_stream)(intptr_t)-2)

/* For pk_free: the stream that the block was allocated on, even if that has been destroyed since.
 * It acts as PK_STREAM_UNKNOWN unless that stream was the legacy one, ours or registered. */
#define PK_STREAM_HOME ((pk_stream)(intptr_t)-3)

/* A non-blocking stream: it does not synchronize with the legacy one. */
pk_status pk_stream_create(int device, pk_stream* out);

/* Only for streams from pk_stream_create. Returns at once; queued work still runs. */
pk_status pk_stream_destroy(pk_stream stream);

/* Promises that a stream of the caller's lives until it is unregistered as often as it was
 * registered. Any stream works without this; a registered one needs fewer events. Blocks that
 * were allocated or recorded on it follow its work up to the unregistering, and no further. */
pk_status pk_stream_register(pk_stream stream);
pk_status pk_stream_unregister(pk_stream stream);

pk_status pk_stream_device(pk_stream stream, int* out);
pk_status pk_stream_synchronize(pk_stream stream);

/* Later work in `stream` waits for the work now in `other`; the host does not wait. A default
 * stream on either side is the one on `device`. PK_STREAM_UNKNOWN as `other` stands for all the
 * streams of `device`, and takes a fence over the whole context, as after pk_export. */
pk_status pk_stream_wait(pk_stream stream, pk_stream other, int device);

/* Say that a graph capture is about to begin, on any stream, and that it has ended. In between, no
 * allocation takes a fence over the whole context, which would spoil it: one that needs the memory
 * behind such a fence fails instead, as does a call that must follow a pk_export with one. Unless a
 * capture is known already, the first takes the fence that pk_fence_reuse asks for. Pauses nest,
 * and any thread may end one. */
pk_status pk_pause_fences(void);
pk_status pk_resume_fences(void);

/* ---- Pools -------------------------------------------------------------------------------- */

typedef enum pk_space { PK_PINNED = 1, PK_DEVICE = 2, PK_PAGEABLE = 16 } pk_space;

typedef struct pk_pool pk_pool;

typedef enum pk_pool_kind {
  /* Keeps freed memory for reuse. In device and pageable memory it moves idle pages to where they
   * are needed, so a request fails only if the pages that live blocks touch, plus the request,
   * plus one page, exceed the limit. Pinned memory comes in multiples of 2 MiB, and stays put. */
  PK_POOL_CACHING = 0,
  /* One driver allocation a request: for compute-sanitizer, legacy CUDA IPC and debugging. */
  PK_POOL_DIRECT = 1,
  /* Places and counts blocks as a caching device pool does, with no memory behind them and no
   * need of a GPU: for trying out workloads and limits. Its space is PK_PAGEABLE. */
  PK_POOL_DRY = 2
} pk_pool_kind;

/* Sizes are in bytes, and hold for each device of the pool; `initial`, `limit` and `step` may be up
 * to 2^56. All but `space` default to 0. */
typedef struct pk_pool_options {
  size_t struct_size;
  int32_t space; /* a pk_space */
  int32_t kind;  /* a pk_pool_kind */
  /* For PK_DEVICE; none means the current device. With several, a block comes from the device of
   * its stream (a default stream: the current device, if listed, else the first), and those that
   * can reach each other's memory may use each other's blocks. Up to 64. */
  const int32_t* devices;
  int32_t device_count;
  int32_t no_growth; /* nonzero: `initial`, rounded up to whole pages, is the limit */
  uint64_t initial;  /* taken at once */

  /* These can be changed later. */
  uint64_t limit; /* on reserved bytes; 0 for none */
  uint64_t step;  /* requests are rounded up to a multiple of this, and then to the alignment */
  /* Triggers, not caps: an allocation that finds this many live bytes or blocks first gives idle
   * memory back. The next does so at twice that, or after use has fallen below half the trigger. */
  uint64_t collect_bytes;
  uint64_t collect_blocks;
} pk_pool_options;

pk_status pk_pool_create(const pk_pool_options* options, pk_pool** out);

/* Ends the handle, without waiting. Live blocks stay valid, and the pool goes with the last one;
 * memory that cannot be given back at once goes at a later trim, growth or pk_synchronize. A pool
 * that is or was a default one is only emptied of idle memory. NULL is fine.
 *
 * Nobody could resume a pool that has no handle. So a suspended one with live blocks is first
 * resumed, and if that fails, so does this, and the handle stays valid. */
pk_status pk_pool_destroy(pk_pool* pool);

/* `devices` points into the pool, and is valid as long as the handle. */
pk_status pk_pool_get_options(pk_pool* pool, pk_pool_options* out);

/* Reads only the fields that can be changed. A limit below what is reserved trims the pool; live
 * blocks stay, and it does not grow while they exceed the limit. */
pk_status pk_pool_set_options(pk_pool* pool, const pk_pool_options* options);

/* Reads "4096", "1.5 GiB", "2 GB" (10^9), "64k" (2^10) or "80%". A percentage is of the device's
 * memory for PK_DEVICE, and otherwise of the host's or, if that is less, the cgroup's limit. The
 * text may have up to 256 bytes, and the size may be up to 2^56. */
pk_status pk_parse_size(const char* text, pk_space space, int device, uint64_t* out);

/* The handle lives as long as the process. `device` matters only for PK_DEVICE. The first call
 * for a pool reads its PYKERNELS_* variables. */
pk_status pk_default_pool(pk_space space, int device, pk_pool** out);

/* Makes a pool the default one of its space, on each of its devices. Blocks of the pool that it
 * replaces stay valid. For a pool of several devices, pk_default_pool then gives a handle to the
 * part on one device. */
pk_status pk_set_default_pool(pk_pool* pool);

/* Lets kernels and the caller's own copies on `device` use the pool's present and future blocks.
 * Our own copies between devices do not need it. It starts no context on that device. Gives 217 if
 * the hardware cannot do it. */
pk_status pk_pool_allow_peer(pk_pool* pool, int device);

/* Gives idle memory back, first waiting for the work that holds freed blocks; growth starts afresh.
 * Not for use during a graph capture. */
pk_status pk_pool_trim(pk_pool* pool);

/* Gives all of a caching device pool's memory back, and keeps its addresses. With `keep`, the live
 * blocks' bytes first go to ordinary host memory. `released` may be NULL. It waits for all work on
 * the devices, so it is not for use during a graph capture. If it fails, nothing has changed. Other
 * kinds of pool give PK_ERROR_NOT_SUPPORTED. It gives PK_ERROR_SUSPENDED during a
 * pk_pool_begin_use, and while a workspace that draws on the pool has a scope open, on any thread.
 *
 * Until the pool is resumed, allocations, copies, pk_follow, pk_hold and entering a workspace whose
 * arena is in it give PK_ERROR_SUSPENDED, its `reserved` is 0, and any other access to its blocks
 * faults. They can be freed, and the pool can be trimmed or destroyed. */
pk_status pk_pool_suspend(pk_pool* pool, int keep, uint64_t* released);

/* Puts memory behind the live blocks again, with their bytes or, if those were not kept, zeros. It
 * is there for any stream on return. If this fails the pool stays suspended and whole, and it can
 * be tried again. Like pk_pool_suspend, it does nothing a second time. */
pk_status pk_pool_resume(pk_pool* pool);
pk_status pk_pool_is_suspended(pk_pool* pool, int* out);

/* For an allocator on top of the pool, which hands out parts of its blocks without asking. From the
 * first to the second, the pool cannot be suspended; if it is already, the first gives
 * PK_ERROR_SUSPENDED. Uses nest, and any thread may end one. */
pk_status pk_pool_begin_use(pk_pool* pool);
pk_status pk_pool_end_use(pk_pool* pool);

/* Summed over the pool's devices. A block is live until it is freed and nothing holds it. The
 * pool's own (free, total) is (reserved - used, reserved). */
typedef struct pk_pool_stats {
  size_t struct_size;
  uint64_t used;      /* bytes of live blocks, as rounded */
  uint64_t requested; /* the same, as asked for */
  uint64_t reserved;  /* bytes taken from the driver or the system */
  uint64_t peak_used;
  uint64_t peak_reserved;
  uint64_t live_blocks;
  uint64_t idle_blocks; /* pieces of idle memory; those freed on one stream merge */
  uint64_t allocations; /* so far, as are the next two */
  uint64_t driver_allocations;
  uint64_t pages_moved;
  uint64_t address_space; /* bytes of addresses set aside */
  uint64_t page_bytes;    /* of the pages under blocks of 1 MiB and more; others have 2 MiB pages */
  uint64_t total_used;    /* all the bytes that have ever been added to `used` */
  uint64_t total_reserved; /* and to `reserved` */
} pk_pool_stats;
pk_status pk_pool_get_stats(pk_pool* pool, pk_pool_stats* out);

/* Lowers peak_used and peak_reserved to what is used and reserved now. */
pk_status pk_pool_reset_peaks(pk_pool* pool);

typedef struct pk_block_info {
  size_t struct_size;
  void* pointer;
  size_t bytes;    /* as asked for */
  uint64_t serial; /* with the pointer, tells this block from earlier ones at its address */
  int32_t space;
  int32_t device; /* -1 for host memory */
  int32_t freed;  /* nonzero if only a hold, a lock or a graph keeps it */
  int32_t locked;
  const char* tag; /* "" if it has none; valid during the visit */
} pk_block_info;

/* Visits a snapshot of the live blocks of a pool, or of all pools if it is NULL. `visit` may call
 * the library. */
pk_status pk_list_blocks(pk_pool* pool, void (*visit)(const pk_block_info* block, void* user),
                         void* user);

/* ---- Blocks ------------------------------------------------------------------------------- */

/* A block for use on `stream`, aligned to at least 256 bytes on a device and 64 on the host. Host
 * blocks are the host's at once. A NULL pool is the thread's attached workspace, or else the
 * default device pool of the stream's device. Zero bytes succeed and give NULL; a failure gives
 * NULL too.
 *
 * A block freed on this stream is reused at once, and one freed elsewhere after that stream's
 * earlier work. A pool grows rather than wait for such work. When it cannot, it waits, gives all
 * idle memory back and tries again; that last try must not meet a capture on another stream.
 *
 * A block that is allocated, freed or copied on a capturing stream is held while the graph lives.
 * Other blocks that the graph uses are the caller's to keep. */
pk_status pk_alloc(pk_pool* pool, size_t bytes, pk_stream stream, void** out);

/* pk_alloc if that needs no waiting and no memory from the system; else PK_ERROR_NOT_READY. For
 * language runtimes that release a lock before anything slow. */
pk_status pk_try_alloc(pk_pool* pool, size_t bytes, pk_stream stream, void** out);

/* Frees a block after the work now in `stream`, in its recorded streams and in our own copies.
 * Never waits. NULL is fine. An interior pointer, a foreign one and a second free are errors. If
 * the driver fails, nothing is freed; a free on PK_STREAM_UNKNOWN succeeds even then. */
pk_status pk_free(void* pointer, pk_stream stream);

/* Declares that the block around `pointer` is also used on `stream`, so that its free waits for
 * that stream too. Unless it is ours or registered, the stream must live until the pk_free.
 * PK_STREAM_HOME makes the block's home stream count as pending work even if it may be destroyed:
 * calls on other streams then take a fence over the whole context, as after pk_export. */
pk_status pk_record_stream(void* pointer, pk_stream stream);

/* Gives the block around `pointer` the rule of torch's and CuPy's allocators, whose users declare
 * no stream that only reads. Once it is freed, its memory serves its home stream as ever, and any
 * other only after a fence over every context in use. A trim or pk_synchronize takes that fence,
 * and so does an allocation that finds 32 MiB waiting for it, or runs out of memory. Like cudaFree
 * it must not meet a graph capture: see pk_pause_fences. */
pk_status pk_fence_reuse(const void* pointer);

/* Orders later work in `stream` after the pending work of the block around `pointer`: our copies,
 * and what is now in its recorded streams, and in its home stream if that is the legacy one, ours
 * or registered. On foreign memory it is our copies that touch these `bytes` and gave a transfer.
 * With PK_STREAM_ANY the host waits instead. Whatever the stream and the memory, the host first
 * waits for background copies that touch these `bytes`. A device block that was lost in a reset or
 * a fork gives that error. PK_STREAM_UNKNOWN waits for those background copies and nothing else. */
pk_status pk_follow(const void* pointer, size_t bytes, pk_stream stream);

/* A hold keeps the block around `pointer` valid even past its pk_free. pk_release never waits,
 * fails or calls CUDA, so it is safe in any deleter or callback. */
typedef struct pk_block pk_block;
pk_status pk_hold(const void* pointer, pk_block** out);
void pk_release(pk_block* block);

/* A hold for another library, whose work on the block becomes part of its pending work: until the
 * pk_release, and what is still queued then. `consumer` is the stream that the library names, or
 * PK_STREAM_UNKNOWN, or PK_STREAM_ANY if it is the host. A stream that is ours or registered is
 * followed as a recorded one. A default stream says little of where the work will go, and any other
 * may be destroyed, so for those each call that follows the block takes a fence over the whole
 * context, which must not meet a capture on another stream. A call that is itself captured takes
 * none. The free always acts as on PK_STREAM_UNKNOWN. */
pk_status pk_export(const void* pointer, pk_stream consumer, pk_block** out);

/* A user's lock: a hold that needs no handle. It is on or off, however often it is set. */
pk_status pk_lock(const void* pointer);
pk_status pk_unlock(const void* pointer);

/* Names the block around `pointer` for pk_list_blocks. The text is copied; NULL removes it. One of
 * more than PK_MAX_TAG_BYTES is an error. */
#define PK_MAX_TAG_BYTES 1024
pk_status pk_set_tag(const void* pointer, const char* tag);

typedef struct pk_pointer_info {
  size_t struct_size;
  int32_t space;  /* a pk_space; managed memory counts as PK_DEVICE */
  int32_t device; /* -1 for host memory */
  void* base;     /* the block around the pointer, or NULL if the memory is not ours */
  size_t bytes;   /* that block's size */
} pk_pointer_info;
pk_status pk_get_pointer_info(const void* pointer, pk_pointer_info* out);

/* ---- Pinning in place --------------------------------------------------------------------- */

/* Pins the caller's host memory for all devices, so that its copies run at the link's rate on no
 * extra core. It costs as much as several copies. Unpin it before it is freed or remapped; a block
 * of ours is held until then. Ranges that only share a page are pinned apart, and a read-only one
 * is pinned for reading.
 *
 * A range within memory that is pinned already may be pinned again: one of pk_pin lasts until all
 * its pins are undone, and any other is left as it is. A range that is pinned only in part is an
 * error. PK_ERROR_NOT_SUPPORTED says that the machine refuses this kind of memory, as many do a
 * mapped file; it can be copied as before. A reset of the current device ends the pinning. */
pk_status pk_pin(void* pointer, size_t bytes);

/* Undoes one pk_pin of this pointer, even after a reset or a fork. It first waits for our copies of
 * the memory and for all work on all devices, so it is not for use during a graph capture. */
pk_status pk_unpin(void* pointer);

typedef enum pk_populate_flags {
  /* The caller vouches that the range is a new MAP_SHARED | MAP_ANONYMOUS mapping. */
  PK_POPULATE_NEW_SHARED = 1
} pk_populate_flags;

/* Gives untouched memory its pages on our threads, huge ones where that pays, so that the caller's
 * own cudaHostRegister is quick. pk_pin does this itself. The bytes stay as they are, and the pages
 * lie on the NUMA nodes that the calling thread would get. It is a hint, which does nothing for a
 * mapped file, a range that is not all writable, or more than the host has: `acted`, which may be
 * NULL, says whether it did anything. It does not start CUDA. */
pk_status pk_populate(void* pointer, size_t bytes, uint32_t flags, int* acted);

/* ---- Other processes ---------------------------------------------------------------------- */

/* As pk_alloc, but an allocation of its own, outside every pool's limit, that takes a file
 * descriptor and on a device a multiple of 2 MiB. A `device` of -1 is the stream's. It goes back to
 * the system at its free; if it is pinned, held or busy then, at a later trim or pk_synchronize. */
pk_status pk_alloc_shareable(pk_space space, int device, size_t bytes, pk_stream stream,
                             void** out);

/* Plain bytes, to send by any means. They keep nothing alive, and are refused if any changes. */
typedef struct pk_share_handle {
  uint8_t bytes[64];
} pk_share_handle;

/* Names the shareable or opened block around `pointer`, once the host has followed its pending work
 * (pk_follow). Ordering later work between processes is the caller's job. The first call starts a
 * thread, which answers pk_open_shared on a local socket. */
pk_status pk_share(const void* pointer, pk_share_handle* out);

/* Maps that whole block as a block of this process, for use on `stream`, to be freed by pk_free.
 * The memory lasts until every process has freed it or exited. A handle whose block has been freed,
 * or whose process has exited, gives PK_ERROR_INVALID_VALUE; one of another user's gives 800. */
pk_status pk_open_shared(const pk_share_handle* handle, pk_stream stream, void** out);

/* ---- Workspaces --------------------------------------------------------------------------- */

/* A workspace cuts blocks, one after another, from an arena on a device and one of pinned memory,
 * and takes them all back when their scope ends. A request that does not fit spills to the default
 * pool, and the next cycle starts with an arena that has room for all of the last one.
 *
 * Its blocks are blocks like any other. pk_free on one is optional, and makes no room before the
 * scope ends. Those that are left are then freed on the stream they were allocated on, so that
 * stream must live until then, unless it is ours or registered. */
typedef struct pk_workspace pk_workspace;

typedef struct pk_workspace_options {
  size_t struct_size;
  uint64_t device_bytes; /* the first capacities, taken at once from the default pools */
  uint64_t pinned_bytes;
  /* If not NULL, that many bytes of the caller's are the arena, which then never grows. They must
   * stay valid until the workspace is destroyed, and be left alone while a scope is open. Unless
   * they are in a block of ours, the caller orders its own work on them with the workspace's. */
  void* device_memory;
  void* pinned_memory;
  /* If `keyed` is nonzero, each cycle starts with at least the key's footprints, and raises them.
   */
  uint64_t key;
  int32_t keyed;
} pk_workspace_options;

/* `options` may be NULL. With `device_memory`, a `device` of -1 is the one that memory is on. */
pk_status pk_workspace_create(const pk_workspace_options* options, int device, pk_workspace** out);

/* An empty workspace with the same device, key and capacities, in memory of its own. */
pk_status pk_workspace_clone(pk_workspace* workspace, pk_workspace** out);

/* An error while a scope is open. It waits only for work on the caller's memory. NULL is fine. */
pk_status pk_workspace_destroy(pk_workspace* workspace);

/* Opens a scope, and attaches the workspace to this thread until the scope ends. Scopes nest, of
 * one workspace or of several; a workspace's outermost one is a cycle. While one is open, no other
 * thread may enter that workspace. A cycle that grows allocates on PK_STREAM_ANY, so begin it
 * before a graph capture. */
pk_status pk_workspace_enter(pk_workspace* workspace);

/* Ends the innermost scope, even if it fails, and rewinds without waiting. The memory's next users
 * follow the work that is queued on it: in their streams, or on the host if it is pinned.
 *
 * An arena in which a block is still held (by pk_hold, a lock, a graph or a background copy) is not
 * rewound. The next cycle retires it, and takes another. On the caller's memory this waits
 * for background copies, and any other hold is an error: of this call, and of each
 * pk_workspace_enter until the hold has gone. */
pk_status pk_workspace_leave(pk_workspace* workspace);

/* A PK_DEVICE or PK_PINNED block of the innermost scope, for any thread; otherwise as pk_alloc. A
 * request on a capturing stream always spills, as does a pk_alloc for another device. */
pk_status pk_workspace_alloc(pk_workspace* workspace, pk_space space, size_t bytes,
                             pk_stream stream, void** out);
/* The same, with the outcomes of pk_try_alloc. It never spills. */
pk_status pk_workspace_try_alloc(pk_workspace* workspace, pk_space space, size_t bytes,
                                 pk_stream stream, void** out);

/* Raises the capacities to at least these. Live blocks never move, so within a scope it takes
 * effect at the next cycle. An error for an arena on the caller's memory. */
pk_status pk_workspace_expand(pk_workspace* workspace, uint64_t device_bytes,
                              uint64_t pinned_bytes);

/* In bytes, as aligned. The spills are those of this cycle, or between cycles of the last one. */
typedef struct pk_workspace_stats {
  size_t struct_size;
  uint64_t device_capacity;
  uint64_t device_offset;
  uint64_t device_spilled;
  uint64_t pinned_capacity;
  uint64_t pinned_offset;
  uint64_t pinned_spilled;
  int32_t device;
} pk_workspace_stats;
pk_status pk_workspace_get_stats(pk_workspace* workspace, pk_workspace_stats* out);

/* Attaches an entered workspace to this thread too, or with NULL hides the attached one, until
 * pk_workspace_detach or the end of its present scope. Attachments nest with scopes. The flat ABI,
 * the adapters and the library's own temporaries never use a workspace. */
pk_status pk_workspace_attach(pk_workspace* workspace);
pk_status pk_workspace_detach(void);
pk_workspace* pk_workspace_current(void); /* NULL if there is none */

/* The process's footprints: for a key, such as a graph's hash, the bytes that one cycle needs in
 * PK_DEVICE or PK_PINNED memory. An unknown key has 0. */
pk_status pk_footprint_set(uint64_t key, pk_space space, uint64_t bytes);
pk_status pk_footprint_set_if_greater(uint64_t key, pk_space space, uint64_t bytes);
pk_status pk_footprint_get(uint64_t key, pk_space space, uint64_t* out);

/* ---- Copies ------------------------------------------------------------------------------- */

/* Copies between any two kinds of memory, ours or foreign, after the work now in `stream`. On
 * return, host memory at either end is the caller's again, and later work in the stream sees the
 * data. Overlapping ends give memmove's result. Running past the end of one of our blocks is an
 * error. On a capturing stream a copy within one device is captured, and the rest refused.
 * As with cudaMemcpy, an upload of pageable memory may still be under way on return: other streams
 * must follow this one, and a failure of that last part is the error of the next wait for it. */
pk_status pk_memcpy(void* dst, const void* src, size_t bytes, pk_stream stream);

/* The same, but a copy between device and pinned memory is only queued (or captured): leave the
 * pinned end alone until the stream has passed it. Freeing one of our blocks meanwhile is safe. */
pk_status pk_memcpy_async(void* dst, const void* src, size_t bytes, pk_stream stream);

typedef enum pk_copy_flags {
  PK_COPY_COMPLETE = 1, /* leave no work in the stream, so that every stream sees the data */
  PK_COPY_IF_READY = 2  /* if the stream is busy, copy nothing and give PK_ERROR_NOT_READY */
} pk_copy_flags;

/* pk_memcpy with any of these flags. The last transfers of this thread's previous upload do not
 * make a stream busy for an upload that may overlap them. Before a download is refused, a
 * destination that was never touched may be given its pages. */
pk_status pk_memcpy_with(void* dst, const void* src, size_t bytes, pk_stream stream,
                         uint32_t flags);

/* Element types. The numbers are the flat ABI's math domains. */
typedef enum pk_dtype {
  PK_OPAQUE = 0, /* plain bytes: copied, never converted */
  PK_INT32 = 1,
  PK_FLOAT32 = 2,
  PK_FLOAT64 = 3,
  PK_UINT8 = 4,
  PK_BOOL = 16,
  PK_INT8 = 17,
  PK_INT16 = 18,
  PK_INT64 = 19,
  PK_UINT16 = 20,
  PK_UINT32 = 21,
  PK_UINT64 = 22,
  PK_FLOAT16 = 23,
  PK_BFLOAT16 = 24,
  PK_COMPLEX64 = 25,
  PK_COMPLEX128 = 26
} pk_dtype;

#define PK_MAX_DIMS 64

/* An array in any kind of memory. Nothing in it need be aligned. */
typedef struct pk_view {
  size_t struct_size;
  void* data;             /* the element at index 0 in every dimension */
  const int64_t* shape;   /* ndim extents */
  const int64_t* strides; /* ndim steps in bytes, of any sign; NULL for C order */
  int32_t ndim;           /* 0 to PK_MAX_DIMS */
  int32_t dtype;          /* a pk_dtype */
  size_t item_bytes;      /* read only for PK_OPAQUE */
  int32_t byte_swapped;   /* nonzero if the byte order is not the machine's */
} pk_view;

/* The end of a copy, to ask about or wait for. */
typedef struct pk_transfer pk_transfer;

/* numpy.copyto with unsafe casting, between any two kinds of memory: `src` is broadcast to `dst`
 * and converted. A 0-d pageable source is a value to fill with, taken in the call like a kernel's
 * argument. Bytes between the elements of `dst` are never written.
 * It returns as pk_memcpy does, and first follows the pending work of both ends (pk_follow).
 * If `out` is not NULL it gets a transfer for work left in the stream, or NULL if none is.
 * On a capturing stream, copies within one device and fills are captured, and the rest refused. */
pk_status pk_copy(const pk_view* dst, const pk_view* src, pk_stream stream, pk_transfer** out);

/* pk_copy for `count` pairs at once, in no order. Small pieces cross the link packed together.
 * A destination that shares a byte with a source, or with another destination, is an error. In
 * each array, views lie the first one's struct_size apart. A `count` above PK_MAX_BATCH is an
 * error. */
#define PK_MAX_BATCH 16777216
pk_status pk_copy_many(const pk_view* dsts, const pk_view* srcs, size_t count, pk_stream stream,
                       pk_transfer** out);

/* dst[i] = src[rows[i]] along the first dimension, and otherwise as pk_copy. `rows` has one
 * dimension and an integer type; a negative index counts from the end. The call checks every index
 * before anything is written, so under capture `rows` must be in pageable memory, and a replay
 * uses the indices of that moment. There may be up to 2^36, and each takes 8 bytes of host memory.
 */
pk_status pk_gather(const pk_view* dst, const pk_view* src, const pk_view* rows, pk_stream stream,
                    pk_transfer** out);

/* dst[rows[i]] = src[source_rows[i]], with indices as in pk_gather. If `source_rows` is NULL, `src`
 * is broadcast to one row for each index. Of a row that is named twice, the last wins. */
pk_status pk_scatter(const pk_view* dst, const pk_view* src, const pk_view* rows,
                     const pk_view* source_rows, pk_stream stream, pk_transfer** out);

/* How an element stands to a value. If either is NaN, they are unordered. */
typedef enum pk_outcome {
  PK_OUTCOME_LESS = 1,
  PK_OUTCOME_EQUAL = 2,
  PK_OUTCOME_GREATER = 4,
  PK_OUTCOME_UNORDERED = 8
} pk_outcome;

/* Compares an array on a GPU with `value`, which is one element of its type in pageable memory.
 * `dst` is a PK_BOOL array on the host. It gets, for each element, whether the outcome is one of
 * the pk_outcome bits in `outcomes`; or, if it is 0-d, whether any element's is. The call is
 * ordered as pk_copy, is complete on return, and borrows a byte of device memory for each answer.
 * It gives PK_ERROR_NOT_SUPPORTED, and writes nothing, unless a kernel can do the work: `src` must
 * be in a GPU's memory, with real, aligned elements in the machine's byte order. */
pk_status pk_compare(const pk_view* dst, const pk_view* src, const void* value, uint32_t outcomes,
                     pk_stream stream);

/* These start after the work now in `stream`, and return without waiting for it. Leave both ends
 * alone, and keep foreign memory valid, until the transfer is complete; freeing one of our blocks
 * meanwhile is safe. The views themselves may go at once. `out` gets NULL if the copy is already
 * complete, or was captured; it may itself be NULL.
 *
 * With only device and pinned memory, the copy is work in the stream, and can be captured. The
 * host does wait for managed memory, for a destination that overlaps itself, and, where two devices
 * take part, for anything but one contiguous copy.
 *
 * With any pageable end it is a background copy: a thread of ours makes it, and the stream does not
 * wait for it. Later work follows it only through pk_transfer_wait, pk_follow,
 * pk_stream_synchronize on that stream, pk_synchronize, or another copy of ours that touches the
 * same bytes. Each of those makes the host wait, unless it is a background copy too. So does exit.
 */
pk_status pk_copy_async(const pk_view* dst, const pk_view* src, pk_stream stream,
                        pk_transfer** out);
pk_status pk_copy_many_async(const pk_view* dsts, const pk_view* srcs, size_t count,
                             pk_stream stream, pk_transfer** out);

/* The same for rows by index. The indices are read and checked before these return, so they may go
 * at once. For indices that are not in pageable memory, that means a wait for `stream`. */
pk_status pk_gather_async(const pk_view* dst, const pk_view* src, const pk_view* rows,
                          pk_stream stream, pk_transfer** out);
pk_status pk_scatter_async(const pk_view* dst, const pk_view* src, const pk_view* rows,
                           const pk_view* source_rows, pk_stream stream, pk_transfer** out);

/* PK_SUCCESS once the copy is complete, PK_ERROR_NOT_READY before, or the copy's error. */
pk_status pk_transfer_query(pk_transfer* transfer);

/* Orders later work in `stream` after the copy, and gives its error if it has one. The host waits
 * for it with PK_STREAM_ANY, and for any background copy. */
pk_status pk_transfer_wait(pk_transfer* transfer, pk_stream stream);

/* Drops the handle without waiting; the copy goes on. NULL is fine. */
void pk_transfer_destroy(pk_transfer* transfer);

/* ---- Files -------------------------------------------------------------------------------- */

/* These move bytes between a file and any kind of memory, after the work now in `stream` and the
 * memory's pending work, and are complete on return. They do not use the file's position, and are
 * refused on a capturing stream.
 *
 * A failure of the file gives PK_ERROR_FILE and sets errno, to ENODATA if the file ends too soon.
 * Part of the destination may then have been written, unless the file was too short from the start.
 * The interrupt check runs about four times a second.
 *
 * A write that extends the file by 8 MiB or more starts the disk's work, but only fsync makes any
 * write durable. A file that is open for appending is refused. On tmpfs, one that is open for
 * reading too is written faster. */
pk_status pk_read(void* dst, int fd, uint64_t offset, size_t bytes, pk_stream stream);
pk_status pk_write(int fd, uint64_t offset, const void* src, size_t bytes, pk_stream stream);

typedef struct pk_file_range {
  void* data;
  uint64_t offset; /* in the file */
  size_t bytes;
} pk_file_range;

/* The same for up to PK_MAX_BATCH ranges, which are fastest in the order of the file. Two that
 * would write the same byte are an error. */
pk_status pk_read_many(int fd, const pk_file_range* ranges, size_t count, pk_stream stream);
pk_status pk_write_many(int fd, const pk_file_range* ranges, size_t count, pk_stream stream);

/* pk_read_many of `file_dtype` elements, which arrive as `dtype`, rounded as by pk_copy. Both are
 * real floating types. A range's `bytes` are those in the file; with null `data` it is read but not
 * kept. Unless `overflowed` is NULL, it gets whether any finite value has become infinite. */
pk_status pk_read_cast(int fd, const pk_file_range* ranges, size_t count, int32_t dtype,
                       int32_t file_dtype, pk_stream stream, int* overflowed);

#ifdef __cplusplus
}
#endif

#endif /* PYKERNELS_H */
