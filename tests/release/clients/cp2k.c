/* The CP2K adapter. It installs no header, so these are the declarations that CP2K has. */
#include "client.h"

typedef struct {
  uint64_t host_size, device_size, host_used, device_used;
  uint64_t host_peak, device_peak, host_mallocs, device_mallocs;
} Stats;

void* offload_mempool_host_malloc(size_t size);
void* offload_mempool_device_malloc(size_t size);
void offload_mempool_host_free(const void* memory);
void offload_mempool_device_free(const void* memory);
void offload_mempool_clear(void);
void offload_mempool_stats_get(Stats* stats);
void offload_mempool_stats_print(int comm, void (*print)(const char*, int, int), int unit);

enum { UNIT = 6 };

static int titles;

static void count_titles(const char* line, int length, int unit) {
  CHECK(unit == UNIT && length == (int)strlen(line));
  titles += strstr(line, "OFFLOAD MEMPOOL STATISTICS") != NULL;
}

int main(void) {
  Stats* stats = guarded(sizeof *stats);
  char* host = offload_mempool_host_malloc(100);
  void* device = offload_mempool_device_malloc(200);
  OK(pk_memcpy(device, "cp2k", 5, NULL));
  OK(pk_memcpy(host, device, 5, NULL));
  CHECK(strcmp(host, "cp2k") == 0);

  offload_mempool_stats_get(stats);
  CHECK(stats->host_used == 100 && stats->host_size >= 100 && stats->host_mallocs >= 1);
  CHECK(stats->device_used == 200 && stats->device_size >= 200 && stats->device_mallocs >= 1);
  offload_mempool_stats_print(0, count_titles, UNIT);
  CHECK(titles == 1);

  offload_mempool_host_free(host);
  offload_mempool_device_free(device);
  offload_mempool_clear();
  offload_mempool_stats_get(stats);
  CHECK(stats->host_size == 0 && stats->host_peak >= 100);
  CHECK(stats->device_size == 0 && stats->device_peak >= 200);
  return 0;
}
