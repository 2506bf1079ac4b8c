#pragma once

#include <sched.h>
#include <unistd.h>

namespace pk {

// The CPUs open to the main thread or to the calling one, as of now.
inline cpu_set_t allowed_cpus() {
  cpu_set_t process{};
  cpu_set_t thread{};
  sched_getaffinity(getpid(), sizeof process, &process);
  sched_getaffinity(0, sizeof thread, &thread);
  CPU_OR(&process, &process, &thread);
  return process;
}

}  // namespace pk
