// Somebody else's preload library, which prints a line for each cuMemcpyHtoD_v2 that it sees. It
// hooks dlsym (DLSYM), or exports the symbol and forwards to the next (NEXT) or the driver
// (HANDLE).
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef int Upload(void* dst, const void* src, size_t bytes);
static const char kName[] = "cuMemcpyHtoD_v2";

static int forward(Upload* real, void* dst, const void* src, size_t bytes) {
  dprintf(1, "{\"event\": \"hook\"}\n");
  return real(dst, src, bytes);
}

#ifdef DLSYM
typedef void* Dlsym(void* handle, const char* name);
static Upload* looked_up;

static int hook(void* dst, const void* src, size_t bytes) {
  return forward(looked_up, dst, src, bytes);
}

static Dlsym* next_dlsym(void) {
  Dlsym* libcs = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (libcs == NULL) libcs = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  void* volatile next = libcs(RTLD_NEXT, "dlsym");
  return next;
}

void* dlsym(void* handle, const char* name) {
  if (handle == RTLD_NEXT || handle == RTLD_DEFAULT || strcmp(name, kName) != 0) {
    return next_dlsym()(handle, name);
  }
  looked_up = next_dlsym()(handle, name);
  return looked_up != NULL ? hook : NULL;
}
#else
#define next_dlsym() dlsym
#endif

#if defined(NEXT) || defined(HANDLE)
int cuMemcpyHtoD_v2(void* dst, const void* src, size_t bytes) {
#ifdef NEXT
  void* where = RTLD_NEXT;
#else
  void* where = dlopen("libcuda.so.1", RTLD_NOW);
#endif
  return forward(next_dlsym()(where, kName), dst, src, bytes);
}
#endif
