// routes ROUTE
//
// Makes one large upload and one download, and exits with 0 if the bytes come back. It runs on the
// real driver and on the stand-in, as a program or as a plug-in whose `main` is called. The route
// is how it finds the two functions: linked, dlsym, default, next or lookup. With BY_ADDRESS the
// linked ones are called through pointers, and with EARLY a constructor does it all.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

#include "../check.h"

enum { BYTES = 8 << 20 };
typedef CUresult Upload(CUdeviceptr dst, const void* src, size_t bytes);
typedef CUresult Download(void* dst, CUdeviceptr src, size_t bytes);

static void* find(const char* route, const char* name, const char* symbol) {
  void* volatile found = NULL;  // a tail call would ask for our caller
  if (strcmp(route, "dlsym") == 0) found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
  if (strcmp(route, "default") == 0) found = dlsym(RTLD_DEFAULT, symbol);
  if (strcmp(route, "next") == 0) found = dlsym(RTLD_NEXT, symbol);
  if (strcmp(route, "lookup") == 0) CHECK(!cuGetProcAddress(name, (void**)&found, 12000, 0, NULL));
  CHECK(found != NULL);
  return found;
}

static void copy(const char* route, CUdeviceptr device, const char* sent, char* received) {
  if (strcmp(route, "linked") != 0) {
    CHECK(!((Upload*)find(route, "cuMemcpyHtoD", "cuMemcpyHtoD_v2"))(device, sent, BYTES));
    CHECK(!((Download*)find(route, "cuMemcpyDtoH", "cuMemcpyDtoH_v2"))(received, device, BYTES));
    return;
  }
#ifdef BY_ADDRESS
  static Upload* volatile in_data = cuMemcpyHtoD;
  Download* volatile in_code = cuMemcpyDtoH;
  CHECK(!in_data(device, sent, BYTES) && !in_code(received, device, BYTES));
#else
  CHECK(!cuMemcpyHtoD(device, sent, BYTES) && !cuMemcpyDtoH(received, device, BYTES));
#endif
}

static void run(const char* route) {
  static char sent[BYTES], received[BYTES];
  for (size_t i = 0; i < BYTES; ++i) sent[i] = (char)(i % 251);
  CUdevice first;
  CUcontext context;
  CUdeviceptr device;
  CHECK(!cuInit(0) && !cuDeviceGet(&first, 0) && !cuDevicePrimaryCtxRetain(&context, first));
  CHECK(!cuCtxSetCurrent(context) && !cuMemAlloc(&device, BYTES));
  copy(route, device, sent, received);
  CHECK(memcmp(sent, received, BYTES) == 0);
}

#ifdef EARLY
__attribute__((constructor)) static void start(void) { run("linked"); }
#endif

int main(int count, char** arguments) {
  if (count > 1) run(arguments[1]);
  return 0;
}
