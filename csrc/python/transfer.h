// Copies that outlast their call, and the Python objects that they keep alive.
//
// The library cannot hold a NumPy array or a tensor, nor call Python when a copy ends. So a
// Transfer references them, and one queue references every Transfer that may still be running, even
// if the program has dropped it. Each new copy polls a few in the queue, and synchronize polls them
// all.
//
// The GIL guards all of it. Dropping an array can run Python code that starts another copy, so
// nothing is dropped while the queue is being relinked.
#pragma once

#include "python/support.h"

namespace pk::python {

// A transfer that counts as complete until it is begun. It is made before the copy starts, so that
// nothing can fail between that and the keeping of `needed`. If `warns`, an error that no wait has
// raised becomes a warning.
Ref new_transfer(Ref needed, bool warns);

// Takes over `handle`. Null means that the copy has ended already.
void begin_transfer(PyObject* transfer, pk_transfer* handle);

// Orders `stream`, or the host with PK_STREAM_ANY, after the copy, and raises its error.
bool wait_for_transfer(PyObject* transfer, pk_stream stream);

// Lets go of what ended copies needed. It takes a short time however many are still running.
void release_some_transfers();

// The same for all of them, after a wait.
void release_all_transfers();

// Whether a copy was running when last polled. It calls neither the library nor Python.
bool any_transfer_running();

bool add_transfers(PyObject* module);

}  // namespace pk::python
