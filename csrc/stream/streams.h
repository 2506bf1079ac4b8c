// From callers' stream handles and device numbers to the library's objects.
#pragma once

#include <vector>

#include "stream/stream.h"

namespace pk {

struct ResolvedStream {
  Stream* stream;  // valid until this thread's next lookup
  bool capturing;
};

// A caller's handle, which is no PK_STREAM_ constant. A default stream is the one on `device`, or
// on the current device if that is -1. A stream seen lately is found with no lock.
ResolvedStream resolve_stream(pk_stream handle, int device);

// The same, without asking whether it is capturing.
Stream& peek_stream(pk_stream handle, int device);

inline StreamRef find_stream(pk_stream handle, int device) {
  return peek_stream(handle, device).shared_from_this();
}

// As find_stream, with PK_STREAM_ANY standing for the legacy stream.
inline StreamRef find_stream_or_legacy(pk_stream handle, int device) {
  return find_stream(handle == PK_STREAM_ANY ? nullptr : handle, device);
}

Stream& legacy_stream(Context& context);  // never destroyed

inline bool is_default_stream(pk_stream handle) { return reinterpret_cast<uintptr_t>(handle) <= 2; }

// The context of a caller's device number, where -1 is the current device.
Context& find_context(int device);
std::vector<Context*> contexts_in_use();
// Whether a blocking stream, one of ours or a registered one captures a graph, in this context or
// in any. No other stream can be asked.
bool any_known_capture(const Context* only = nullptr);

// Waits for all its streams, as Stream::synchronize does for one.
void synchronize_context(Context& context);

pk_stream create_stream(int device);
void destroy_stream(pk_stream handle);
void register_stream(pk_stream handle);
void unregister_stream(pk_stream handle);

}  // namespace pk
