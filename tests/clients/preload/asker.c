// Prints what lookups give and what they leave in dlerror. Built as a plug-in, and with MAIN as the
// program that loads it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static void show(const char* how, const char* name, void* found) {
  const char* error = dlerror();
  printf("%s %s: error %s; ", how, name, error != NULL ? error : "none");
  Dl_info place = {.dli_fname = "/nowhere"};
  if (found != NULL) dladdr(found, &place);
  printf("in %s\n", strrchr(place.dli_fname, '/') + 1);
}

static void ask(char** names) {
  void* libc = dlopen("libc.so.6", RTLD_NOW);
  void* program = dlopen(NULL, RTLD_NOW);
  for (; *names != NULL; ++names) {
    show("default", *names, dlsym(RTLD_DEFAULT, *names));
    show("next", *names, dlsym(RTLD_NEXT, *names));
    show("libc", *names, dlsym(libc, *names));
    show("program", *names, dlsym(program, *names));
  }
}

#ifdef MAIN
// asker PLUGIN NAME...
int main(int count, char** arguments) {
  printf("errno %d\n", errno);
  show("at the start", "", NULL);
  void* plugin = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
  if (plugin == NULL) return 1;
  ask(arguments + 2);
  puts("from the plug-in");
  ((void (*)(char**))dlsym(plugin, "ask_from_plugin"))(arguments + 2);
  return 0;
}
#else
void ask_from_plugin(char** names) { ask(names); }
void cudnnOnlyInPlugin(void) {}
// The driver, which the plug-in may link, has this too.
void cuInit(void) {}
#endif
