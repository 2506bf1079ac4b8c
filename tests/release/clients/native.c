/* Every released function of pykernels.h. Each struct that the library is given ends at a forbidden
 * page. What a later release added stands under its PK_ABI_VERSION. */
#include <errno.h>

#include "client.h"

/* A guarded struct of this release's size, with these fields. */
#define NEW(type, ...) \
  ((type*)guarded_copy(&(type){.struct_size = sizeof(type), __VA_ARGS__}, sizeof(type)))

enum { MIB = 1 << 20 };

/* A caller far newer than any library. Later releases may claim the first half of its tail. */
enum { TAIL = 1024, UNTOUCHED = 0xA5 };

static pk_stream stream;

/* A guarded copy of a struct as a caller with another size would have it: cut, or zero-padded. */
static void* resized(const void* from, size_t size) {
  const size_t own = *(const size_t*)from;
  size_t* copy = memcpy(guarded(size), from, own < size ? own : size);
  *copy = size;
  return copy;
}

/* Below the size of the first release, for a struct that has not grown since. */
static void* smaller(const void* from) { return resized(from, *(const size_t*)from - 8); }
static void* larger(const void* from) { return resized(from, *(const size_t*)from + TAIL); }

/* Holds a call that fills `out`, a `type`, to its rules for other sizes. */
#define CHECK_OTHER_SIZES(type, call, is_filled)                            \
  do {                                                                      \
    type* out = smaller(NEW(type));                                         \
    REFUSED(call);                                                          \
    CHECK(all_bytes_are((char*)out + 8, sizeof(type) - 16, 0));             \
    out = larger(NEW(type));                                                \
    memset(out + 1, UNTOUCHED, TAIL);                                       \
    OK(call);                                                               \
    CHECK((is_filled) && out->struct_size == sizeof(type) + TAIL);          \
    CHECK(all_bytes_are((char*)(out + 1) + TAIL / 2, TAIL / 2, UNTOUCHED)); \
  } while (0)

static pk_pool_stats* stats_of(pk_pool* pool) {
  pk_pool_stats* stats = NEW(pk_pool_stats);
  OK(pk_pool_get_stats(pool, stats));
  CHECK(stats->struct_size == sizeof *stats);
  return stats;
}

static pk_workspace_stats* workspace_stats_of(pk_workspace* workspace) {
  pk_workspace_stats* stats = NEW(pk_workspace_stats);
  OK(pk_workspace_get_stats(workspace, stats));
  CHECK(stats->struct_size == sizeof *stats);
  return stats;
}

static pk_pointer_info* info_of(const void* pointer) {
  pk_pointer_info* info = NEW(pk_pointer_info);
  OK(pk_get_pointer_info(pointer, info));
  CHECK(info->struct_size == sizeof *info);
  return info;
}

static pk_view* vector(void* data, pk_dtype dtype, int64_t count) {
  return NEW(pk_view, .data = data, .dtype = dtype, .ndim = 1,
             .shape = guarded_copy(&count, sizeof count));
}

/* An array of two views that lie `size` apart. */
static pk_view* pair(const pk_view* first, const pk_view* second, size_t size) {
  char* both = guarded(2 * size);
  memcpy(both, resized(first, size), size);
  memcpy(both + size, resized(second, size), size);
  return (pk_view*)both;
}

static void* upload(const void* data, size_t bytes) {
  void* block;
  OK(pk_alloc(NULL, bytes, stream, &block));
  OK(pk_memcpy(block, data, bytes, stream));
  return block;
}

static int holds(const void* block, const void* expected, size_t bytes) {
  void* found = guarded(bytes);
  OK(pk_memcpy(found, block, bytes, stream));
  return memcmp(found, expected, bytes) == 0;
}

/* No transfer means that the copy is complete. */
static void finish(pk_transfer* transfer) {
  if (transfer != NULL) {
    OK(pk_transfer_wait(transfer, PK_STREAM_ANY));
    OK(pk_transfer_query(transfer));
  }
  pk_transfer_destroy(transfer);
}

static void devices_are_described_and_chosen(void) {
  const char* backend;
  const char* wanted = getenv("PYKERNELS_BACKEND");
  int threads, count, current;
  CHECK(pk_abi_version() >= PK_ABI_VERSION);
  OK(pk_backend(&backend));
  CHECK(wanted != NULL && strcmp(backend, wanted) == 0);
  OK(pk_thread_count(&threads));
  OK(pk_device_count(&count));
  CHECK(threads >= 1 && count >= 1);

  OK(pk_set_device(count - 1));
  CHECK(pk_set_device(count) == PK_ERROR_INVALID_DEVICE && strlen(pk_last_error()) > 0);
  OK(pk_get_device(&current));
  CHECK(current == count - 1);
  OK(pk_set_device(0));

  pk_device_info* info = NEW(pk_device_info);
  OK(pk_get_device_info(-1, info));
  CHECK(info->struct_size == sizeof *info && strlen(info->name) > 0);
  CHECK(info->total_bytes > 0 && info->free_bytes <= info->total_bytes);
  CHECK_OTHER_SIZES(pk_device_info, pk_get_device_info(0, out), !strcmp(out->name, info->name));
}

static void streams_order_copies(void) {
  pk_stream other;
  pk_pool* pinned;
  char *there, *back;
  void* block;
  int device = -1;
  OK(pk_stream_create(-1, &other));
  OK(pk_stream_device(other, &device));
  CHECK(device == 0);
  OK(pk_stream_register(other));
  OK(pk_stream_unregister(other));

  OK(pk_default_pool(PK_PINNED, -1, &pinned));
  OK(pk_alloc(pinned, 64, PK_STREAM_ANY, (void**)&there));
  OK(pk_alloc(pinned, 64, PK_STREAM_ANY, (void**)&back));
  OK(pk_alloc(NULL, 64, stream, &block));
  memset(there, 1, 64);
  OK(pk_memcpy_async(block, there, 64, stream));
  OK(pk_stream_wait(other, stream, 0));
  OK(pk_record_stream(block, other));
  OK(pk_memcpy_async(back, block, 64, other));
  OK(pk_stream_synchronize(other));
  CHECK(all_bytes_are(back, 64, 1));

  memset(there, 2, 64);
  OK(pk_memcpy_async(block, there, 64, stream));
  OK(pk_follow(block, 64, other));
  OK(pk_memcpy_async(back, block, 64, other));
  OK(pk_synchronize(-1));
  CHECK(all_bytes_are(back, 64, 2));

  OK(pk_free(block, PK_STREAM_HOME));
  OK(pk_free(there, PK_STREAM_ANY));
  OK(pk_free(back, PK_STREAM_UNKNOWN));
  OK(pk_stream_destroy(other));
}

static void a_pool_keeps_its_options(void) {
  const int32_t device = 0;
  pk_pool_options* asked =
      NEW(pk_pool_options, .space = PK_DEVICE, .kind = PK_POOL_CACHING, .devices = &device,
          .device_count = 1, .initial = 2 * MIB, .limit = 64 * MIB, .step = 1024,
          .collect_bytes = 32 * MIB, .collect_blocks = 100);
  pk_pool_options* got = NEW(pk_pool_options);
  pk_pool* pool;
  OK(pk_pool_create(asked, &pool));
  OK(pk_pool_get_options(pool, got));
  CHECK(got->struct_size == sizeof *got && got->space == PK_DEVICE && !got->no_growth);
  CHECK(got->kind == PK_POOL_CACHING && got->device_count == 1 && got->devices[0] == 0);
  CHECK(got->initial == 2 * MIB && got->limit == 64 * MIB && got->step == 1024);
  CHECK(got->collect_bytes == 32 * MIB && got->collect_blocks == 100);
  CHECK(stats_of(pool)->reserved >= 2 * MIB);

  OK(pk_parse_size("16 MiB", PK_DEVICE, 0, &asked->limit));
  OK(pk_pool_set_options(pool, asked));
  asked->limit = 8 * MIB;
  REFUSED(pk_pool_set_options(pool, smaller(asked)));
  CHECK_OTHER_SIZES(pk_pool_options, pk_pool_get_options(pool, out), out->limit == 16 * MIB);
  OK(pk_pool_set_options(pool, larger(asked)));
  OK(pk_pool_get_options(pool, got));
  CHECK(got->limit == 8 * MIB);
  OK(pk_pool_destroy(pool));

  REFUSED(pk_pool_create(smaller(asked), &pool));
  OK(pk_pool_create(larger(asked), &pool));
  OK(pk_pool_get_options(pool, got));
  CHECK(got->limit == 8 * MIB && got->collect_blocks == 100);
  OK(pk_pool_destroy(pool));
}

static void a_pool_counts_reuses_and_limits_blocks(void) {
  pk_pool* pool;
  void *block, *again;
  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_DEVICE, .limit = 8 * MIB), &pool));
  OK(pk_pool_allow_peer(pool, 0));
  CHECK(pk_try_alloc(pool, 1000, stream, &block) == PK_ERROR_NOT_READY);
  OK(pk_alloc(pool, 1000, stream, &block));
  CHECK((uintptr_t)block % 256 == 0);

  const pk_pool_stats* stats = stats_of(pool);
  CHECK(stats->used == 1024 && stats->requested == 1000 && stats->peak_used == 1024);
  CHECK(stats->reserved >= 1024 && stats->peak_reserved == stats->reserved);
  CHECK(stats->live_blocks == 1 && stats->idle_blocks >= 1 && stats->allocations == 1);
  CHECK(stats->driver_allocations >= 1 && stats->pages_moved == 0);
  CHECK(stats->address_space >= stats->reserved && stats->page_bytes == 2 * MIB);
#if PK_ABI_VERSION == 1
  CHECK_OTHER_SIZES(pk_pool_stats, pk_pool_get_stats(pool, out), out->page_bytes == 2 * MIB);
#endif

  OK(pk_free(block, stream));
  REFUSED(pk_free(block, stream));
  OK(pk_try_alloc(pool, 1000, stream, &again));
  CHECK(again == block);
  OK(pk_free(again, stream));
  CHECK(pk_alloc(pool, 16 * MIB, stream, &block) == PK_ERROR_OUT_OF_MEMORY && block == NULL);
  OK(pk_pool_trim(pool));
  CHECK(stats_of(pool)->reserved == 0);
  OK(pk_pool_destroy(pool));
}

static void each_kind_of_pool_can_be_the_source(void) {
  pk_pool *direct, *dry, *found;
  void* block;
  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_PAGEABLE, .kind = PK_POOL_DRY), &dry));
  OK(pk_alloc(dry, 64 * MIB, NULL, &block));
  CHECK(stats_of(dry)->used == 64 * MIB);
  OK(pk_free(block, NULL));
  OK(pk_pool_destroy(dry));

  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_PAGEABLE, .kind = PK_POOL_DIRECT), &direct));
  OK(pk_set_default_pool(direct));
  OK(pk_default_pool(PK_PAGEABLE, -1, &found));
  OK(pk_alloc(found, 100, PK_STREAM_ANY, &block));
  CHECK(stats_of(direct)->requested == 100 && info_of(block)->space == PK_PAGEABLE);
  OK(pk_free(block, PK_STREAM_ANY));
}

/* The library owns this struct, so it may be larger than ours. */
static void keep_block(const pk_block_info* block, void* kept) {
  CHECK(block->struct_size >= sizeof *block && strcmp(block->tag, "weights") == 0);
  *(pk_block_info*)kept = *block;
}

static void holds_and_locks_keep_a_freed_block(void) {
  pk_pool* pool;
  pk_block* hold;
  pk_block_info listed = {0};
  char* block;
  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_DEVICE), &pool));
  OK(pk_alloc(pool, 1000, stream, (void**)&block));
  const pk_pointer_info* info = info_of(block + 10);
  CHECK(info->space == PK_DEVICE && info->device == 0);
  CHECK(info->base == block && info->bytes == 1000);
  CHECK(info_of(&listed)->base == NULL && info_of(&listed)->device == -1);
  CHECK_OTHER_SIZES(pk_pointer_info, pk_get_pointer_info(block, out), out->bytes == 1000);

  OK(pk_set_tag(block, "weights"));
  OK(pk_hold(block, &hold));
  OK(pk_lock(block));
  OK(pk_free(block, stream));
  OK(pk_list_blocks(pool, keep_block, &listed));
  CHECK(listed.pointer == block && listed.bytes == 1000 && listed.space == PK_DEVICE);
  CHECK(listed.device == 0 && listed.freed && listed.locked);
  OK(pk_unlock(block));
  CHECK(stats_of(pool)->live_blocks == 1);
  pk_release(hold);
  CHECK(stats_of(pool)->live_blocks == 0);
  OK(pk_pool_destroy(pool));
}

static void a_shared_block_opens_with_its_contents(pk_space space) {
  pk_share_handle* handle = guarded(sizeof *handle);
  void *block, *opened;
  OK(pk_alloc_shareable(space, -1, 7, stream, &block));
  OK(pk_memcpy(block, "shared", 7, stream));
  OK(pk_share(block, handle));
  OK(pk_open_shared(handle, stream, &opened));
  CHECK(opened != block && holds(opened, "shared", 7));
  OK(pk_free(opened, stream));
  OK(pk_free(block, stream));
  REFUSED(pk_open_shared(handle, stream, &opened));
}

static void a_workspace_serves_its_scope(void) {
  const pk_workspace_options* options =
      NEW(pk_workspace_options, .device_bytes = 4096, .pinned_bytes = 2048, .key = 7, .keyed = 1);
  pk_workspace *workspace, *clone;
  void *first, *second, *pinned, *spilled;
  uint64_t footprint;
  OK(pk_workspace_create(options, -1, &workspace));
  OK(pk_workspace_enter(workspace));
  CHECK(pk_workspace_current() == workspace);
  OK(pk_alloc(NULL, 256, stream, &first));
  OK(pk_workspace_try_alloc(workspace, PK_DEVICE, 256, stream, &second));
  OK(pk_workspace_alloc(workspace, PK_PINNED, 64, stream, &pinned));
  OK(pk_workspace_alloc(workspace, PK_DEVICE, 8192, stream, &spilled));
  CHECK(second == (char*)first + 256 && info_of(pinned)->space == PK_PINNED);

  const pk_workspace_stats* stats = workspace_stats_of(workspace);
  CHECK(stats->device_capacity == 4096 && stats->device_offset == 512);
  CHECK(stats->pinned_capacity == 2048 && stats->pinned_offset == 64);
  CHECK(stats->device_spilled == 8192 && stats->pinned_spilled == 0 && stats->device == 0);
  CHECK_OTHER_SIZES(pk_workspace_stats, pk_workspace_get_stats(workspace, out),
                    out->pinned_offset == 64);

  OK(pk_workspace_attach(NULL));
  CHECK(pk_workspace_current() == NULL);
  OK(pk_workspace_detach());
  CHECK(pk_workspace_current() == workspace);
  OK(pk_workspace_leave(workspace));
  CHECK(pk_workspace_current() == NULL);
  OK(pk_footprint_get(7, PK_DEVICE, &footprint));
  CHECK(footprint >= 512 + 8192);

  OK(pk_workspace_expand(workspace, MIB, MIB));
  OK(pk_workspace_clone(workspace, &clone));
  CHECK(workspace_stats_of(clone)->device_capacity >= MIB);
  OK(pk_workspace_destroy(clone));
  OK(pk_workspace_destroy(workspace));

  REFUSED(pk_workspace_create(smaller(options), -1, &workspace));
  OK(pk_workspace_create(larger(options), -1, &workspace));
  CHECK(workspace_stats_of(workspace)->pinned_capacity >= 2048);
  OK(pk_workspace_destroy(workspace));
}

static void a_footprint_is_set_and_raised(void) {
  uint64_t bytes;
  OK(pk_footprint_set(8, PK_PINNED, 1000));
  OK(pk_footprint_set_if_greater(8, PK_PINNED, 2000));
  OK(pk_footprint_set_if_greater(8, PK_PINNED, 500));
  OK(pk_footprint_get(8, PK_PINNED, &bytes));
  CHECK(bytes == 2000);
}

static void views_are_transposed_converted_and_gathered(void) {
  int32_t numbers[] = {0, 1, 2, 3, 4, 5};
  const int64_t shape[] = {3, 2}, transposed[] = {4, 12};
  void* block = upload((float[6]){0}, 24);
  const pk_view* dst = NEW(pk_view, .data = block, .dtype = PK_FLOAT32, .ndim = 2, .shape = shape);
  const pk_view* src = NEW(pk_view, .data = numbers, .dtype = PK_INT32, .ndim = 2, .shape = shape,
                           .strides = transposed);
  pk_transfer* transfer;
  REFUSED(pk_copy(smaller(dst), src, stream, NULL));
  REFUSED(pk_copy(dst, smaller(src), stream, NULL));
  CHECK(holds(block, (float[6]){0}, 24));
  OK(pk_copy(dst, src, stream, &transfer));
  finish(transfer);
  CHECK(holds(block, (float[]){0, 3, 1, 4, 2, 5}, 24));

  double picked[2] = {0};
  const pk_view* into = vector(picked, PK_FLOAT64, 2);
  const pk_view* from = vector(block, PK_FLOAT32, 6);
  const pk_view* rows = vector((int64_t[]){-1, 1}, PK_INT64, 2);
  REFUSED(pk_gather(smaller(into), from, rows, stream, NULL));
  REFUSED(pk_gather(into, smaller(from), rows, stream, NULL));
  REFUSED(pk_gather(into, from, smaller(rows), stream, NULL));
  OK(pk_gather(into, from, rows, stream, NULL));
  CHECK(picked[0] == 5 && picked[1] == 3);

  uint8_t big_endian[] = {1, 2};
  OK(pk_copy(larger(into),
             larger(NEW(pk_view, .data = big_endian, .dtype = PK_UINT16, .byte_swapped = 1)),
             stream, NULL));
  CHECK(picked[0] == 258 && picked[1] == 258);

  char text[] = "opaque";
  const pk_view* item = NEW(pk_view, .data = text, .dtype = PK_OPAQUE, .item_bytes = 7);
  const pk_view* place = NEW(pk_view, .data = block, .dtype = PK_OPAQUE, .item_bytes = 7);
  REFUSED(pk_copy_async(smaller(place), item, stream, NULL));
  REFUSED(pk_copy_async(place, smaller(item), stream, NULL));
  OK(pk_copy_async(place, item, stream, &transfer));
  finish(transfer);
  CHECK(holds(block, text, 7));
  OK(pk_free(block, stream));
}

typedef pk_status CopyMany(const pk_view*, const pk_view*, size_t, pk_stream, pk_transfer**);

static void a_batch_steps_by_its_struct_size(CopyMany* copy, size_t dst_size, size_t src_size) {
  const int32_t before[5] = {0}, after[] = {1, 2, 3, 4, 5};
  int32_t first[] = {1, 2};
  int16_t second[] = {3, 4, 5};
  int32_t* block = upload(before, sizeof before);
  const pk_view* dsts = pair(vector(block, PK_INT32, 2), vector(block + 2, PK_INT32, 3), dst_size);
  const pk_view* srcs = pair(vector(first, PK_INT32, 2), vector(second, PK_INT16, 3), src_size);
  pk_transfer* transfer;
  if (dst_size < sizeof(pk_view) || src_size < sizeof(pk_view)) {
    REFUSED(copy(dsts, srcs, 2, stream, &transfer));
    CHECK(holds(block, before, sizeof before));
  } else {
    OK(copy(dsts, srcs, 2, stream, &transfer));
    finish(transfer);
    CHECK(holds(block, after, sizeof after));
  }
  OK(pk_free(block, stream));
}

#if PK_ABI_VERSION >= 2
static int never_interrupt(void) { return 0; }

static void an_interrupt_check_is_set_and_given_back(void) {
  CHECK(pk_set_interrupt_check(never_interrupt) == NULL);
  OK(pk_warm_up(0));
  CHECK(pk_set_interrupt_check(NULL) == never_interrupt);
}

static void totals_last_when_peaks_are_reset(void) {
  pk_pool* pool;
  void* block;
  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_DEVICE), &pool));
  OK(pk_alloc(pool, 1024, stream, &block));
  OK(pk_free(block, stream));
  OK(pk_pool_reset_peaks(pool));
  const pk_pool_stats* stats = stats_of(pool);
  CHECK(stats->peak_used == 0 && stats->total_used == 1024);
  CHECK(stats->total_reserved == stats->reserved);
  OK(pk_pool_destroy(pool));
}

static void a_suspended_pool_comes_back_with_its_bytes(void) {
  pk_pool* pool;
  void *block, *refused;
  uint64_t released = 0;
  int suspended = 0;
  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_DEVICE), &pool));
  OK(pk_alloc(pool, 5, stream, &block));
  OK(pk_memcpy(block, "kept", 5, stream));
  OK(pk_pool_suspend(pool, 1, &released));
  OK(pk_pool_is_suspended(pool, &suspended));
  CHECK(suspended && released > 0 && stats_of(pool)->reserved == 0);
  CHECK(pk_alloc(pool, 5, stream, &refused) == PK_ERROR_SUSPENDED);
  OK(pk_pool_resume(pool));
  CHECK(holds(block, "kept", 5));
  OK(pk_free(block, stream));
  OK(pk_pool_destroy(pool));

  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_PAGEABLE), &pool));
  CHECK(pk_pool_suspend(pool, 1, NULL) == PK_ERROR_NOT_SUPPORTED);
  OK(pk_pool_destroy(pool));
}

static void rows_are_scattered_and_gathered(void) {
  int32_t numbers[] = {7, 8}, picked[2] = {0};
  void* block = upload((int32_t[3]){0}, 12);
  const pk_view *table = vector(block, PK_INT32, 3), *values = vector(numbers, PK_INT32, 2);
  const pk_view* rows = vector((int64_t[]){2, 0}, PK_INT64, 2);
  pk_transfer* transfer;
  OK(pk_scatter(table, values, rows, NULL, stream, NULL));
  CHECK(holds(block, (int32_t[]){8, 0, 7}, 12));
  OK(pk_scatter_async(table, values, rows, vector((int64_t[]){1, 0}, PK_INT64, 2), stream,
                      &transfer));
  finish(transfer);
  OK(pk_gather_async(vector(picked, PK_INT32, 2), table, rows, stream, &transfer));
  finish(transfer);
  CHECK(picked[0] == 8 && picked[1] == 7);
  OK(pk_free(block, stream));
}

static void bytes_pass_through_a_file(void) {
  FILE* file = tmpfile();
  CHECK(file != NULL);
  const int fd = fileno(file);
  char* block = upload("abcd", 4);
  const pk_file_range swapped[] = {{block + 2, 4, 2}, {block, 6, 2}};
  const pk_file_range ends[] = {{block, 0, 1}, {block + 1, 5, 3}};
  OK(pk_write(fd, 0, block, 4, stream));
  OK(pk_write_many(fd, guarded_copy(swapped, sizeof swapped), 2, stream));
  OK(pk_read(block, fd, 2, 4, stream));
  CHECK(holds(block, "cdcd", 4));
  OK(pk_read_many(fd, guarded_copy(ends, sizeof ends), 2, stream));
  CHECK(holds(block, "adab", 4));
  CHECK(pk_read(block, fd, 6, 4, stream) == PK_ERROR_FILE && errno == ENODATA);
  OK(pk_free(block, stream));
  fclose(file);
}
#endif

#if PK_ABI_VERSION >= 3
static void the_callers_memory_is_pinned_and_copied(void) {
  char* memory = guarded(64);
  void* block;
  uint64_t available = 0;
  int acted = 1;
  OK(pk_available_host_memory(&available));
  OK(pk_populate(memory, 64, 0, &acted));
  CHECK(available > 0 && !acted);
  memcpy(memory, "pinned", 7);
  OK(pk_pin(memory, 64));
  OK(pk_alloc(NULL, 7, stream, &block));
  OK(pk_memcpy_with(block, memory, 7, stream, PK_COPY_COMPLETE));
  OK(pk_unpin(memory));
  CHECK(holds(block, "pinned", 7));
  OK(pk_free(block, stream));
}

static void floats_are_cast_as_they_are_read(void) {
  const double stored[2] = {1.5, 1e300};
  float loaded[2] = {0, 0};
  int overflowed = 0;
  FILE* file = tmpfile();
  CHECK(file != NULL && fwrite(stored, sizeof stored, 1, file) == 1 && fflush(file) == 0);
  const pk_file_range range = {loaded, 0, sizeof stored};
  OK(pk_read_cast(fileno(file), guarded_copy(&range, sizeof range), 1, PK_FLOAT32, PK_FLOAT64,
                  stream, &overflowed));
  CHECK(loaded[0] == 1.5F && overflowed && fclose(file) == 0);
}

static void a_gpus_array_is_compared_with_a_value(void) {
  const float values[3] = {1, 2, 3}, value = 2;
  char* answers = guarded(3);
  memset(answers, 7, 3);
  void* block = upload(values, sizeof values);
  const pk_status status =
      pk_compare(vector(answers, PK_BOOL, 3), vector(block, PK_FLOAT32, 3),
                 guarded_copy(&value, sizeof value), PK_OUTCOME_LESS | PK_OUTCOME_EQUAL, stream);
  const int has_gpu = strcmp(getenv("PYKERNELS_BACKEND"), "cpu") != 0;
  CHECK(status == (has_gpu ? PK_SUCCESS : PK_ERROR_NOT_SUPPORTED));
  CHECK(memcmp(answers, has_gpu ? "\1\1\0" : "\7\7\7", 3) == 0);
  OK(pk_free(block, stream));
}

static void an_allocator_stands_on_a_pool(void) {
  pk_pool* pool;
  void *block, *refused;
  pk_block* exported;
  OK(pk_pool_create(NEW(pk_pool_options, .space = PK_DEVICE, .limit = 64 * MIB), &pool));
  OK(pk_pool_begin_use(pool));
  CHECK(pk_pool_suspend(pool, 1, NULL) != PK_SUCCESS);
  OK(pk_pause_fences());
  OK(pk_alloc(pool, 1024, stream, &block));
  OK(pk_resume_fences());
  OK(pk_fence_reuse(block));
  OK(pk_export(block, stream, &exported));
  pk_release(exported);
  CHECK(pk_alloc(pool, 65 * MIB, stream, &refused) == PK_ERROR_OUT_OF_MEMORY);
  CHECK(pk_last_error_kind() == PK_FAILURE_MEMORY && pk_last_error_device() == 0);
  OK(pk_free(block, stream));
  OK(pk_pool_end_use(pool));
  OK(pk_pool_destroy(pool));
}
#endif

int main(void) {
  devices_are_described_and_chosen();
  OK(pk_stream_create(0, &stream));
  streams_order_copies();
  a_pool_keeps_its_options();
  a_pool_counts_reuses_and_limits_blocks();
  holds_and_locks_keep_a_freed_block();
  a_shared_block_opens_with_its_contents(PK_DEVICE);
  a_shared_block_opens_with_its_contents(PK_PAGEABLE);
  a_workspace_serves_its_scope();
  a_footprint_is_set_and_raised();
  views_are_transposed_converted_and_gathered();
  const size_t sizes[] = {sizeof(pk_view) - 8, sizeof(pk_view), sizeof(pk_view) + TAIL};
  for (int dst = 0; dst < 3; ++dst) {
    for (int src = 0; src < 3; ++src) {
      a_batch_steps_by_its_struct_size(pk_copy_many, sizes[dst], sizes[src]);
      a_batch_steps_by_its_struct_size(pk_copy_many_async, sizes[dst], sizes[src]);
    }
  }
#if PK_ABI_VERSION >= 2
  an_interrupt_check_is_set_and_given_back();
  totals_last_when_peaks_are_reset();
  a_suspended_pool_comes_back_with_its_bytes();
  rows_are_scattered_and_gathered();
  bytes_pass_through_a_file();
#endif
#if PK_ABI_VERSION >= 3
  the_callers_memory_is_pinned_and_copied();
  floats_are_cast_as_they_are_read();
  a_gpus_array_is_compared_with_a_value();
  an_allocator_stands_on_a_pool();
#endif
  each_kind_of_pool_can_be_the_source();
  OK(pk_stream_destroy(stream));
  return 0;
}
