// The flat ABI. No function here calls another by its exported name: a library loaded earlier may
// export the same names for another struct layout.
#include "pykernels/flat.h"

#include <cstddef>

#include "api/allocation.h"
#include "api/boundary.h"
#include "base/bytes.h"
#include "copy/layout/element.h"
#include "copy/order/background.h"
#include "copy/paths/contiguous.h"
#include "pool/books/registry.h"
#include "pool/calls/defaults.h"
#include "pool/calls/free.h"
#include "stream/streams.h"

using namespace pk;

static_assert(sizeof(MemoryBuffer) == 24 && offsetof(MemoryBuffer, memorySpace) == 8 &&
              offsetof(MemoryBuffer, mathDomain) == 12 && offsetof(MemoryBuffer, size) == 16);

namespace {

size_t byte_count(uint32_t size, int32_t domain) {
  const size_t item = dtype_bytes(domain);
  if (item == 0) {
    fail(PK_ERROR_INVALID_VALUE, "Math domain %d is %s, so the buffer has no size in bytes.",
         domain, domain == MathDomain_Null ? "Null" : "unknown");
  }
  return size * item;
}

int copy(const MemoryBuffer* dest, const MemoryBuffer* source) {
  return guarded_retrying([&] {
    if (required(dest, "dest").size == 0) return;
    const size_t bytes = byte_count(dest->size, dest->mathDomain);
    const void* from = pointer_to(required(source, "source").pointer);
    const size_t stated = source->size * dtype_bytes(source->mathDomain);
    if (stated < bytes && source->mathDomain != MathDomain_Null && !Hold(from)) {
      fail(PK_ERROR_INVALID_VALUE, "The destination needs %zu bytes, but the source has only %zu.",
           bytes, byte_count(source->size, source->mathDomain));
    }
    copy_memory(pointer_to(dest->pointer), from, bytes, nullptr, Pinned::complete,
                {.for_uploads = true});
  });
}

int copy(uintptr_t dest, uintptr_t source, uint32_t size, int32_t space, int32_t domain) {
  const MemoryBuffer to{dest, space, domain, size};
  const MemoryBuffer from{source, space, domain, size};
  return copy(&to, &from);
}

void allocate(pk_space space, uintptr_t& out, uint32_t size, int32_t domain) {
  out = 0;
  if (size == 0) return;
  const size_t bytes = byte_count(size, domain);
  PoolGroup* pool = space == PK_PINNED ? &default_group(space, -1)
                                       : &default_group(space, find_context(-1).device());
  out = address_of(outwaiting_copies([&] { return allocate_block(pool, bytes, PK_STREAM_ANY); }));
}

int allocate(pk_space space, MemoryBuffer* buffer) {
  return guarded_retrying([&] {
    MemoryBuffer& checked = required(buffer, "buffer");
    allocate(space, checked.pointer, checked.size, checked.mathDomain);
  });
}

int allocate(pk_space space, uintptr_t* out, uint32_t size, int32_t domain) {
  if (size == 0 && out == nullptr) return PK_SUCCESS;
  return guarded_retrying([&] { allocate(space, required(out, "out"), size, domain); });
}

int release(uintptr_t pointer) {
  return guarded_retrying([&] {
    if (pointer == 0) return;
    // A background copy holds our blocks, but cannot hold the driver's.
    if (owner_of(pointer_to(pointer)) == nullptr) {
      const uintptr_t end = std::max(backend().locate(pointer_to(pointer)).end, pointer);
      await_background({pointer_to(pointer), end - pointer}, {});
    }
    wait_and_free(pointer_to(pointer));
  });
}

int release(const MemoryBuffer* buffer) {
  return guarded_retrying([&] { return release(required(buffer, "buffer").pointer); });
}

}  // namespace

#define PK_FLAT_COPY(name)                                                                \
  PK_EXPORT int name(MemoryBuffer* dest, const MemoryBuffer* source) {                    \
    return copy(dest, source);                                                            \
  }                                                                                       \
  PK_EXPORT int name##Raw(uintptr_t dest, uintptr_t source, uint32_t size, int32_t space, \
                          int32_t domain) {                                               \
    return copy(dest, source, size, space, domain);                                       \
  }
PK_FLAT_COPY(_HostToHostCopy)
PK_FLAT_COPY(_HostToDeviceCopy)
PK_FLAT_COPY(_DeviceToHostCopy)
PK_FLAT_COPY(_DeviceToDeviceCopy)
PK_FLAT_COPY(_AutoCopy)

PK_EXPORT int _Alloc(MemoryBuffer* buffer) { return allocate(PK_DEVICE, buffer); }
PK_EXPORT int _AllocHost(MemoryBuffer* buffer) { return allocate(PK_PINNED, buffer); }
PK_EXPORT int _AllocRaw(uintptr_t* out, uint32_t size, int32_t /*space*/, int32_t domain) {
  return allocate(PK_DEVICE, out, size, domain);
}
PK_EXPORT int _AllocHostRaw(uintptr_t* out, uint32_t size, int32_t /*space*/, int32_t domain) {
  return allocate(PK_PINNED, out, size, domain);
}

PK_EXPORT int _Free(const MemoryBuffer* buffer) { return release(buffer); }
PK_EXPORT int _FreeHost(const MemoryBuffer* buffer) { return release(buffer); }
PK_EXPORT int _FreeRaw(uintptr_t pointer, uint32_t /*size*/, int32_t /*space*/,
                       int32_t /*domain*/) {
  return release(pointer);
}
PK_EXPORT int _FreeHostRaw(uintptr_t pointer, uint32_t /*size*/, int32_t /*space*/,
                           int32_t /*domain*/) {
  return release(pointer);
}

PK_EXPORT int _GetDevice(int* device) { return pk_get_device(device); }
PK_EXPORT int _SetDevice(int device) {
  return guarded_retrying([&] { backend().set_current_device(device); });
}
PK_EXPORT int _GetDeviceCount(int* count) { return pk_device_count(count); }
PK_EXPORT int _ThreadSynchronize(void) { return pk_synchronize(-1); }
