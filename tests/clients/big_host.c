/* When preloaded, it shows a host of 64 CPUs, whose cgroup files lie under $FAKE_ROOT. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int sched_getaffinity(pid_t thread, size_t bytes, cpu_set_t* cpus) {
  (void)thread;
  CPU_ZERO_S(bytes, cpus);
  for (int cpu = 0; cpu < 64; ++cpu) CPU_SET_S(cpu, bytes, cpus);
  return 0;
}

FILE* fopen64(const char* path, const char* mode) {
  FILE* (*real)(const char*, const char*) = dlsym(RTLD_NEXT, "fopen64");
  if (strstr(path, "/cgroup") == NULL) return real(path, mode);
  char moved[PATH_MAX];
  snprintf(moved, sizeof moved, "%s%s", getenv("FAKE_ROOT"), path);
  return real(moved, mode);
}

FILE* fopen(const char* path, const char* mode) { return fopen64(path, mode); }
