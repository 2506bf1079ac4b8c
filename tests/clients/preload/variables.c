// A loader that keeps a driver function in a variable of the same name (LOADER), and a program that
// prints whether it finds that name by itself, and then calls through the variable.
#include <dlfcn.h>
#include <stdio.h>

extern int (*cuMemcpyHtoD_v2)(void* dst, const void* src, size_t bytes);
void* load(void);

#ifdef LOADER
int (*cuMemcpyHtoD_v2)(void* dst, const void* src, size_t bytes);

void* load(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (dlsym(driver, "cuInit") != NULL) cuMemcpyHtoD_v2 = dlsym(driver, "cuMemcpyHtoD_v2");
  return driver;
}
#elif defined(USER)
int use(void) { return load() != NULL ? cuMemcpyHtoD_v2(NULL, NULL, 8) : -1; }
#else
int use(void);

int main(void) {
  const int code = use();
  printf("%d %d\n", code, dlsym(RTLD_DEFAULT, "cuGetProcAddress_v2") != NULL);
  return 0;
}
#endif
