/* Exits with a pool, blocks and a transfer live, and copies queued. Its argument, a number, chooses
 * who cleans up: nobody, or an exit handler that runs after the driver's own, or one before it. */

#include <pykernels.h>
#include <string.h>

#include "check.h"

enum { kBytes = 4 << 20 };

static pk_pool* pool;
static pk_stream stream;
static pk_transfer* transfer;
static void *device, *pinned;

/* As a global object's destructor would. With the driver gone these may fail, but not crash. */
static void clean_up(void) {
  void* block = NULL;
  pk_transfer_query(transfer);
  pk_transfer_destroy(transfer);
  pk_alloc(pool, kBytes, stream, &block);
  pk_free(block, stream);
  pk_free(device, stream);
  pk_free(pinned, stream);
  pk_pool_trim(pool);
  pk_pool_destroy(pool);
  pk_stream_destroy(stream);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  const int ending = atoi(argv[1]) % 3;
  if (ending == 1) atexit(clean_up);

  const pk_pool_options options = {.struct_size = sizeof options, .space = PK_DEVICE};
  pk_pool* pinned_pool = NULL;
  const char* backend = NULL;
  CHECK(pk_backend(&backend) == 0 && pk_stream_create(-1, &stream) == 0);
  CHECK(pk_pool_create(&options, &pool) == 0 && pk_default_pool(PK_PINNED, -1, &pinned_pool) == 0);
  CHECK(pk_alloc(pool, kBytes, stream, &device) == 0);
  CHECK(pk_alloc(pinned_pool, kBytes, stream, &pinned) == 0);
  if (ending == 2) atexit(clean_up);

  void* freed = NULL;
  CHECK(pk_alloc(NULL, kBytes, stream, &freed) == 0);
  /* Enough to keep a real link busy for some milliseconds. */
  for (int left = strcmp(backend, "cuda") == 0 ? 200 : 2; left > 0; --left) {
    CHECK(pk_memcpy_async(freed, pinned, kBytes, stream) == 0);
  }
  CHECK(pk_free(freed, PK_STREAM_ANY) == 0);

  pk_view to = {.struct_size = sizeof to, .data = device, .dtype = PK_INT32};
  pk_view from = to;
  from.data = pinned;
  CHECK(pk_copy_async(&to, &from, stream, &transfer) == 0);
  puts("end");
  return 0;
}
