// The driver's symbols as the linker binds them: part of a program, or a plug-in.
#include <dlfcn.h>
#include <string.h>

#include "stand_in.h"

void* find_linked(const char* name) {
#define FIND(symbol, ...) \
  if (strcmp(name, #symbol) == 0) return symbol;
  COPIES(FIND)
  FIND(cuGetProcAddress_v2)
  return NULL;
}

void* find_default(const char* name) {
  void* volatile found = dlsym(RTLD_DEFAULT, name);  // a tail call would ask for our caller
  return found;
}
