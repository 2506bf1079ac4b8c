// Lets Ctrl-C, and any other signal with a Python handler, be heard during the library's waits.
#pragma once

#include "pykernels.h"

namespace pk::python {

// While it lives, the main thread's waits run signal handlers, and end if one raises. That
// exception is set when this goes. Both ends need the GIL.
class Interrupts {
 public:
  Interrupts();
  ~Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;

 private:
  pk_interrupt_check previous_ = nullptr;
  bool main_thread_;
};

// For a failed call whose caller drops exceptions, as NumPy does those of the buffer protocol. If a
// handler has raised the present one, it is raised at the next bytecode instead.
void postpone_interrupt();

}  // namespace pk::python
