// copier ROUTE STEP...
//
// Each step is a copy, "symbol,option,option=number...", or else "fork" or "close". For each copy
// it prints a line of JSON before the call and one after.
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../check.h"
#include "stand_in.h"

typedef enum { PLAIN, UP, DOWN, ROWS, PLANES } Form;
typedef struct {
  const char *symbol, *name;
  int version;
  Form form;
  bool async, per_thread;
} Entry;

#define ENTRY(symbol, name, ...) {#symbol, #name, __VA_ARGS__},
static const Entry entries[] = {COPIES(ENTRY)};

enum { ROOM = 10 << 20, SLACK = 4096 };
static const CUstream kCreated = (CUstream)0x10000;
static const char* route;
static void *driver, *plugin;
static const Controls* controls;
static char noise[ROOM + SLACK];

typedef void* Find(const char* name);
typedef CUresult Lookup(const char*, void**, int, cuuint64_t);
typedef CUresult Lookup2(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);
Find find_linked __attribute__((weak));

static bool by(const char* name) { return strcmp(route, name) == 0; }

static void* look_up(const Entry* entry) {
  Lookup* first = dlsym(driver, "cuGetProcAddress");
  Lookup2* second = by("linked_lookup") ? find_linked("cuGetProcAddress_v2")
                                        : dlsym(driver, "cuGetProcAddress_v2");
  if (by("lookup_through_v2")) CHECK(!second("cuGetProcAddress", (void**)&first, 11080, 0, NULL));
  if (by("v2_through_lookup")) CHECK(!first("cuGetProcAddress", (void**)&second, 12000, 0));
  void* found = NULL;
  const cuuint64_t flags = entry->per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
  if (by("lookup") || by("lookup_through_v2")) {
    CHECK(first(entry->name, &found, 11080, flags) == CUDA_SUCCESS);
  } else {
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    CHECK(second(entry->name, &found, entry->version, flags, &status) == CUDA_SUCCESS);
    CHECK(status == CU_GET_PROC_ADDRESS_SUCCESS);
  }
  return found;
}

static void* find(const Entry* entry) {
  if (by("handle")) return dlsym(driver, entry->symbol);
  if (by("default")) return dlsym(RTLD_DEFAULT, entry->symbol);
  if (by("linked")) return find_linked(entry->symbol);
  if (by("plugin")) return ((Find*)dlsym(plugin, "find_linked"))(entry->symbol);
  if (by("plugin_default")) return ((Find*)dlsym(plugin, "find_default"))(entry->symbol);
  return look_up(entry);
}

// An option with no number is 1.
static size_t option(const char* step, const char* name, size_t otherwise) {
  for (const size_t size = strlen(name); (step = strchr(step, ',')) != NULL;) {
    if (strncmp(++step, name, size) != 0) continue;
    if (step[size] == '=') return strtoull(step + size + 1, NULL, 10);
    if (step[size] == ',' || step[size] == '\0') return 1;
  }
  return otherwise;
}
#define HAS(name) option(step, name, 0)

typedef struct {
  char* memory;
  CUmemorytype type;
  size_t x, y, z, pitch, rows;
} End;

static char* row(End end, size_t y, size_t z) {
  return end.memory + ((end.z + z) * end.rows + end.y + y) * end.pitch + end.x;
}

#define SET(call, end)                                                             \
  call.end##MemoryType = end.type;                                                 \
  call.end##Host = end.type == CU_MEMORYTYPE_HOST ? end.memory : NULL;             \
  call.end##Device = end.type == CU_MEMORYTYPE_HOST ? 0 : (CUdeviceptr)end.memory; \
  call.end##XInBytes = end.x;                                                      \
  call.end##Y = end.y;                                                             \
  call.end##Pitch = end.pitch

static CUresult call(const Entry* entry, End dst, End src, size_t width, size_t height,
                     size_t depth, CUstream stream, bool no_arguments) {
  CUDA_MEMCPY2D rows = {.WidthInBytes = width, .Height = height};
  CUDA_MEMCPY3D planes = {.WidthInBytes = width,
                          .Height = height,
                          .Depth = depth,
                          .dstZ = dst.z,
                          .dstHeight = dst.rows,
                          .srcZ = src.z,
                          .srcHeight = src.rows};
  SET(rows, dst);
  SET(rows, src);
  SET(planes, dst);
  SET(planes, src);
  const bool pitched = entry->form >= ROWS;
  void* arguments = entry->form == ROWS ? (void*)&rows : &planes;
  void* first = no_arguments ? NULL : pitched ? arguments : row(dst, 0, 0);
  void* second = pitched ? NULL : row(src, 0, 0);
  void* function = find(entry);
  CHECK(function != NULL);
  dprintf(1,
          "{\"event\": \"call\", \"symbol\": \"%s\", \"dst\": %zu, \"src\": %zu, \"bytes\": %zu, "
          "\"stream\": %zu}\n",
          entry->symbol, (size_t)first, (size_t)second,
          pitched && no_arguments ? 0 : width * height * depth, (size_t)stream);
  if (pitched) {
    return entry->async ? ((CUresult (*)(void*, CUstream))function)(first, stream)
                        : ((CUresult (*)(void*))function)(first);
  }
  return entry->async ? ((CUresult (*)(void*, void*, size_t, CUstream))function)(first, second,
                                                                                 width, stream)
                      : ((CUresult (*)(void*, void*, size_t))function)(first, second, width);
}

static Conditions conditions(const char* step, CUstream stream) {
  const CUstream another = stream == CU_STREAM_LEGACY ? kCreated : CU_STREAM_LEGACY;
  return (Conditions){
      .capturing = HAS("capturing")           ? stream
                   : HAS("another_capturing") ? another
                                              : NULL,
      .held = HAS("held") || HAS("held_for") ? stream
              : HAS("another_held")          ? another
                                             : NULL,
      .held_for = HAS("held_for"),
      .other_context = HAS("other_context"),
      .integrated = HAS("integrated"),
      .cannot_pin = HAS("cannot_pin"),
      .staged_failure = HAS("staged_failure"),
      .direct_failure = HAS("direct_failure"),
  };
}

static void mark(const char* step, char* host, char* device, size_t width, size_t room) {
  const Kind kind = HAS("managed") ? MANAGED : HAS("foreign") ? FOREIGN : DEVICE;
  if (!HAS("no_device")) controls->mark(device, HAS("overrun") ? width / 2 : room, kind);
  if (HAS("pinned")) controls->mark(host, room, PINNED);
  if (HAS("pinned_head")) controls->mark(host, width / 2, PINNED);
  if (HAS("pinned_tail")) controls->mark(host + SLACK, room - SLACK, PINNED);
  if (HAS("pinned_middle")) controls->mark(host + SLACK, width / 2, PINNED);
  if (HAS("managed_host")) controls->mark(host, room, MANAGED);
  if (HAS("no_host")) controls->mark(host, room, DEVICE);
}

static bool has_engine(void) {
  void* library = dlopen("libpykernels.so", RTLD_NOW | RTLD_NOLOAD);
  if (library != NULL) dlclose(library);
  return library != NULL;
}

// `memory` has three rooms: for the host, the device, and the bytes expected.
static void copy(const char* step, char* memory, unsigned* seed) {
  const Entry* entry = entries;
  const size_t length = strcspn(step, ",");
  while (strlen(entry->symbol) != length || strncmp(entry->symbol, step, length) != 0) {
    CHECK(++entry < entries + sizeof entries / sizeof *entries);
  }
  const bool pitched = entry->form >= ROWS, deep = entry->form == PLANES;
  const size_t width = option(step, "width", pitched ? 8200 : (2 << 20) + 4099);
  const size_t height = option(step, "height", deep ? 65 : pitched ? 260 : 1);
  const size_t depth = deep ? 4 : 1;
  End host = {memory, CU_MEMORYTYPE_HOST, 3, pitched, deep, width + 21, height + 1};
  End device = {memory + ROOM, CU_MEMORYTYPE_DEVICE, 16, 2 * pitched, 0, width + 56, height + 3};
  if (HAS("dense")) device = (End){device.memory, device.type, 0, 0, 0, width, height};
  const size_t room = SLACK + (pitched ? (width + 56) * (height + 3) * (depth + deep) : width);
  CHECK(room <= ROOM);
  memcpy(host.memory, noise + rand_r(seed) % (SLACK / 4), room);
  memcpy(device.memory, noise + SLACK / 2 + rand_r(seed) % (SLACK / 4), room);
  mark(step, host.memory, device.memory, width, room);

  const bool down = entry->form == DOWN || HAS("down");
  const End dst = down ? host : device, src = down ? device : host;
  End expected = dst;
  expected.memory = memcpy(memory + 2 * ROOM, dst.memory, room);
  if (HAS("unified")) host.type = device.type = CU_MEMORYTYPE_UNIFIED;
  if (HAS("array")) device.type = CU_MEMORYTYPE_ARRAY;
  if (HAS("short_pitch")) device.pitch = width - 1;
  if (HAS("unmapped")) host.memory = (char*)SLACK;
  const bool reversed = down != HAS("swapped");
  const CUstream stream = entry->async && HAS("stream") ? kCreated : NULL;
  const CUstream implied = entry->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  controls->impose(conditions(step, stream != NULL ? stream : implied));

  const CUresult code = call(entry, reversed ? host : device, reversed ? device : host, width,
                             height, depth, stream, HAS("null"));

  for (size_t z = 0; z < depth && code == CUDA_SUCCESS; ++z) {
    for (size_t y = 0; y < height; ++y) memcpy(row(expected, y, z), row(src, y, z), width);
  }
  const bool right = memcmp(expected.memory, dst.memory, room) == 0;
  dprintf(1, "{\"event\": \"return\", \"code\": %d, \"right\": %d, \"engine\": %d}\n", code, right,
          has_engine());
  controls->forget(memory);
  controls->forget(memory + SLACK);
  controls->forget(memory + ROOM);
}

static void* repeat(void* step) {
  char* memory = malloc(3 * ROOM);
  unsigned seed = (uintptr_t)memory >> 12;
  for (size_t times = option(step, "times", 1); times > 0; --times) copy(step, memory, &seed);
  free(memory);
  return NULL;
}

// The child makes the next step and exits, and the parent goes on after that one.
static void fork_for(char* step) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    repeat(step);
    exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int count, char** arguments) {
  route = arguments[1];
  if (by("plugin") || by("plugin_default")) CHECK(plugin = dlopen("liblinked.so", RTLD_NOW));
  CHECK(driver = dlopen("libcuda.so.1", RTLD_NOW | (by("default") ? RTLD_GLOBAL : RTLD_LOCAL)));
  CHECK(controls = dlsym(driver, "stand_in"));
  uint64_t state = 88172645463325252;
  for (size_t at = 0; at < sizeof noise; at += sizeof state) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    memcpy(noise + at, &state, sizeof state);
  }
  static char memory[3 * ROOM];
  unsigned seed = 1;
  for (int i = 2; i < count; ++i) {
    char* step = arguments[i];
    pthread_t threads[16];
    if (strcmp(step, "fork") == 0) {
      fork_for(arguments[++i]);
    } else if (strcmp(step, "close") == 0) {
      fclose(stderr);
    } else if (HAS("threads")) {
      for (size_t t = 0; t < HAS("threads"); ++t) pthread_create(threads + t, NULL, repeat, step);
      for (size_t t = 0; t < HAS("threads"); ++t) pthread_join(threads[t], NULL);
    } else {
      copy(step, memory, &seed);
    }
  }
  return 0;
}
