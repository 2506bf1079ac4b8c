/* What the clients share. */
#pragma once

#include <pykernels.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == PK_SUCCESS)
#define REFUSED(call) CHECK((call) == PK_ERROR_INVALID_VALUE)

static inline void check(int holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nThe last error: %s\n", file, line, text, pk_last_error());
  exit(1);
}

/* Zeroed bytes that end where a forbidden page begins, so a library that reads or writes past
 * them crashes. They are never given back. */
static inline void* guarded(size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  CHECK(bytes <= page);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return pages + page - bytes;
}

static inline void* guarded_copy(const void* from, size_t bytes) {
  return memcpy(guarded(bytes), from, bytes);
}

static inline int all_bytes_are(const void* memory, size_t bytes, unsigned char value) {
  for (size_t i = 0; i < bytes; ++i) {
    if (((const unsigned char*)memory)[i] != value) return 0;
  }
  return 1;
}
