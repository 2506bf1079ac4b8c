// A loader that keeps a driver function in a variable of the same name (LOADER), a library that
// calls through the variable (USER), and a program that prints what came of it. With an argument,
// the program first gives up its access to /proc/self, as a change of user does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

extern int (*cuMemcpyHtoD_v2)(void* dst, const void* src, size_t bytes);
void* load(void);

#ifdef LOADER
int (*cuMemcpyHtoD_v2)(void* dst, const void* src, size_t bytes);

void* load(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (cuMemcpyHtoD_v2 == NULL) cuMemcpyHtoD_v2 = dlsym(driver, "cuMemcpyHtoD_v2");
  return driver;
}
#elif defined(USER)
int use(void) { return load() != NULL ? cuMemcpyHtoD_v2(NULL, NULL, 8) : -1; }

int finds_the_variable(void) {
  return dlsym(RTLD_DEFAULT, "cuMemcpyHtoD_v2") == &cuMemcpyHtoD_v2 &&
         dlsym(dlopen(NULL, RTLD_NOW), "cuMemcpyHtoD_v2") == &cuMemcpyHtoD_v2;
}
#else
int use(void);
int finds_the_variable(void);
int cuMemcpyDtoH_v2(void* dst, const void* src, size_t bytes) __attribute__((weak));

int main(int count, char** arguments) {
  if (count > 1) {
    dlopen("libcuda.so.1", RTLD_NOW);  // while its folder can still be read
    if (getuid() == 0 ? setuid(65534) : prctl(PR_SET_DUMPABLE, 0)) return 1;
  }
  printf("code %d\n", use());
  printf("variable %d\n", finds_the_variable());
  printf("global %d\n", dlsym(RTLD_DEFAULT, "cuGetProcAddress_v2") != NULL);
  printf("weak %d\n", cuMemcpyDtoH_v2 != NULL);
  return 0;
}
#endif
