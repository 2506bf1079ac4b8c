/* Every function of pykernels/flat.h. */
#include <pykernels/flat.h>

#include "client.h"

/* The bytes between the address that a function is given and the fields. */
#ifndef BEFORE_FIELDS
#define BEFORE_FIELDS 0
#endif

enum { COUNT = 4, HOST = MemorySpace_Host, DEVICE = MemorySpace_Device, FLOAT = MathDomain_Float };

static float data[COUNT] = {1, 2, 3, 4};

static MemoryBuffer* fields(MemoryBuffer* buffer) {
  return (MemoryBuffer*)((char*)buffer + BEFORE_FIELDS);
}

static MemoryBuffer* buffer_at(void* pointer, int32_t space) {
  MemoryBuffer* buffer = guarded(BEFORE_FIELDS + sizeof *buffer);
  *fields(buffer) = (MemoryBuffer){(uintptr_t)pointer, space, FLOAT, COUNT};
  return buffer;
}

static void data_passes_through_every_copy(void) {
  float back[COUNT] = {0};
  MemoryBuffer *pinned = buffer_at(NULL, HOST), *first = buffer_at(NULL, DEVICE),
               *second = buffer_at(NULL, DEVICE), *third = buffer_at(NULL, DEVICE);
  OK(_AllocHost(pinned));
  OK(_Alloc(first));
  OK(_Alloc(second));
  OK(_Alloc(third));
  OK(_HostToHostCopy(pinned, buffer_at(data, MemorySpace_Pageable)));
  OK(_HostToDeviceCopy(first, pinned));
  OK(_DeviceToDeviceCopy(second, first));
  OK(_AutoCopy(third, second));
  OK(_DeviceToHostCopy(buffer_at(back, MemorySpace_Pageable), third));
  CHECK(memcmp(back, data, sizeof data) == 0);
  CHECK(memcmp((void*)fields(pinned)->pointer, data, sizeof data) == 0);

  fields(first)->mathDomain = MathDomain_Null;
  REFUSED(_AutoCopy(first, second));
  OK(_FreeHost(pinned));
  OK(_Free(first));
  OK(_Free(second));
  OK(_Free(third));
  REFUSED(_Free(third));
}

static void data_passes_through_every_raw_copy(void) {
  float back[COUNT] = {0};
  uintptr_t pinned, first, second, third;
  OK(_AllocHostRaw(&pinned, COUNT, HOST, FLOAT));
  OK(_AllocRaw(&first, COUNT, DEVICE, FLOAT));
  OK(_AllocRaw(&second, COUNT, DEVICE, FLOAT));
  OK(_AllocRaw(&third, COUNT, DEVICE, FLOAT));
  /* The blocks may be those that held the same data before. */
  for (int i = 0; i < COUNT; ++i) data[i] += COUNT;
  OK(_HostToHostCopyRaw(pinned, (uintptr_t)data, COUNT, HOST, FLOAT));
  OK(_HostToDeviceCopyRaw(first, pinned, COUNT, DEVICE, FLOAT));
  OK(_DeviceToDeviceCopyRaw(second, first, COUNT, DEVICE, FLOAT));
  OK(_AutoCopyRaw(third, second, COUNT, DEVICE, FLOAT));
  OK(_DeviceToHostCopyRaw((uintptr_t)back, third, COUNT, HOST, FLOAT));
  CHECK(memcmp(back, data, sizeof data) == 0);
  OK(_FreeHostRaw(pinned, COUNT, HOST, FLOAT));
  OK(_FreeRaw(first, COUNT, DEVICE, FLOAT));
  OK(_FreeRaw(second, COUNT, DEVICE, FLOAT));
  OK(_FreeRaw(third, COUNT, DEVICE, FLOAT));
}

static void the_last_device_can_be_chosen(void) {
  int count, current;
  OK(_GetDeviceCount(&count));
  OK(_SetDevice(count - 1));
  CHECK(_SetDevice(count) == PK_ERROR_INVALID_DEVICE);
  OK(_GetDevice(&current));
  CHECK(current == count - 1);
  OK(_ThreadSynchronize());
}

int main(void) {
  data_passes_through_every_copy();
  data_passes_through_every_raw_copy();
  the_last_device_can_be_chosen();
  return 0;
}
