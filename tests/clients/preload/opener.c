// opener FLAGS PLUGIN [ARGUMENT...]: opens a plug-in with those flags, and calls its `main`.
#include <dlfcn.h>

#include "../check.h"

int main(int count, char** arguments) {
  void* plugin = dlopen(arguments[2], atoi(arguments[1]));
  CHECK(plugin != NULL && dlerror() == NULL);
  return ((int (*)(int, char**))dlsym(plugin, "main"))(count - 2, arguments + 2);
}
